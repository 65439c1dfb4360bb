"""The element types and shapes of an entry's codes, scale and zero point."""

from collections.abc import Iterator

from assay.protocol.findings import quote
from assay.protocol.model.quantization import AffineScheme, Blocked, PerAxis, PerTensor
from assay.protocol.overlays import TARGET_ELEMENTS, Extents, Stored, parameter_shape
from assay.protocol.tensor_types import parse_type
from assay.rules.context import Context
from assay.rules.quantization.entries import Entry, schemed_entries
from assay.rules.quantization.schemes import Schemas, dynamic_parameters, either, schemas_at, usable_opsets
from assay.rules.registry import Fault, rule


@rule("QUANTIZATION.TYPE_INVALID")
def types_suit_both_schemas(context: Context) -> Iterator[Fault]:
    """Codes and zero point have the code type, and both ONNX operators take it, the scale and the target."""
    for entry, scheme in schemed_entries(context):
        if dynamic_parameters(entry):
            # DYNAMIC_INVALID allows only types that every version of both operators takes.
            continue
        for stored in entry.stored.values():
            element = parse_type(stored.tensor.type).element
            if stored.role != "scale" and element != scheme.code_type:
                message = f"The scheme's code type is {scheme.code_type}, and this tensor is {element}."
                repair = f'Store the {stored.role} as {scheme.code_type}, or correct "code_type".'
                yield Fault((*stored.at, "type"), message, repair)
        if pair := schemas_at(scheme.opset):
            yield from _code_faults(entry, scheme, pair)
            yield from _float_faults(entry, scheme, pair)


def _code_types(pair: Schemas) -> frozenset[str]:
    return pair.quantize.outputs.parameters[0].types & pair.dequantize.inputs.parameters[0].types


def _target_types(pair: Schemas) -> frozenset[str]:
    return pair.quantize.inputs.parameters[0].types & pair.dequantize.outputs.parameters[0].types


def _code_faults(entry: Entry, scheme: AffineScheme, pair: Schemas) -> Iterator[Fault]:
    code = scheme.code_type
    if code not in _code_types(pair):
        later = [opset for opset, other in usable_opsets().items() if code in _code_types(other)]
        repair = f"Move to opset {later[0]} or later" if later else "Install a newer onnx package"
        message = f"ONNX has no {code} codes at opset {scheme.opset}."
        yield Fault((*entry.scheme_at, "code_type"), message, f"{repair}, or choose another code type.")
    elif (
        "zero point" not in entry.stored
        and code != "uint8"
        and "output_dtype" not in pair.quantize.attributes
    ):
        message = f"With no zero point, QuantizeLinear gives uint8 codes at opset {scheme.opset}, not {code}."
        repair = f"Store a zero point of {code} zeros, in the shape of the scale."
        yield Fault((*entry.stored["scale"].at[:-1], "zero_point"), message, repair)


def _float_faults(entry: Entry, scheme: AffineScheme, pair: Schemas) -> Iterator[Fault]:
    target = entry.element if entry.element in TARGET_ELEMENTS else None
    if target and target not in _target_types(pair):
        first = min(opset for opset, other in usable_opsets().items() if target in _target_types(other))
        message = f"{quote(entry.name)} is {target}, which ONNX cannot quantize at opset {scheme.opset}."
        yield Fault(entry.at, message, f"Move the graph and the scheme to opset {first} or later.")
        return
    allowed = pair.quantize.inputs.parameters[1].types & pair.dequantize.inputs.parameters[1].types
    if target and "output_dtype" not in pair.dequantize.attributes:
        # The result then has the type of the scale, and it must stand in for the target.
        allowed &= {target}
    scale = entry.stored["scale"]
    if (element := parse_type(scale.tensor.type).element) not in allowed:
        message = f"At opset {scheme.opset}, the scale of {quote(entry.name)} cannot be {element}."
        yield Fault((*scale.at, "type"), message, f"Store it as {either(allowed)}.")


@rule("QUANTIZATION.SHAPE_INVALID")
def shapes_follow_the_granularity(context: Context) -> Iterator[Fault]:
    """Codes have the target's shape. Scale and zero point have one element a tensor, position or block."""
    for entry, scheme in schemed_entries(context):
        if dynamic_parameters(entry):
            continue
        target = None if entry.shape is None else _resolved(entry, entry.shape)
        codes = entry.stored.get("codes")
        if codes and target is not None and _shape(entry, codes) != target:
            yield _misshapen(codes, target, f"The codes of {quote(entry.name)} need the weight's shape")
        yield from _parameter_faults(entry, target, scheme.granularity)


def _parameter_faults(
    entry: Entry, target: Extents | None, granularity: PerTensor | PerAxis | Blocked
) -> Iterator[Fault]:
    scale, zero_point = entry.stored["scale"], entry.stored.get("zero point")
    found = _shape(entry, scale)
    expected: Extents | None = None
    if isinstance(granularity, PerTensor):
        expected, reason = (), "A per-tensor scale is a scalar"
    elif target is not None:
        expected = parameter_shape(target, granularity)
        unit = f"block of {granularity.block_size}" if isinstance(granularity, Blocked) else "position"
        reason = f"{quote(entry.name)} needs one scale for each {unit} on axis {granularity.axis}"
        if expected is None:
            message = f"{quote(entry.name)} has rank {len(target)}, and so no axis {granularity.axis}."
            axes = f"an axis from {-len(target)} to {len(target) - 1}" if target else '"per_tensor"'
            yield Fault((*entry.scheme_at, "granularity", "axis"), message, f"Choose {axes}.")
    elif isinstance(granularity, PerAxis) and len(found) != 1:
        message = f"A per-axis scale has one axis, and this tensor is {quote(scale.tensor.type)}."
        yield Fault((*scale.at, "type"), message, "Store one scale for each position on the axis.")
    if expected is not None and not _fits(found, expected):
        yield _misshapen(scale, expected, reason)
    if zero_point and _shape(entry, zero_point) not in (found, expected):
        wanted = found if expected is None or _fits(found, expected) else expected
        yield _misshapen(zero_point, wanted, "A zero point has the shape of its scale")


def _fits(found: Extents, expected: Extents) -> bool:
    """An extent with no name varies, and so cannot be met by a number."""
    return len(found) == len(expected) and all(
        extent == wanted or (wanted == "?" and isinstance(extent, str))
        for extent, wanted in zip(found, expected, strict=True)
    )


def _shape(entry: Entry, stored: Stored) -> Extents:
    return _resolved(entry, parse_type(stored.tensor.type).shape)


def _resolved(entry: Entry, shape: Extents) -> Extents:
    """A dimension that allows one extent is that number."""
    declared = (entry.function.dimensions.get(str(extent)) for extent in shape)
    return tuple(
        dimension.min if dimension and dimension.min == dimension.max else extent
        for extent, dimension in zip(shape, declared, strict=True)
    )


def _misshapen(stored: Stored, shape: Extents, reason: str) -> Fault:
    wanted = f"{parse_type(stored.tensor.type).element}[{','.join(map(str, shape))}]"
    message = f"{reason}, and this tensor is {quote(stored.tensor.type)}."
    return Fault((*stored.at, "type"), message, f"Store a tensor of type {quote(wanted)}.")
