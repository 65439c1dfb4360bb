"""The ports and the operators of a model in ONNX Runtime's own format, which is a FlatBuffer.

The numbers are those of the fields in ONNX Runtime's `ort.fbs`. Its own Python reader would import Torch.
"""

import mmap
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
from flatbuffers import number_types
from flatbuffers.table import Table

from assay.errors import InvalidModelError
from assay.formats import impostors
from assay.formats.onnx_file import OnnxModel
from assay.outside_faults import raise_if_machine_fault

_SESSION_MODEL = 1
_MODEL_IR_VERSION, _MODEL_OPSETS, _MODEL_GRAPH = 0, 1, 7
_GRAPH_INITIALIZERS, _GRAPH_VALUES, _GRAPH_NODES, _GRAPH_INPUTS, _GRAPH_OUTPUTS = 0, 1, 2, 5, 6
_NODE_OPERATOR, _NODE_INPUTS, _NODE_ATTRIBUTES = 5, 8, 10
_NAME, _VALUE_TYPE, _TENSOR_ELEMENT, _ATTRIBUTE_INTEGER, _ATTRIBUTE_GRAPH = 0, 2, 3, 4, 7
_TENSOR, _SEQUENCE, _MAP = 1, 2, 3
_FIXED, _NAMED = 1, 2


@dataclass(frozen=True)
class OrtModel:
    ports: OnnxModel
    """A graph with the inputs that have no default, the outputs, and nothing between them."""
    operators: onnx.ModelProto
    """Its nodes at every depth, with only their operators, inputs and casts; and its weights' types."""


def is_ort_name(name: str) -> bool:
    return name.lower().endswith(".ort")


def read_ort(path: Path) -> OrtModel:
    try:
        impostors.refuse_placeholder(path, path.name)
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            if not impostors.is_ort_format(data[:8]):
                raise InvalidModelError(
                    f"{path.name} is not in ONNX Runtime's format. If it is an ONNX file, name it *.onnx."
                )
            return _model_in(path, _Record(data, int.from_bytes(data[:4], "little")).record(_SESSION_MODEL))
    except OSError as error:
        raise_if_machine_fault(error)
        raise InvalidModelError(f"{path.name} cannot be read: {error.strerror}.") from None
    except (struct.error, TypeError, ValueError, LookupError, RecursionError):
        raise InvalidModelError(f"{path.name} is truncated or corrupt. Upload or convert it again.") from None


class _Record:
    """A table of the buffer, whose fields are known by their numbers."""

    def __init__(self, data: mmap.mmap, place: int) -> None:
        self._table = Table(data, place)

    def has(self, field: int) -> bool:
        return bool(self._offset(field))

    def number(self, field: int, kind: Any = number_types.Int32Flags) -> int:
        return int(self._table.GetSlot(4 + 2 * field, 0, kind))

    def text(self, field: int) -> str:
        return self._text_at(self._table.Pos + self._offset(field)) if self.has(field) else ""

    def texts(self, field: int) -> list[str]:
        return [self._text_at(place) for place in self._places(field)]

    def record(self, field: int) -> "_Record":
        if not self.has(field):
            raise KeyError(field)
        return self._record_at(self._table.Pos + self._offset(field))

    def records(self, field: int) -> Iterator["_Record"]:
        return map(self._record_at, self._places(field))

    def _offset(self, field: int) -> int:
        return int(self._table.Offset(4 + 2 * field))

    def _places(self, field: int) -> range:
        if not (offset := self._offset(field)):
            return range(0)
        start = self._table.Vector(offset)
        return range(start, start + 4 * self._table.VectorLen(offset), 4)

    def _text_at(self, place: int) -> str:
        return bytes(self._table.String(place)).decode()

    def _record_at(self, place: int) -> "_Record":
        return _Record(self._table.Bytes, self._table.Indirect(place))


def _model_in(path: Path, model: _Record) -> OrtModel:
    graph = model.record(_MODEL_GRAPH)
    values = {value.text(_NAME): value for value in graph.records(_GRAPH_VALUES)}
    weights = {tensor.text(_NAME) for tensor in graph.records(_GRAPH_INITIALIZERS)}
    inputs, outputs = (
        [onnx.ValueInfoProto(name=name, type=_type_of(values[name].record(_VALUE_TYPE))) for name in names]
        for names in (
            [one for one in graph.texts(_GRAPH_INPUTS) if one not in weights],
            graph.texts(_GRAPH_OUTPUTS),
        )
    )
    ports = onnx.ModelProto(
        ir_version=model.number(_MODEL_IR_VERSION, number_types.Int64Flags),
        opset_import=[
            onnx.helper.make_opsetid(one.text(0), one.number(1, number_types.Int64Flags))
            for one in model.records(_MODEL_OPSETS)
        ],
        graph=onnx.GraphProto(name="ports", input=inputs, output=outputs),
    )
    operators = onnx.GraphProto(input=inputs, output=outputs)
    _add_operators(graph, operators)
    return OrtModel(OnnxModel(path, ports), onnx.ModelProto(graph=operators))


def _add_operators(graph: _Record, operators: onnx.GraphProto) -> None:
    for element in {tensor.number(_TENSOR_ELEMENT) for tensor in graph.records(_GRAPH_INITIALIZERS)}:
        operators.initializer.add(data_type=element)
    for node in graph.records(_GRAPH_NODES):
        added = operators.node.add(op_type=node.text(_NODE_OPERATOR), input=node.texts(_NODE_INPUTS))
        for attribute in node.records(_NODE_ATTRIBUTES):
            if attribute.has(_ATTRIBUTE_GRAPH):
                _add_operators(attribute.record(_ATTRIBUTE_GRAPH), operators)
            elif attribute.text(_NAME) == "to":
                added.attribute.add(
                    name="to", i=attribute.number(_ATTRIBUTE_INTEGER, number_types.Int64Flags)
                )


def _type_of(stated: _Record) -> onnx.TypeProto:
    kind, content = stated.number(1, number_types.Uint8Flags), stated.record(2)
    if kind == _SEQUENCE:
        return onnx.helper.make_sequence_type_proto(_type_of(content.record(0)))
    if kind == _MAP:
        return onnx.helper.make_map_type_proto(content.number(0), _type_of(content.record(1)))
    if kind != _TENSOR:
        raise KeyError(kind)
    shape = [_extent_of(dim) for dim in content.record(1).records(0)] if content.has(1) else None
    return onnx.helper.make_tensor_type_proto(content.number(0), shape)


def _extent_of(dim: _Record) -> int | str | None:
    kind = dim.record(0).number(0, number_types.Int8Flags) if dim.has(0) else None
    if kind == _FIXED:
        return dim.record(0).number(1, number_types.Int64Flags)
    return dim.record(0).text(2) if kind == _NAMED else None
