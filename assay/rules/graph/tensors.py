"""Constant tensors: one complete source of data, which fits the type."""

from collections.abc import Iterator
from dataclasses import dataclass

from assay.protocol.findings import Place, quote, quote_at
from assay.protocol.model.graph import Complex, Tensor
from assay.protocol.tensor_types import ParsedType, parse_type
from assay.rules.context import Context, derived
from assay.rules.element_values import allowed_values, misfits
from assay.rules.registry import Fault, rule
from assay.text import counted


@dataclass(slots=True)
class _Constant:
    tensor: Tensor
    at: Place
    type: ParsedType

    def __str__(self) -> str:
        return f"The tensor {quote(self.tensor.name)}" if self.tensor.name else "The tensor"


@derived
def _constants(context: Context) -> list[_Constant]:
    return [
        _Constant(tensor, at, parse_type(tensor.type))
        for scope in context.scopes
        for tensor, at in scope.tensors
    ]


@rule("GRAPH.TENSOR_SHAPE_INVALID")
def shapes_are_fixed(context: Context) -> Iterator[Fault]:
    """A constant tensor has a number for every extent, and no more than 2^53 - 1 elements."""
    for constant in _constants(context):
        if constant.type.count is not None:
            continue
        if constant.type.is_fixed:
            message, repair = f"{constant} has more than 2^53 - 1 elements.", "State its real shape."
        else:
            message = f"{constant} has the type {quote(constant.tensor.type)}, whose shape is not fixed."
            repair = "Write a number for every extent."
        yield Fault((*constant.at, "type"), message, repair)


@rule("GRAPH.TENSOR_DATA_REQUIRED")
def tensors_have_data(context: Context) -> Iterator[Fault]:
    """A constant tensor has its values inline or, if they are not strings, in a slice of a file."""
    for constant in _constants(context):
        if constant.tensor.values is not None:
            continue
        if constant.tensor.external is None:
            repair = 'Fill "values" or "external". A weight that stays private is a graph input instead.'
            yield Fault(constant.at, f"{constant} has no data.", repair)
        elif constant.type.element == "string":
            message = f"{constant} holds strings, which a slice of bytes cannot delimit."
            yield Fault((*constant.at, "external"), message, 'Write the strings in "values".')


@rule("GRAPH.TENSOR_DATA_CONFLICT")
def tensors_have_one_source(context: Context) -> Iterator[Fault]:
    """A constant tensor does not have both inline values and an external slice."""
    for constant in _constants(context):
        if constant.tensor.values is not None and constant.tensor.external is not None:
            message = f"{constant} has both inline values and an external slice."
            yield Fault(constant.at, message, 'Set either "values" or "external" to null.')


@rule("GRAPH.TENSOR_COUNT_MISMATCH")
def values_fill_the_shape(context: Context) -> Iterator[Fault]:
    """A tensor has as many inline values as its shape has elements."""
    for constant in _constants(context):
        values, count = constant.tensor.values, constant.type.count
        if values is not None and count not in (None, len(values)) and constant.tensor.external is None:
            message = (
                f"{constant} has {counted(len(values), 'value')}, "
                f"and its type {quote(constant.tensor.type)} needs {count}."
            )
            repair = "List every element in row-major order, or correct the shape."
            yield Fault((*constant.at, "values"), message, repair)


@rule("GRAPH.TENSOR_VALUE_INVALID")
def values_fit_the_element_type(context: Context) -> Iterator[Fault]:
    """The element type can hold every inline value. A float may round, but may not overflow."""
    for constant in _constants(context):
        values, element = constant.tensor.values, constant.type.element
        if values and (positions := misfits(values, element)):
            first = values[positions[0]]
            shown = (
                "The complex value"
                if isinstance(first, Complex)
                else quote_at(first, (*constant.at, "values"))
            )
            others = f", nor do {len(positions) - 1} more of its values" if len(positions) > 1 else ""
            message = f"{shown} does not fit a tensor of {element}{others}."
            repair = f"Write {allowed_values(element)}, or change the element type."
            yield Fault((*constant.at, "values", positions[0]), message, repair)


@rule("GRAPH.TENSOR_BYTE_SIZE_MISMATCH")
def byte_counts_are_exact(context: Context) -> Iterator[Fault]:
    """A tensor's byte count, and the length of its external slice, are what its type takes when packed."""
    for constant in _constants(context):
        tensor, needed = constant.tensor, _packed_size(constant)
        if needed is None:
            continue
        if tensor.bytes != needed:
            message = f"{constant} states {counted(tensor.bytes, 'byte')}, and its data takes {needed}."
            yield Fault((*constant.at, "bytes"), message, f"Write {needed}, or correct the type.")
        if tensor.external is not None and tensor.external.length != needed:
            message = f"{constant} takes {counted(needed, 'byte')}; its slice has {tensor.external.length}."
            yield Fault((*constant.at, "external", "length"), message, f"Name a slice of length {needed}.")


def _packed_size(constant: _Constant) -> int | None:
    values = constant.tensor.values
    if constant.type.element != "string":
        return constant.type.byte_count
    if values is None or len(values) != constant.type.count or misfits(values, "string"):
        return None
    return sum(len(str(value).encode()) for value in values)


@rule("GRAPH.TENSOR_EXTERNAL_RANGE_INVALID")
def slices_lie_within_their_files(context: Context) -> Iterator[Fault]:
    """An external slice ends at or before the end of its file."""
    for use in context.graph_functions:
        for scope in use.index.scopes if use.index else ():
            for tensor, at in scope.tensors:
                if (piece := tensor.external) is None:
                    continue
                name = use.external_files.get(piece.location)
                file = context.workload.files.get(name or "")
                if file is not None and piece.offset + piece.length > file.size:
                    message = (
                        f"The slice ends at byte {piece.offset + piece.length}, "
                        f"and {quote(name)} has {counted(file.size, 'byte')}."
                    )
                    repair = "Correct the offset and the length, or bundle the whole data file."
                    yield Fault((*at, "external"), message, repair)
