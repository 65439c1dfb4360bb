"""Whether an output has left its accepted value, and whether the model's own noise explains that."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from assay.fidelity.metrics import default_closeness, is_float, measure, nonfinite_fraction
from assay.fidelity.pairing import FormMismatchError, pair_tensors
from assay.fidelity.sketches import Sketch
from assay.fidelity.verdicts import Measurement
from assay.formats.values import Array, Value, tensors_of
from assay.protocol.tolerances import Closeness

_SAMPLED_ELEMENTS = 1 << 16
# Noise is measured from a few runs, and one more can be worse than all of them.
_NOISE_MARGIN = 4.0
_NOISE_MARGIN_DB = 20 * math.log10(_NOISE_MARGIN)
QUIET_DB = 40.0
_MASK_SHARE = 0.99


@dataclass(frozen=True)
class Gap:
    """How far one output is from its accepted value, or from another run of itself."""

    metrics: Mapping[str, float]
    breach: str = ""
    """A predicate that says how it is too far, if it is."""
    least_sqnr_db: float | None = None
    """The limit, where a sketch was the judge."""
    has_new_nonfinite: bool = False

    @property
    def sqnr_db(self) -> float:
        return self.metrics.get("sqnr_db", -math.inf if self.breach else math.inf)

    def measurements(self, example: str, output: str) -> list[Measurement]:
        limits = {"mismatch_fraction": 0.0} if self.least_sqnr_db is None else {"sqnr_db": self.least_sqnr_db}
        return [
            Measurement(example, output, "history", metric, value, limits[metric], not self.breach)
            if metric in limits
            else Measurement(example, output, "history", metric, value)
            for metric, value in self.metrics.items()
        ]


def gap_from(output: Value, accepted: Value, stated: Mapping[str, float]) -> Gap:
    """`stated` has the user's rtol and atol, if any."""
    try:
        difference = measure(pair_tensors(output, accepted), replace(closeness_for(accepted), **stated))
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


def gap_from_sketch(output: Value, accepted: Sketch, stated: Mapping[str, float]) -> Gap:
    rtol = stated.get("rtol", default_closeness(_first_floats(output).dtype).rtol)
    least = least_sketch_db(rtol)
    sqnr_db = Sketch.of(output).sqnr_db(accepted)
    breach = f"differs from the accepted one (SQNR about {sqnr_db:.0f} dB)" if sqnr_db < least else ""
    if sqnr_db == -math.inf:
        breach = "differs from the accepted one in its shape, its type, its exact values or its NaN"
    return Gap({"sqnr_db": sqnr_db}, breach, least, bool(breach and nonfinite_fraction(output)))


def least_sketch_db(rtol: float) -> float:
    """A sketch sees only the mean error, which a few bad elements barely move: hence a third of rtol."""
    return -20 * math.log10(max(rtol / 3, 1e-6))


def closeness_for(accepted: Value) -> Closeness:
    """The default for its type, with `atol` brought to the output's own scale.

    A fixed atol would pass anything in an output of tiny numbers, and alarm at rounding in one of large ones.
    """
    tensor = _first_floats(accepted)
    default = default_closeness(tensor.dtype)
    sample = tensor.flat[:: (tensor.size // _SAMPLED_ELEMENTS) | 1]
    with np.errstate(all="ignore"):
        sizes = np.abs(sample.astype(np.complex128))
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


def is_loud(noise: Gap) -> bool:
    return noise.sqnr_db < QUIET_DB


def _first_floats(value: Value) -> Array:
    return next((tensor for tensor in tensors_of(value) if is_float(tensor.dtype)), np.zeros(0, np.float32))
