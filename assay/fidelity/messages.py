"""Every sentence about a comparison. No code reads one back."""

import math
from collections.abc import Sequence

from assay.errors import AssayError
from assay.fidelity.diffs import OutputDiff
from assay.fidelity.judge import Policy, Ruling, judge
from assay.fidelity.metrics.tensors import ERROR_SIZES
from assay.fidelity.metrics.tolerances import EXACT, RTOL_NEEDED
from assay.fidelity.results import Status, Verdict
from assay.formats.values import MADE_UP, Example
from assay.protocol.tolerances import Limit
from assay.text import some

ASK_FOR_SAMPLES = "The inputs may be at fault: add samples, or set their shapes and ranges."
CONTESTED = (
    "the outputs differ from references that fit several models in this folder. "
    "Name the model that they belong to model.onnx, or give each model a folder of its own."
)
OTHER_GENERATOR = (
    "the outputs differ from references that may have been made from another tool's uniform or integer "
    "values. Put the generated values in files."
)

_OTHER_SIDES = {
    "reference": "its reference",
    "history": "the accepted one",
    "baseline": "its baseline",
    "device": "the CPU's",
}
_MISMATCHES = {
    "sketched form": "in its shape, its type or its exact values",
    "sketched nonfinite": "in where it is NaN or infinite",
    "beyond sketch": "by more than the sketch of a private output can measure",
}
_REMARKS = {
    "optimizer": ", but agrees with it when ONNX Runtime's optimizer is off",
    "sensitive": ", though it is so sensitive that a harmless change could do that",
}
_ADVICE_UNDER_LIMITS = {
    "reference": "Find what changed in the model or the runtime; if it is meant, renew the reference.",
    "baseline": "Find what the variant lost, or loosen its fidelity limit.",
    "device": "Find what the target loses, or loosen its fidelity limit.",
}
_LIKELY_MISTAKES = {
    "extents": "Look for an extent that the export fixed as it traced.",
    "padding": "Look for a mask that the export dropped or changed.",
    "branch": "Look in the branch that this input selects.",
    "range": "Look for a value that overflows or is clipped on pixels.",
    "contrast": "",
    "magnitude": "Look for a changed epsilon, a clip or an overflow.",
}
_ADVICE_FOR_A_TARGET = {
    Status.FAIL: "Find the node with `assay compare --locate`.",
    Status.INCONCLUSIVE: "That is far more than the model's noise. "
    "Mend it, or give the target fidelity limits that say it is meant.",
    Status.MEASURED: "It is held to its history.",
}


def on_example(name: str) -> str:
    """How a sentence about one example begins. A bare "made-up:" would seem to describe the finding."""
    word, _, rest = name.partition(" ")
    return f"On made-up inputs{' ' * bool(rest)}{rest}," if word == MADE_UP else f"{name}:"


def verdict_on(diff: OutputDiff, policy: Policy, *, other: str = "", note: str = "") -> Verdict:
    """The judge's status, with its reason and its cure.

    `other` names the other side, if the check's own word does not. `note` follows a difference that stands.
    """
    ruling = judge(diff, policy)
    if ruling.status is Status.PASS:
        return Verdict(Status.PASS)
    if ruling.finding == "nonfinite":
        return Verdict(ruling.status, _nonfinite(diff))
    if ruling.finding == "no limit":
        metric, number = next(iter(diff.metrics.items()))
        text = f"has {metric} {number:.3g}, and no tolerance. State one to have it judged."
        return Verdict(ruling.status, f"{_subject(diff)} {text}")
    if ruling.finding == "random" and diff.check == "reference":
        text = f"is random ({note}), so its reference cannot judge it."
        advice = "Give samples that switch the noise off, or pass the noise in as an input."
        return Verdict(ruling.status, f"{_subject(diff)} {text} {advice}")
    cause = _difference(diff, other) + _REMARKS.get(ruling.finding, "")
    hint = (
        _LIKELY_MISTAKES[diff.probe]
        if diff.probe and ruling.status.is_bad and not policy.is_same_file
        else ""
    )
    return Verdict(
        ruling.status, " ".join(filter(None, [f"{cause}.", hint, _advice(diff, policy, ruling, note)]))
    )


def noise_warning(diff: OutputDiff) -> str:
    """For a difference that only loud noise excuses."""
    if diff.check == "history":
        text = "It differs as much from itself, so that is not called drift."
        return f"{_difference(diff)}. {text} Samples that make it steady would let its history judge it."
    text = "is far from the CPU's, but the CPU differs as much from itself."
    return f"{_subject(diff)} {text} Samples that make it steady would let it be judged."


def near_miss_warning(example: str, threads: int) -> str:
    words = {0: "one thread a core", 1: "one thread"}.get(threads, f"{threads} threads")
    text = f"it meets its tolerance on {words}, and just misses it on another number of threads."
    return f"{on_example(example)} {text} Loosen the tolerance, or another machine may fail it."


def precision_note(candidate: set[str], baseline: set[str]) -> str:
    wider = max(baseline - candidate, default="")
    return f"It is the baseline that is {wider}: are the two in the right order?" if wider else ""


def engine_note(engine: str, precision: str) -> str:
    if precision in ("", "float32", "float64"):
        return ""
    return f"{engine} computed in {precision}. Choose float32 in its options, or set limits."


def verdict_on_inputs(unpaired: Sequence[str]) -> Verdict:
    """A caller of one model could not call the other, whatever their outputs are."""
    return Verdict(Status.FAIL, f"Only one of the two has the input {some(map(repr, unpaired))}.")


