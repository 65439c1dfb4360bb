"""Keep numbers where the functions that read them are defined, and where they make a difference."""

import math
from collections.abc import Iterator, Sequence

from assay.graph.nodes import MALFORMED, attribute, constant_numbers, operand, slots
from assay.graph.routes import Use
from assay.runtime.inputs.made_up import names
from assay.runtime.inputs.made_up.ports import Port
from assay.runtime.inputs.made_up.recipes import Between, Recipe

Interval = tuple[float, float]

_POSITIVE: Interval = (0, math.inf)
_DOMAINS: dict[Interval, frozenset[tuple[str, int]]] = {
    _POSITIVE: slots(
        "BatchNormalization:4 ConstantOfShape:0 DequantizeLinear:1 Div:1 Expand:1 Log:0 Mod:1 Pow:0 "
        "QLinearConv:1 QLinearConv:4 QLinearConv:6 QLinearMatMul:1 QLinearMatMul:4 QLinearMatMul:6 "
        "QuantizeLinear:1 Range:1 Reciprocal:0 ReduceLogSum:0 Resize:2 Resize:3 RoiAlign:1 Sqrt:0 Tile:1 "
        "Upsample:1"
    ),
    (1, math.inf): slots("Acosh:0"),
    (-1, 1): slots("Acos:0 Asin:0 Atanh:0"),
    (0, 1): slots("Bernoulli:0 Dropout:1 NonMaxSuppression:3 NonMaxSuppression:4"),
    (-math.inf, 0): slots("Clip:1"),
}
"""Open intervals, and the operands that must stay inside each."""

_SMALL_INTEGERS = slots("BitShift:1 Pow:1")
_SCALE_FACTORS = slots("Resize:2 Upsample:1")
_PIXELS = 64


def numeric_recipe(port: Port, uses: Sequence[Use], column: int | None) -> Recipe:
    """Ordinary numbers for this input, or for one column of it."""
    if port.dtype.kind == "b":
        return Between(1, 1) if port.is_single and port.name not in names.TRAINING_SWITCH else Between(0, 1)
    if any(use.slot in _SCALE_FACTORS and use.route.unchanged for use in uses):
        return Between(1, 1)  # Most modes refuse to scale the batch and channel axes.
    domain = _domain(uses)
    if thresholds := list(_thresholds(uses, column)):
        return Between(*_floats_within(_around(thresholds), *domain), quoted=True)
    if port.is_integer:
        return Between(*_integers_within(_usual_integers(port, uses), *domain))
    return Between(*_floats_within(_usual_floats(port, uses), *domain))


def _around(thresholds: Sequence[float]) -> Interval:
    low, high = min(thresholds), max(thresholds)
    margin = (high - low) / 4 or abs(low) / 2 or 1
    return low - margin, high + margin


def _usual_integers(port: Port, uses: Sequence[Use]) -> Interval:
    if any(use.slot in _SMALL_INTEGERS for use in uses):
        return 1, 3
    if port.name in names.SEGMENTS:
        return 0, 1
    if port.name in names.IMAGE_SIZE:
        return _PIXELS, _PIXELS
    if port.is_single:
        return 1, 3
    # Narrow types hold pixels, audio or quantized values, which use the whole range.
    return {"uint8": (0, 255), "int8": (-128, 127), "int16": (-128, 127)}.get(port.dtype.name, (0, 9))


def _usual_floats(port: Port, uses: Sequence[Use]) -> Interval:
    if any(use.route.kind == "exact" and _is_pixel_scale(use.route.scale) for use in uses):
        return 0, 255
    if port.name in names.IMAGE_SIZE:
        return _PIXELS, _PIXELS
    if port.name in names.LENGTHS and len(port.dims or ()) < 2:
        return 1, 1  # A float length is a share of the longest.
    return (0.5, 1) if port.is_single or port.name in names.POSITIVE else (-1, 1)


def _is_pixel_scale(scale: float) -> bool:
    return any(math.isclose(scale * full, 1, rel_tol=1e-3) for full in (255, 127.5))


def _thresholds(uses: Sequence[Use], column: int | None) -> Iterator[float]:
    """Where trees split on a feature. Values far from there would all reach the same leaf."""
    for use in uses:
        if not (use.operator.startswith("TreeEnsemble") and use.route.unchanged and use.route.aligned):
            continue
        try:
            splits = (attribute(use.node, f"nodes_{name}", ()) for name in ("featureids", "values", "modes"))
            feature = column if use.route.columns is None else use.route.columns.index(column or 0)
            for tested, value, mode in zip(*splits, strict=True):
                if mode != "LEAF" and feature in (None, tested) and abs(value) < 1e30:
                    yield value
        except MALFORMED:
            continue


def _domain(uses: Sequence[Use]) -> Interval:
    """The open interval that suits every use, leaving out a later one that would make it empty."""
    low, high = -math.inf, math.inf
    for use in uses:
        for domain, operands in _DOMAINS.items():
            if use.slot not in operands or use.route.kind == "logical" or _is_plain_power(use):
                continue
            if use.route.kind == "exact" or domain == _POSITIVE:
                own_low, own_high = use.route.sources(*domain)
                if max(low, own_low) < min(high, own_high):
                    low, high = max(low, own_low), min(high, own_high)
    return low, high


def _is_plain_power(use: Use) -> bool:
    exponents = constant_numbers(operand(use.node, 1)) if use.operator == "Pow" else None
    return exponents is not None and all(exponent >= 0 and exponent % 1 == 0 for exponent in exponents)


def _floats_within(usual: Interval, low: float, high: float) -> Interval:
    if low < usual[0] and usual[1] < high:
        return usual
    if math.isfinite(low) and math.isfinite(high):
        margin = high / 10 - low / 10
        return low + margin, high - margin
    # Half a step from the edge, where a quotient or a logarithm does not yet magnify rounding.
    if math.isfinite(low):
        step = max(1, abs(low) / 8)
        return low + step / 2, max(low + step * 1.5, usual[1])
    step = max(1, abs(high) / 8)
    return min(high - step * 1.5, usual[0]), high - step / 2


def _integers_within(usual: Interval, low: float, high: float) -> Interval:
    first = math.floor(max(low, -(2.0**62))) + 1
    last = max(math.ceil(min(high, 2.0**62)) - 1, first)
    if last < usual[0] or first > usual[1]:
        width = usual[1] - usual[0]
        return (max(first, last - width), last) if last < usual[0] else (first, min(last, first + width))
    return max(first, usual[0]), min(last, usual[1])
