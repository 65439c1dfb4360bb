"""What the range and the step of an activation's quantizer do to the values that reach it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from assay.fidelity.rounding.gaps import Gap, power
from assay.fidelity.rounding.matching import Limits
from assay.fidelity.rounding.records import sample_of
from assay.fidelity.rounding.traced import Quantizer
from assay.formats.values import MASK, Array

# Calibration cuts off outliers on purpose, and they can hold most of a value's power.
_LEAST_SHARE = 0.1
_LEAST_ELEMENTS, _LEAST_VARIETY = 16, 5
_CLIPPED_DB, _CLIPPED_ALONE_DB, _IN_RANGE_DB = 10.0, 6.0, 15.0
_RUINED_DB, _FEW_CODES = 6.0, 8


@dataclass(frozen=True)
class Clipping:
    quantizer: Quantizer
    share: float
    """Of the elements that are not zero, those beyond the range."""
    sqnr_db: float
    """What clipping alone leaves."""
    is_erased: bool
    """The step is so coarse that every element gets the same code."""
    is_coarse: bool
    """The elements get a few codes, which leave little of them."""

    @property
    def is_ruinous(self) -> bool:
        """An outlier may honestly be cut, so this counts only if the outputs are ruined too."""
        return self.is_coarse or self.sqnr_db < _RUINED_DB

    @property
    def is_severe(self) -> bool:
        return self.share >= _LEAST_SHARE and self.sqnr_db < _CLIPPED_DB


def clipping_of(quantizer: Quantizer, value: Array, step: Array, limits: Limits) -> Clipping | None:
    """None for a value that is too small or too plain to tell."""
    if value.size < _LEAST_ELEMENTS or len(np.unique(sample_of(value))) < _LEAST_VARIETY:
        return None
    value = value if value.min() > MASK else np.where(value > MASK, value, 0)
    lost = value - np.clip(value, limits[0] - step / 2, limits[1] + step / 2)
    share = np.count_nonzero(lost) / max(1, int(np.count_nonzero(value)))
    # A mask in the calibration data stretches a range by design, and to one side.
    is_for_a_mask = not step.ndim and limits[0] <= MASK and limits[1] <= _FEW_CODES * step
    span = np.inf if step.ndim or is_for_a_mask else np.rint(value.max() / step) - np.rint(value.min() / step)
    is_coarse = (
        span < _FEW_CODES
        and Gap(power(value), power(value - np.rint(value / step) * step)).sqnr_db < _RUINED_DB
    )
    return Clipping(
        quantizer, share, Gap(power(value), power(lost)).sqnr_db, bool(span == 0), bool(is_coarse)
    )


def clipped(clippings: Sequence[Clipping], *, made_up: bool) -> list[Clipping]:
    """Those that cut into the bulk of their values. `clippings` are in the order of the run.

    Made-up inputs may lie outside all that was calibrated. So on them only a quantizer counts that clips
    where those before it, and most others, do not.
    """
    bad = [one for one in clippings if one.is_severe and (one.sqnr_db < _CLIPPED_ALONE_DB or not made_up)]
    if not (made_up and bad):
        return bad
    strained = [one for one in clippings if one.sqnr_db < _IN_RANGE_DB and one.share >= _LEAST_SHARE / 10]
    is_alone = strained[0] is bad[0] and len(strained) <= max(1, len(clippings) // 4)
    return bad if is_alone and bad[0] is not clippings[0] and not bad[0].quantizer.is_of_input else []
