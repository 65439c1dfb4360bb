"""Whether one cost has grown from another, and the sentences for it. It runs and reads nothing."""

from collections.abc import Iterator

from assay.fidelity.results import Cost, Provenance
from assay.settings import ModelSettings
from assay.text import size_of

_USUAL_RATIO = 2.0
# With the same operators and weights on the same runtime, less than this is the machine's doing.
_SAME_WORK_RATIO = 3.0
_LEAST_SECONDS, _LEAST_BYTES = 1e-3, 32 * 2**20
_NOTICEABLY_SLOWER = 1.1
_SETTINGS_THAT_COST = ("operator_libraries", "repeatable", "tf32")


def is_comparable(old: Cost, new: Cost) -> bool:
    return (old.provenance.device, old.inputs) == (new.provenance.device, new.inputs)


def is_measurable(cost: Cost) -> bool:
    """The time of a shorter call is mostly that of getting to it."""
    return cost.busy_seconds >= _LEAST_SECONDS


def could_differ(old: Provenance, new: Provenance) -> bool:
    """Whether anything has changed on which a cost depends."""
    ours, theirs = (
        (one.model, one.runtime, *map(one.settings.get, _SETTINGS_THAT_COST)) for one in (old, new)
    )
    return ours != theirs


def growth(old: Cost, new: Cost, settings: ModelSettings) -> Iterator[str]:
    most = settings.max_slowdown or _USUAL_RATIO
    before, after = (
        Provenance(runtime=one.provenance.runtime, settings=one.provenance.settings) for one in (old, new)
    )
    if old.work and old.work == new.work and not could_differ(before, after):
        most = max(most, _SAME_WORK_RATIO)
    if is_measurable(new) and (ratio := slowdown(old, new)) >= most:
        times = f"from {duration(old.busy_seconds)} to {duration(new.busy_seconds)}"
        yield f"A call takes {ratio:.1f} times the work: its time went {times}."
    most = settings.max_memory_growth or _USUAL_RATIO
    if new.memory_bytes >= max(most * (old.memory_bytes or 1), old.memory_bytes + _LEAST_BYTES):
        yield f"Its memory went from {size_of(old.memory_bytes)} to {size_of(new.memory_bytes)}."


def slower_for_its_bits(baseline: Cost, candidate: Cost) -> Iterator[str]:
    """For a candidate with fewer bits, whose calls took turns with its baseline's."""
    gap, ratio = (
        candidate.warm_seconds - baseline.warm_seconds,
        candidate.warm_seconds / baseline.warm_seconds,
    )
    is_clear = gap > baseline.spread_seconds + candidate.spread_seconds and ratio >= _NOTICEABLY_SLOWER
    if is_clear and candidate.warm_seconds >= _LEAST_SECONDS and slowdown(baseline, candidate) > 1:
        times = f"{duration(candidate.warm_seconds)} against {duration(baseline.warm_seconds)}"
        yield f"It has fewer bits than its baseline, and is {ratio:.1f} times slower here: {times} a call."


def in_brief(cost: Cost) -> str:
    call = f"{duration(cost.warm_seconds)} a call (spread {duration(cost.spread_seconds)})"
    sizes = f"{size_of(cost.memory_bytes)} of memory, {size_of(cost.file_bytes)} on disk"
    return f"loads in {duration(cost.load_seconds)}, {call}, {sizes}"


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"


def slowdown(old: Cost, new: Cost) -> float:
    """It must show both as it was measured, and beside each side's calibration."""
    ratio = new.busy_seconds / max(old.busy_seconds, 1e-9)
    if old.calibration_seconds and new.calibration_seconds:
        return min(ratio, ratio * old.calibration_seconds / new.calibration_seconds)
    return ratio
