"""A model's outline: the model with a placeholder for each weight.

The source's outline is kept in `private/`. It holds all that computes nothing, such as metadata, doc strings
and training graphs. Those may tell as much as weights do, so they are in no document.
"""

from collections.abc import Iterator, Mapping

import onnx
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message
from onnx import AttributeProto, SparseTensorProto, TensorProto

from assay.formats.onnx_file import OnnxModel
from assay.formats.onnx_import.tensor_data import DATA_FIELDS, TYPED_FIELDS, load_external
from assay.formats.onnx_import.weights import Holder, Weight, layout_of
from assay.formats.tensor_protos import LISTED_FORMS
from assay.onnx_walk import all_tensors

OUTLINE_FILE = "outline.pb"

_PORT = "assay.port"
_FIELD = "assay.field"


def outline_of(model: OnnxModel, weights: Mapping[str, Weight]) -> bytes:
    outline = onnx.ModelProto()
    outline.CopyFrom(model.proto)
    holders = {port: weight.holder(outline) for port, weight in weights.items()}
    fields = {port: _hollow(holder) for port, holder in holders.items()}
    for tensor in (*all_tensors(outline), *(t for info in outline.training_info for t in _tensors_in(info))):
        load_external(model, tensor)
    for port, holder in holders.items():
        mark(holder, port)
        if fields[port]:
            marked_tensor(holder).external_data.add(key=_FIELD, value=fields[port])
    return outline.SerializeToString(deterministic=True)


def mark(holder: Holder, port: str) -> None:
    marked_tensor(holder).external_data.add(key=_PORT, value=port)


def marked_tensor(holder: Holder) -> TensorProto:
    if isinstance(holder, TensorProto):
        return holder
    return holder.values if isinstance(holder, SparseTensorProto) else holder.t


def port_of(holder: Holder) -> str | None:
    """The weight port that a placeholder stands for; None for anything else."""
    entries = marked_tensor(holder).external_data
    return entries[0].value if entries and entries[0].key == _PORT else None


def typed_field(tensor: TensorProto) -> str | None:
    """The field in which the source listed a placeholder's elements, if it did not use raw data."""
    named = (entry.value for entry in tensor.external_data if entry.key == _FIELD)
    return next((field for field in named if field in TYPED_FIELDS), None)


def _hollow(holder: Holder) -> str | None:
    """Remove the data, and return the typed field that held it."""
    if isinstance(holder, AttributeProto):
        data_type, shape = layout_of(holder)
        holder.ClearField(LISTED_FORMS[holder.name][1])
        holder.t.CopyFrom(TensorProto(data_type=data_type, dims=shape))
        return None
    if isinstance(holder, SparseTensorProto):
        _hollow(holder.values)
        _hollow(holder.indices)
        return None
    raw = holder.HasField("raw_data") or holder.data_location == TensorProto.EXTERNAL
    for field in DATA_FIELDS:
        holder.ClearField(field)
    if holder.data_location == TensorProto.EXTERNAL:
        holder.ClearField("data_location")
    return None if raw else onnx.helper.tensor_dtype_to_field(holder.data_type)


def _tensors_in(message: Message) -> Iterator[TensorProto]:
    if isinstance(message, TensorProto):
        yield message
        return
    for field, content in message.ListFields():
        if field.type == FieldDescriptor.TYPE_MESSAGE:
            for member in [content] if isinstance(content, Message) else content:
                yield from _tensors_in(member)
