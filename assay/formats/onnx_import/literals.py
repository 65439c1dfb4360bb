"""Write attributes and constant tensors into a graph document, exactly."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto

from assay.errors import ConversionError
from assay.formats.onnx_file import OnnxModel
from assay.formats.onnx_import.escaped_text import text
from assay.formats.onnx_import.tensor_data import raw_data
from assay.formats.onnx_import.value_types import TypeWriter
from assay.formats.onnx_import.weights import verified_type, verify_sparse
from assay.formats.tensor_protos import array_from_proto

Json = dict[str, Any]

CONSTANTS_FILE = "constants.bin"

KINDS: dict[int, tuple[str, str]] = {
    AttributeProto.INT: ("int", "i"),
    AttributeProto.INTS: ("ints", "ints"),
    AttributeProto.FLOAT: ("float", "f"),
    AttributeProto.FLOATS: ("floats", "floats"),
    AttributeProto.STRING: ("string", "s"),
    AttributeProto.STRINGS: ("strings", "strings"),
    AttributeProto.TENSOR: ("tensor", "t"),
    AttributeProto.TENSORS: ("tensors", "tensors"),
    AttributeProto.SPARSE_TENSOR: ("sparse_tensor", "sparse_tensor"),
    AttributeProto.SPARSE_TENSORS: ("sparse_tensors", "sparse_tensors"),
    AttributeProto.GRAPH: ("graph", "g"),
    AttributeProto.GRAPHS: ("graphs", "graphs"),
    AttributeProto.TYPE_PROTO: ("type", "tp"),
    AttributeProto.TYPE_PROTOS: ("types", "type_protos"),
}
"""For each type of attribute: the protocol's name for it, and the field that holds its value."""

_MAX_INLINE_ELEMENTS = 256
_NEGATIVE_ZERO = -1e-100
"""Canonical JSON has no -0. An attribute is a 32-bit float, and as one this number is -0."""


def attribute_type(attribute: AttributeProto) -> int:
    """The stated type, or in the first IR version, which stated none, that of the field in use."""
    if attribute.type:
        return attribute.type
    present = {field.name for field, _ in attribute.ListFields()}
    return next(
        (number for number, (_, field) in KINDS.items() if field in present), AttributeProto.UNDEFINED
    )


def attribute_kind(attribute: AttributeProto) -> tuple[str, str]:
    if (found := KINDS.get(attribute.type) or KINDS.get(attribute_type(attribute))) is None:
        raise ConversionError(f"The attribute {attribute.name!r} has no type and no value. Remove it.")
    return found


class LiteralWriter:
    def __init__(self, model: OnnxModel, types: TypeWriter) -> None:
        self._model = model
        self.constants = bytearray()
        """The data of the tensors that JSON would not spell exactly, or only at great length."""
        self._spellers: dict[str, Callable[[Any], Any]] = {
            "int": _integer,
            "float": _attribute_float,
            "string": text,
            "tensor": self.tensor,
            "sparse_tensor": self.sparse_tensor,
            "type": types.inner,
        }

    def attribute(self, attribute: AttributeProto, graphs: list[Json] | None) -> Json:
        kind, field = attribute_kind(attribute)
        if attribute.ref_attr_name:
            return {"kind": "ref", "name": text(attribute.ref_attr_name), "type": kind}
        if speller := self._spellers.get(kind):
            return {"kind": kind, "value": speller(getattr(attribute, field))}
        if speller := self._spellers.get(kind[:-1]):
            return {"kind": kind, "value": list(map(speller, getattr(attribute, field)))}
        if kind == "graphs":
            return {"kind": kind, "value": graphs or []}
        if not graphs:
            raise ConversionError(f"The attribute {attribute.name!r} should hold a graph, and holds none.")
        return {"kind": kind, "value": graphs[0]}

    def tensor(self, tensor: TensorProto) -> Json:
        record: Json = {"name": text(tensor.name), "type": verified_type(tensor), "external": None}
        if tensor.data_type == TensorProto.STRING:
            texts = tensor.string_data[:]
            return record | {"bytes": sum(map(len, texts)), "values": list(map(text, texts))}
        data = raw_data(self._model, tensor)
        record["bytes"] = len(data)
        record["values"] = _exact_values(tensor, data)
        if record["values"] is None:
            where = {"location": CONSTANTS_FILE, "offset": len(self.constants), "length": len(data)}
            record["external"] = where | {"encoding": "little_endian"}
            self.constants += data
        return record

    def elements(self, tensor: TensorProto) -> list[Any] | None:
        verified_type(tensor)
        return _exact_values(tensor, raw_data(self._model, tensor))

    def sparse_tensor(self, sparse: onnx.SparseTensorProto) -> Json:
        verify_sparse(sparse)
        values, indices = self.tensor(sparse.values), self.tensor(sparse.indices)
        return {"values": values, "indices": indices, "shape": sparse.dims[:]}


def _exact_values(tensor: TensorProto, data: bytes) -> list[Any] | None:
    """The elements as JSON, or None where reading them back would give other bits."""
    if not data:
        return []
    if math.prod(tensor.dims) > _MAX_INLINE_ELEMENTS:
        return None
    if tensor.data_type == TensorProto.INT64:
        return list(map(_integer, np.frombuffer(data, "<i8").tolist()))
    array = array_from_proto(TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=data)).ravel()
    if array.dtype.kind == "c":
        return None
    values = [_element(element) for element in array.tolist()]
    again = np.array(
        [float(value) if "float" in array.dtype.name else int(value) for value in values], object
    )
    return values if onnx.numpy_helper.from_array(again.astype(array.dtype)).raw_data == data else None


def _element(element: float) -> bool | float | str:
    if isinstance(element, float):
        # Adding zero drops the sign of a zero, as canonical JSON would.
        return _float(element + 0.0)
    return _integer(element)


def _integer(number: int) -> int | str:
    return number if -(2**53) < number < 2**53 else str(number)


def _float(number: float) -> float | str:
    if math.isfinite(number):
        return number
    return "NaN" if math.isnan(number) else "Infinity" if number > 0 else "-Infinity"


def _attribute_float(number: float) -> float | str:
    return _NEGATIVE_ZERO if number == 0 and math.copysign(1, number) < 0 else _float(number)