def verdict_on_refusal(probe: Example, error: AssayError, other: str = "baseline") -> Verdict:
    """For a candidate that declares a probe's shapes, and fails on it though its baseline does not."""
    hint = _LIKELY_MISTAKES[probe.probe or "extents"]
    return Verdict(Status.FAIL, f"{probe.name}: the {other} runs on it, and {error} {hint}")


def verdicts_on_latency(seconds: float | None, limit: float | None) -> list[Verdict]:
    if not (seconds and limit and seconds > limit):
        return []
    took = f"A call takes {seconds:.3g} s, and its max_latency is {limit:g} s."
    return [Verdict(Status.FAIL, f"{took} Find what slowed it, or raise the limit.")]


def contradicted(example: str, output: str, figure: str, *, is_random: bool) -> Verdict:
    """For an output that does not have the statistics that a bundle states for it."""
    cause = (
        f"{on_example(example)} the {'random ' if is_random else ''}output {output!r} contradicts {figure}."
    )
    status = Status.INCONCLUSIVE if is_random else Status.FAIL
    return Verdict(status, f"{cause} Find what changed; if the change is meant, measure again.")


def first_of(findings: Sequence[str]) -> str:
    first, *others = dict.fromkeys(findings) or [""]
    return f"{first} ({len(others)} more like it.)" if others else first


def _subject(diff: OutputDiff) -> str:
    return f"{on_example(diff.example)} the output {diff.output!r}"


def _nonfinite(diff: OutputDiff) -> str:
    if diff.check:
        return f"{_subject(diff)} has NaN or infinity on both sides. The inputs may be at fault: add samples."
    share = f"{100 * diff.faulty_nonfinite:.3g}%"
    cause = f"the output {diff.output!r} has NaN or infinity in {share} of its elements"
    if diff.made_up:
        return f"On made-up inputs {cause}. The inputs may be at fault: add samples, or set their ranges."
    return f"{diff.example}: {cause}. If that is meant, add a reference for it."


def _advice(diff: OutputDiff, policy: Policy, ruling: Ruling, note: str) -> str:
    if ruling.finding == "random":
        return "It is random, and differs as much from itself. Give samples that switch the noise off."
    if ruling.finding == "noise":
        return "Rounding alone moves the baseline as much. Give steadier samples, or set a limit."
    if policy.excuses == "randomness":
        return _ADVICE_UNDER_LIMITS[diff.check or "reference"]
    if diff.check == "device":
        return note or _ADVICE_FOR_A_TARGET[ruling.status]
    return "" if diff.mismatch or diff.new_nonfinite else note


def _difference(diff: OutputDiff, other: str = "") -> str:
    subject, other = _subject(diff), other or _OTHER_SIDES[diff.check or "reference"]
    if diff.mismatch == "missing":
        absent = f"{on_example(diff.example)} the model gave no output {diff.output!r}"
        return f"{subject} is gone" if diff.check == "history" else absent
    if diff.mismatch == "lost":
        return f"{subject} cannot be compared, since the store has lost {other}"
    if diff.form:
        place, actual, expected = diff.form
        return f"{subject}{place} is {actual} and {other} is {expected}"
    if diff.mismatch == "beyond sketch" and diff.probe:
        return f"{subject} is far from {other}, of which the store keeps only a sketch"
    if diff.mismatch:
        return f"{subject} differs from {other} {_MISMATCHES[diff.mismatch]}"
    if "mismatch_fraction" not in diff.metrics:
        return f"{subject} differs from {other} {_by_sketch(diff)}"
    if diff.new_nonfinite:
        share = f"{diff.new_nonfinite:,} of {diff.elements:,} elements"
        return f"{subject} has NaN or infinity in {share} where {other} does not"
    if (limit := diff.broken_limits[0]) not in EXACT.limits or not diff.elements:
        side = "at most" if limit.at_most else "at least"
        rule = f"the limit for a probe is {side}" if diff.probe else f"the limit is {side}"
        return f"{subject} has {_figure(diff, limit)} against {other}; {rule} {limit.bound:g}"
    differing = round(diff.metrics["mismatch_fraction"] * diff.elements)
    return f"{subject} differs from {other} in {differing:,} of {diff.elements:,} elements{_sizes(diff)}"


def _by_sketch(diff: OutputDiff) -> str:
    if diff.sqnr_db == -math.inf:
        return "in its shape, its type, its NaN or by far in its values"
    needed = diff.metrics.get(RTOL_NEEDED, math.inf)
    more = f", and it would take an rtol of {needed:.2g}" if needed < math.inf else ""
    return f"(SQNR about {diff.sqnr_db:.0f} dB{more})"


def _figure(diff: OutputDiff, limit: Limit) -> str:
    measured = diff.metrics.get(limit.metric, math.nan)
    # Where one side is zero, such a size is an element of the other, which may be private.
    is_short = limit.metric in ERROR_SIZES and not limit.allows(float(f"{measured:.3g}"))
    return f"{limit.metric} {measured:.{3 if is_short else 6}g}"


def _sizes(diff: OutputDiff) -> str:
    if "max_abs" not in diff.metrics:
        return ""
    if diff.metrics["max_abs"] == math.inf:
        return ", some of them NaN or infinite"
    peak, closeness = f", by up to {diff.metrics['max_abs']:.3g}", diff.tolerance.closeness
    if diff.check != "reference":
        return f"{peak} (SQNR {diff.sqnr_db:.1f} dB)"
    stated = f" (rtol {closeness.rtol:g}, atol {closeness.atol:g})" if closeness and diff.has_floats else ""
    return peak + stated
