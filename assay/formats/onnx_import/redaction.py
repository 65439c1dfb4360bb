"""A model with no value but the small constants that arrange data, for analyses whose results are shown."""

import math
from collections.abc import Iterator, Set
from dataclasses import dataclass
from functools import partial

import onnx
from onnx import SparseTensorProto, TensorProto

from assay.errors import InvalidModelError, MissingValueError
from assay.formats.external_data import byte_count
from assay.formats.onnx_file import OnnxModel
from assay.formats.onnx_import import scopes
from assay.formats.onnx_import.escaped_text import NotTextError, escape_model
from assay.formats.onnx_import.private_attributes import is_plain_fill
from assay.formats.onnx_import.structural import is_constant, structural_constants
from assay.formats.onnx_import.weights import Holder, layout_of
from assay.formats.tensor_protos import LISTED_FORMS
from assay.formats.values import Array, describe_type

_WITHHELD = "assay.withheld"


@dataclass(frozen=True)
class WeightSummary:
    name: str
    type: str
    elements: int
    size: int
    """In bytes, as stored."""


@dataclass(frozen=True)
class Redacted:
    proto: onnx.ModelProto
    weights: tuple[WeightSummary, ...]
    _source: OnnxModel

    def array(self, tensor: TensorProto) -> Array:
        if tensor.doc_string == _WITHHELD:
            raise MissingValueError(f"The tensor {tensor.name!r} is private.")
        return self._source.array(tensor)


def redact(model: OnnxModel, private: Set[str] = frozenset()) -> Redacted:
    """Keep only the type and the shape of each weight, and of the initializers named in `private`."""
    proto = onnx.ModelProto()
    proto.CopyFrom(model.proto)
    try:
        found = list(_weights(model, proto, private))
    except NotTextError:
        found = list(_weights(model, proto := escape_model(proto), private))
    summaries = tuple(_summary(name, holder) for name, holder in found)
    for _, holder in found:
        _withhold(holder)
    return Redacted(proto, summaries, model)


def _weights(model: OnnxModel, proto: onnx.ModelProto, private: Set[str]) -> Iterator[tuple[str, Holder]]:
    # PyTorch measures each list of pads before it uses it, which shows none of its elements.
    structural = partial(structural_constants, measuring_reads=False)
    public = structural(scopes.read_graph(proto.graph, ()), inputs_override=proto.ir_version >= 4)
    for function in proto.functions:
        public |= structural(scopes.read_function(function, ()), inputs_override=False)
    for scope, names in public.items():
        for tensor in scope.graph.initializer:
            if tensor.name not in names or tensor.name in private:
                yield tensor.name, tensor
        yield from ((sparse.values.name, sparse) for sparse in scope.graph.sparse_initializer)
        for node in scope.nodes:
            name = next(iter(node.outputs), "")
            for attribute in node.attributes:
                if attribute.name == "nodes_featureids":  # The greatest would show as a bound on the input.
                    attribute.ClearField("ints")
                elif attribute.HasField("sparse_tensor"):
                    yield name, attribute.sparse_tensor
                elif is_constant(node):
                    if name not in names and not attribute.ref_attr_name and _holds_value(attribute):
                        yield name, attribute.t if attribute.HasField("t") else attribute
                elif attribute.HasField("t") and not _is_plain_fill(model, node.op_type, attribute.t):
                    yield name, attribute.t


def _holds_value(attribute: onnx.AttributeProto) -> bool:
    return attribute.HasField("t") or attribute.name in LISTED_FORMS


def _is_plain_fill(model: OnnxModel, op_type: str, tensor: TensorProto) -> bool:
    is_fill = op_type == "ConstantOfShape" and math.prod(tensor.dims) == 1
    return is_fill and is_plain_fill(model.array(tensor).ravel().tolist())


def _summary(name: str, holder: Holder) -> WeightSummary:
    data_type, shape = layout_of(holder)
    if min(shape, default=0) < 0:
        raise InvalidModelError(f"The tensor {name!r} has a negative extent. Export the model again.")
    spelled = describe_type(onnx.helper.make_tensor_type_proto(data_type, shape))
    return WeightSummary(name, spelled, math.prod(shape), _size(name, holder))


def _size(name: str, holder: Holder) -> int:
    if isinstance(holder, SparseTensorProto):
        return _size(name, holder.values) + _size(name, holder.indices)
    data_type, shape = layout_of(holder)
    if data_type != TensorProto.STRING:
        return byte_count(TensorProto(name=name, data_type=data_type, dims=shape))
    return sum(
        map(len, holder.string_data if isinstance(holder, TensorProto) else [holder.s, *holder.strings])
    )


def _withhold(holder: Holder) -> None:
    data_type, shape = layout_of(holder)
    blank = TensorProto(
        name=getattr(holder, "name", ""), data_type=data_type, dims=shape, doc_string=_WITHHELD
    )
    if isinstance(holder, SparseTensorProto):
        _withhold(holder.values)
        _withhold(holder.indices)
    elif isinstance(holder, TensorProto):
        holder.CopyFrom(blank)
    else:
        holder.CopyFrom(onnx.helper.make_attribute("value", blank))
