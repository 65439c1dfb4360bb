"""Whether an output has left its accepted value, and whether the model's own noise explains that."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from assay.fidelity.metrics.format1_sketches import Format1Sketch
from assay.fidelity.metrics.nonfinite import kinds_of, may_differ
from assay.fidelity.metrics.pairs import FormMismatchError, pair_tensors
from assay.fidelity.metrics.sketches import Distance, Mismatch, Sketch
from assay.fidelity.metrics.tensors import (
    default_closeness,
    is_float,
    mask_limit,
    measure,
    nonfinite_fraction,
)
from assay.fidelity.verdicts import Measurement
from assay.formats.values import MASK, Array, Value, tensors_of
from assay.protocol.tolerances import Closeness

_SAMPLED_ELEMENTS = 1 << 16
# Noise is measured from a few runs, and one more can be worse than all of them.
_NOISE_MARGIN = 4.0
_NOISE_MARGIN_DB = 20 * math.log10(_NOISE_MARGIN)
QUIET_DB = 40.0
_MASK_SHARE = 0.99

RTOL_NEEDED, RTOL_NEEDED_ALONE = "rtol_needed", "rtol_needed_alone"
"""By a sketch, the least rtol at which an output passes: with the atol in force, and with none."""


@dataclass(frozen=True)
class Gap:
    """How far one output is from its accepted value, or from another run of itself."""

    metrics: Mapping[str, float]
    breach: str = ""
    """A predicate that says how it is too far, if it is."""
    limit: tuple[str, float] = ("mismatch_fraction", 0.0)
    """The metric that judges it, and its bound."""
    has_new_nonfinite: bool = False
    distance: Distance | None = field(default=None, compare=False)
    """Where a sketch was the judge."""

    @property
    def sqnr_db(self) -> float:
        return self.metrics.get("sqnr_db", -math.inf if self.breach else math.inf)

    @property
    def is_beyond_limit(self) -> bool:
        metric, bound = self.limit
        return self.metrics[metric] < bound if metric == "sqnr_db" else self.metrics[metric] > bound

    def measurements(self, example: str, output: str) -> list[Measurement]:
        judged, bound = self.limit
        return [
            Measurement(example, output, "history", metric, value, bound, not self.breach)
            if metric == judged
            else Measurement(example, output, "history", metric, value)
            for metric, value in self.metrics.items()
        ]


def gap_from(output: Value, accepted: Value, stated: Mapping[str, float], *, may_mend: bool = False) -> Gap:
    """`stated` has the user's rtol and atol, if any.

    With `may_mend`, an element that was NaN or infinite may become a number.
    """
    closeness = replace(closeness_for(accepted), **stated)
    try:
        difference = measure(telling_parts(output, accepted, closeness.rtol, may_mend=may_mend), closeness)
    except FormMismatchError as mismatch:
        return Gap({"mismatch_fraction": 1.0}, mismatch.text("accepted value").strip())
    metrics = difference.metrics()
    if not difference.mismatches:
        return Gap(metrics)
    breach = f"differs from the accepted one in {difference.mismatches:,} of {difference.count:,} elements"
    if difference.nonfinite_mismatches:
        breach += f", {difference.nonfinite_mismatches:,} of them NaN or infinite"
        return Gap(metrics, breach, has_new_nonfinite=bool(difference.unexpected_nonfinite))
    sizes = (
        f", by up to {metrics['max_abs']:.3g} (SQNR {metrics['sqnr_db']:.1f} dB)" if "rmse" in metrics else ""
    )
    return Gap(metrics, breach + sizes)


def telling_parts(
    output: Value, accepted: Value, rtol: float, *, may_mend: bool = False
) -> Iterator[tuple[Array, Array]]:
    """Without what was mended, or a mask that has stayed, whose power would make any error look slight."""
    for ours, theirs in pair_tensors(output, accepted):
        if is_float(theirs.dtype):
            with np.errstate(all="ignore"):
                skipped = may_differ(kinds_of(ours), kinds_of(theirs)) if may_mend else np.False_
                if theirs.dtype.kind != "c" and (theirs <= MASK).any():
                    is_mask = np.asarray(theirs <= mask_limit(theirs))
                    new, old = (side[is_mask].astype(np.float64) for side in (ours, theirs))
                    is_mask[is_mask] = np.isclose(new, old, rtol=rtol, atol=0)
                    skipped = skipped | (is_mask & ~is_mask.all())
            if skipped.any():
                ours, theirs = ours.copy(), theirs.copy()
                ours[skipped] = theirs[skipped] = -np.inf
        yield ours, theirs


def sketch_of(output: Value, stated: Mapping[str, float], *, holds_weights: bool = False) -> Sketch:
    default = closeness_for(output)
    return Sketch.of(output, default, replace(default, **stated), holds_weights=holds_weights)


def gap_from_sketch(
    output: Value, accepted: Sketch, stated: Mapping[str, float], *, may_mend: bool = False
) -> Gap:
    rtol = stated.get("rtol", default_closeness(_first_floats(output).dtype).rtol)
    limit, distance = (RTOL_NEEDED, rtol), accepted.distance(output, may_mend=may_mend)
    unmeasured = {"sqnr_db": -math.inf, RTOL_NEEDED: math.inf, RTOL_NEEDED_ALONE: math.inf}
    if isinstance(distance, Mismatch):
        place = (
            "where it is NaN or infinite"
            if distance.in_nonfinite
            else "its shape, its type or its exact values"
        )
        return Gap(unmeasured, f"differs from the accepted one in {place}", limit, distance.has_new_nonfinite)
    if distance.is_beyond_reach:
        breach = "differs from the accepted one by more than the sketch of a private output can measure"
        return Gap(unmeasured, breach, limit, distance=distance)
    metrics = {
        "sqnr_db": -20 * math.log10(distance.rms) if distance.rms else math.inf,
        RTOL_NEEDED: distance.rtol_needed(stated.get("atol", accepted.default_atol)),
        RTOL_NEEDED_ALONE: distance.rtol_needed(0),
    }
    gap = Gap(metrics, limit=limit, distance=distance)
    return replace(gap, breach=sketched_breach(gap)) if gap.is_beyond_limit else gap


def gap_from_format_1_sketch(output: Value, accepted: Format1Sketch, stated: Mapping[str, float]) -> Gap:
    rtol = stated.get("rtol", default_closeness(_first_floats(output).dtype).rtol)
    gap = Gap({"sqnr_db": Format1Sketch.of(output).sqnr_db(accepted)}, limit=format_1_limit(rtol))
    if not gap.is_beyond_limit:
        return gap
    return replace(gap, breach=sketched_breach(gap), has_new_nonfinite=bool(nonfinite_fraction(output)))


def format_1_limit(rtol: float) -> tuple[str, float]:
    """That sketch sees only the mean error, which a few bad elements barely move: hence a third of rtol."""
    return "sqnr_db", -20 * math.log10(max(rtol / 3, 1e-6))


def sketched_breach(gap: Gap) -> str:
    if gap.sqnr_db == -math.inf:
        return "differs from the accepted one in its shape, its type, its NaN or by far in its values"
    needed = gap.metrics.get(RTOL_NEEDED, math.inf)
    more = f", and it would take an rtol of {needed:.2g}" if needed < math.inf else ""
    return f"differs from the accepted one (SQNR about {gap.sqnr_db:.0f} dB{more})"


def closeness_for(accepted: Value) -> Closeness:
    """The default for its type, with `atol` brought to the output's own scale.

    A fixed atol would pass anything in an output of tiny numbers, and alarm at rounding in one of large ones.
    """
    tensor = _first_floats(accepted)
    default = default_closeness(tensor.dtype)
    sample = tensor.flat[:: (tensor.size // _SAMPLED_ELEMENTS) | 1]
    with np.errstate(all="ignore"):
        wide = sample.astype(np.complex128)
        sizes = np.abs(wide[wide.real > mask_limit(sample)])
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    if not sizes.size:
        return default
    typical, large = np.quantile(sizes, [0.5, 1.0]).tolist()
    if typical > _MASK_SHARE * large and (rest := sizes[sizes <= _MASK_SHARE * large]).size:
        typical = float(np.median(rest))  # A mask that fills most of an output says nothing of its scale.
    return replace(
        default, atol=max(default.rtol / 10 * typical, min(default.atol, default.rtol / 10 * large))
    )


def noise_explains(gap: Gap, noise: Gap, *, same_model: bool) -> bool:
    """A new file gets the benefit of slight noise only: loud noise would hide a real fault in it."""
    if noise.sqnr_db == math.inf or (not same_model and noise.sqnr_db < QUIET_DB):
        return False
    ours, theirs = (side.metrics.get("max_abs") for side in (gap, noise))
    within_peak = ours is None or theirs is None or ours <= _NOISE_MARGIN * theirs
    return within_peak and gap.sqnr_db >= noise.sqnr_db - _NOISE_MARGIN_DB


def sketched_noise_explains(gap: Distance, noise: Distance, *, same_model: bool, is_quiet: bool) -> bool:
    """The same by a sketch. A difference that it cannot measure may be of any size."""
    if gap.is_beyond_reach:
        return same_model and gap.peak <= _NOISE_MARGIN * noise.peak
    is_alike = gap.peak <= _NOISE_MARGIN * noise.peak and gap.rms <= _NOISE_MARGIN * noise.rms
    return is_alike and (same_model or is_quiet)


def is_loud(noise: Gap) -> bool:
    return noise.sqnr_db < QUIET_DB


def _first_floats(value: Value) -> Array:
    return next((tensor for tensor in tensors_of(value) if is_float(tensor.dtype)), np.zeros(0, np.float32))
