"""A weight of the source model: where it lies, and its value for the weights file."""

from dataclasses import dataclass, replace
from typing import Any

import onnx
from onnx import AttributeProto, SparseTensorProto, TensorProto

from assay.formats.onnx_file import OnnxModel
from assay.formats.onnx_import.scopes import Address
from assay.formats.onnx_import.tensor_data import element_count, load_external, stored_tensor, verify_size
from assay.formats.onnx_import.value_types import fixed_type
from assay.formats.safetensors_file import SPARSE, StoredValue
from assay.formats.tensor_protos import LISTED_FORMS

Holder = TensorProto | SparseTensorProto | AttributeProto
"""What holds a weight. An attribute does so itself only in the listed forms, such as `value_floats`."""


@dataclass(frozen=True)
class Weight:
    graph_input: str
    type: str
    address: Address

    def holder(self, model: onnx.ModelProto) -> Holder:
        part: Any = model
        for step in self.address:
            part = part[step] if isinstance(step, int) else getattr(part, step)
        holder: Holder = part
        return holder

    def stored(self, model: OnnxModel) -> StoredValue:
        holder = self.holder(model.proto)
        if not isinstance(holder, SparseTensorProto):
            value = stored_tensor(
                model, holder if isinstance(holder, TensorProto) else _listed_tensor(holder)
            )
            # A fill has one axis in the model, and none at its port.
            return replace(value, shape=()) if self.type.endswith("[]") else value
        sparse = SparseTensorProto(values=holder.values, indices=holder.indices, dims=holder.dims)
        load_external(model, sparse.values)
        load_external(model, sparse.indices)
        return StoredValue.of_bytes(sparse.values.data_type, sparse.dims, sparse.SerializeToString(), SPARSE)


def layout_of(holder: Holder) -> tuple[int, list[int]]:
    """The element type and the dense shape."""
    if isinstance(holder, TensorProto):
        return holder.data_type, holder.dims[:]
    if isinstance(holder, SparseTensorProto):
        return holder.values.data_type, holder.dims[:]
    if holder.HasField("t"):
        return layout_of(holder.t)
    _, field, data_type = LISTED_FORMS[holder.name]
    return data_type, [len(getattr(holder, field))] if holder.name.endswith("s") else []


def verified_type(holder: Holder) -> str:
    data_type, shape = layout_of(holder)
    spelled = fixed_type(data_type, shape)
    if isinstance(holder, TensorProto):
        verify_size(holder)
    elif isinstance(holder, SparseTensorProto):
        verify_sparse(holder)
    return spelled


def verify_sparse(sparse: SparseTensorProto) -> None:
    element_count(sparse.values.name, sparse.dims[:])
    verified_type(sparse.values)
    verified_type(sparse.indices)


def _listed_tensor(attribute: AttributeProto) -> TensorProto:
    data_type, shape = layout_of(attribute)
    content = getattr(attribute, LISTED_FORMS[attribute.name][1])
    tensor = TensorProto(data_type=data_type, dims=shape)
    getattr(tensor, onnx.helper.tensor_dtype_to_field(data_type)).extend(content if shape else [content])
    return tensor
