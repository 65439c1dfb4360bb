"""The one comparison: it measures how far an output is from the other side's, and judges nothing."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from assay.fidelity.diffs import Check, OutputDiff
from assay.fidelity.metrics import sketches, tolerances
from assay.fidelity.metrics.format1_sketches import Format1Sketch
from assay.fidelity.metrics.nonfinite import has_only_bans
from assay.fidelity.metrics.pairs import ExtentMismatchError, FormMismatchError
from assay.fidelity.metrics.tensors import measure, nonfinite_fraction
from assay.fidelity.metrics.tolerances import EXACT, RTOL_NEEDED, RTOL_NEEDED_ALONE, sketch_tolerance
from assay.formats.values import MASK, Array, Example, Value, is_float, tensors_of
from assay.protocol.tolerances import Limit, Tolerance

_ON_THE_WHOLE = {"cosine", "sqnr_db", "top1_agreement", "worst_row_cosine"}
# No 16-bit float holds a mask this low, so a converter writes -65504, -10000 or minus infinity.
_MASK_BEYOND_HALVES = -1e8
_ALL_DIFFER = {"mismatch_fraction": 1.0}


def compare(
    check: Check,
    example: Example,
    output: str,
    actual: Value,
    expected: Value,
    tolerance: Tolerance,
    *,
    may_mend: bool = False,
) -> OutputDiff:
    """With `may_mend`, an element that was NaN or infinite may become a number."""
    if check in ("baseline", "device"):  # Between two models, floats of any width are comparable.
        actual, expected = _widened(actual, expected), _widened(expected, actual)
    has_floats = any(is_float(tensor.dtype) for tensor in tensors_of(actual))
    diff = partial(OutputDiff, check, example.name, output, has_floats=has_floats, made_up=example.made_up)
    diff = partial(diff, probe=example.probe)
    if isinstance(actual, np.ndarray) and isinstance(expected, np.ndarray) and actual.shape == expected.shape:
        if check == "baseline" and expected.dtype.kind == "f" and expected.dtype == actual.dtype:
            actual = _with_masks_of(expected, actual)
        whole = actual
        actual, expected = (example.visible(output, side, -math.inf) for side in (actual, expected))
        diff = partial(diff, masked=actual is not whole)
    rtol_of_masks = _rtol_of_masks(check, tolerance)
    try:
        pairs = tolerances.telling_parts(actual, expected, rtol_of_masks, may_mend=may_mend)
        measured = measure(pairs, tolerance.closeness)
    except FormMismatchError as error:
        is_extent = isinstance(error, ExtentMismatchError)
        return diff(_ALL_DIFFER, EXACT, "extent" if is_extent else "form", error.args)
    metrics, new_nonfinite = measured.metrics(), measured.unexpected_nonfinite
    return diff(metrics, tolerance, elements=measured.count, new_nonfinite=new_nonfinite)


def missing(check: Check, example: Example, output: str) -> OutputDiff:
    """For an output that only the other side has."""
    return OutputDiff(check, example.name, output, _ALL_DIFFER, EXACT, "missing")


def unchanged(example: str, output: str) -> OutputDiff:
    """For an output that has the accepted one's digest."""
    return OutputDiff("history", example, output, {"mismatch_fraction": 0.0}, EXACT)


def alone(example: Example, output: str, actual: Value, banned: Callable[[], float]) -> OutputDiff | None:
    """For an output with no other side. None if it is finite. `banned` gives the share that may not be."""
    if not (fraction := nonfinite_fraction(actual := example.visible(output, actual))):
        return None
    allowed = fraction if has_only_bans(actual, banned) else 0.0
    return OutputDiff(
        None,
        example.name,
        output,
        {"nonfinite_fraction": fraction},
        Tolerance((Limit("nonfinite_fraction", True, allowed),)),
        faulty_nonfinite=fraction - allowed,
        made_up=example.made_up,
    )


def compare_with_sketch(
    example: Example,
    output: str,
    actual: Value,
    accepted: sketches.Sketch | Format1Sketch,
    stated: Mapping[str, float],
    *,
    may_mend: bool = False,
) -> OutputDiff:
    """For a private output, of whose accepted value the store has only a sketch."""
    diff = partial(OutputDiff, "history", example.name, output, probe=example.probe)
    rtol = tolerances.rtol_for(actual, stated)
    if isinstance(accepted, Format1Sketch):
        metrics = {"sqnr_db": Format1Sketch.of(actual).sqnr_db(accepted)}
        mean = diff(metrics, sketch_tolerance(rtol, format_1=True))
        return replace(mean, new_nonfinite=int(mean.is_breach and nonfinite_fraction(actual) > 0))
    tolerance, distance = sketch_tolerance(rtol), accepted.distance(actual, may_mend=may_mend)
    unmeasured = {"sqnr_db": -math.inf, RTOL_NEEDED: math.inf, RTOL_NEEDED_ALONE: math.inf}
    if not isinstance(distance, sketches.Distance):
        kind, has_new_nonfinite = distance
        return diff(unmeasured, tolerance, kind, new_nonfinite=int(has_new_nonfinite))
    if distance.is_beyond_reach:
        return diff(unmeasured, tolerance, "beyond sketch", distance=distance)
    metrics = {
        "sqnr_db": -20 * math.log10(distance.rms) if distance.rms else math.inf,
        RTOL_NEEDED: distance.rtol_needed(stated.get("atol", accepted.default_atol)),
        RTOL_NEEDED_ALONE: distance.rtol_needed(0),
    }
    return diff(metrics, tolerance, distance=distance)


def _rtol_of_masks(check: Check, tolerance: Tolerance) -> float:
    """How far a mask may move and still be left out. Under a limit on the size of an error, not at all."""
    if all(limit.metric in _ON_THE_WHOLE for limit in tolerance.limits):
        return 1e-3
    # A report applies a tighter rtol to the stored sizes of the errors against a private reference.
    is_elementwise = check != "reference" and tolerance.limits == EXACT.limits
    return tolerance.closeness.rtol if is_elementwise and tolerance.closeness else 0.0


def _with_masks_of(expected: Array, actual: Array) -> Array:
    with np.errstate(all="ignore"):
        is_mask = expected <= _MASK_BEYOND_HALVES
    return np.where(is_mask & (actual <= MASK), expected, actual) if is_mask.any() else actual


def _widened(value: Value, other: Value) -> Value:
    if isinstance(value, list) and isinstance(other, list) and len(value) == len(other):
        return [_widened(*pair) for pair in zip(value, other, strict=True)]
    if not (isinstance(value, np.ndarray) and isinstance(other, np.ndarray)) or value.dtype == other.dtype:
        return value
    if all(is_float(side.dtype) and side.dtype.kind != "c" for side in (value, other)):
        return value.astype(np.float64 if 8 in (value.itemsize, other.itemsize) else np.float32)
    return value
