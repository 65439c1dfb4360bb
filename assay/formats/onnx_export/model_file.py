"""Fill an outline's placeholders and write the model, with external data if one file cannot hold it."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

import numpy as np
import onnx
from google.protobuf.message import EncodeError
from onnx import AttributeProto, SparseTensorProto, TensorProto

from assay.errors import ConversionError, StorageError
from assay.formats.external_data import is_external
from assay.formats.onnx_export.constants import ConstantFiles
from assay.formats.onnx_file import MAX_FILE_BYTES
from assay.formats.onnx_import.conversion import replacing
from assay.formats.onnx_import.outline import marked_tensor, port_of, typed_field
from assay.formats.onnx_import.tensor_data import field_dtype
from assay.formats.onnx_import.weights import Holder
from assay.formats.safetensors_file import RAW, StoredValue
from assay.formats.tensor_protos import LISTED_FORMS
from assay.onnx_walk import all_nodes, all_tensors, subgraphs_of

_SMALL = 1024
"""A tensor below this size always stays in the model's file, where shape inference can read it."""
_PAGE = 4096
"""A runtime can map external data into memory when it starts on a page."""
_OVERHEAD = 256
"""More than a tensor adds to a file beside its data: a tag, and longer lengths in the messages around it."""

_Pending = list[tuple[TensorProto, StoredValue]]


def write_model(
    outline: onnx.ModelProto, weight: Callable[[str], StoredValue], constants: ConstantFiles, target: Path
) -> None:
    """Every value is found, and its type checked, before anything is written."""
    pending = _pending(outline, weight, constants)
    try:
        if _is_too_large(outline, pending):
            location = f"{target.name}.data"
            with replacing(target.with_name(location)) as file:
                _write_external(pending, file, location)
                _write(outline, target)
        else:
            for tensor, value in pending:
                _fill(tensor, value, typed_field(tensor))
            _write(outline, target)
    except OSError as error:
        raise StorageError(f"{target} cannot be written: {error.strerror}.") from error


def model_bytes(
    outline: onnx.ModelProto, weight: Callable[[str], StoredValue], constants: ConstantFiles
) -> bytes | None:
    """The whole model in memory. None when it needs external data, which `write_model` can still write."""
    pending = _pending(outline, weight, constants)
    if _is_too_large(outline, pending):
        return None
    for tensor, value in pending:
        _fill(tensor, value, None)
    return _serialized(outline)


def _pending(
    outline: onnx.ModelProto, weight: Callable[[str], StoredValue], constants: ConstantFiles
) -> _Pending:
    pending = [(tensor, constants.stored(tensor)) for tensor in all_tensors(outline) if is_external(tensor)]
    for holder in list(_holders(outline)):
        if port := port_of(holder):
            pending += _place(holder, weight(port))
    return pending


def _is_too_large(outline: onnx.ModelProto, pending: _Pending) -> bool:
    return outline.ByteSize() + sum(_most_bytes(*entry) for entry in pending) > MAX_FILE_BYTES


def _write(model: onnx.ModelProto, target: Path) -> None:
    data = _serialized(model)
    with replacing(target) as file:
        file.write(data)


def _serialized(model: onnx.ModelProto) -> bytes:
    try:
        data = model.SerializeToString(deterministic=True)
    except EncodeError:
        data = None
    if data is None or len(data) > MAX_FILE_BYTES:
        raise ConversionError("The model is too large or too deep for an ONNX file, even with external data.")
    return data


def _holders(model: onnx.ModelProto) -> Iterator[Holder]:
    graphs = [model.graph]
    for node in all_nodes(model):
        graphs += subgraphs_of(node.attribute)
        if node.op_type in ("Constant", "ConstantOfShape"):
            for attribute in node.attribute:
                if attribute.name in LISTED_FORMS:
                    yield attribute
                else:
                    yield attribute.sparse_tensor if attribute.HasField("sparse_tensor") else attribute.t
    for graph in graphs:
        yield from graph.initializer
        yield from graph.sparse_initializer


def _place(holder: Holder, value: StoredValue) -> _Pending:
    """Fill in at once what cannot be external data, and return the rest."""
    if isinstance(holder, TensorProto) and holder.data_type != TensorProto.STRING:
        return [(holder, value if value.format == RAW else StoredValue.of(value.value()))]
    marked_tensor(holder).ClearField("external_data")
    if isinstance(holder, TensorProto):
        holder.string_data.extend(value.tensor().string_data)
    elif isinstance(holder, SparseTensorProto):
        sparse = value.sparse_tensor()
        _copy_data(holder.values, sparse.values)
        _copy_data(holder.indices, sparse.indices)
    else:
        _list_in(holder, value)
    return []


def _copy_data(target: TensorProto, source: TensorProto) -> None:
    for field in ("name", "doc_string", "metadata_props"):
        source.ClearField(field)
    target.ClearField("dims")
    target.MergeFrom(source)


def _list_in(attribute: AttributeProto, value: StoredValue) -> None:
    attribute.ClearField("t")
    tensor = value.tensor()
    strings = tensor.data_type == TensorProto.STRING
    elements = tensor.string_data[:] if strings else onnx.numpy_helper.to_array(tensor).ravel().tolist()
    field = LISTED_FORMS[attribute.name][1]
    if attribute.name.endswith("s"):
        getattr(attribute, field).extend(elements)
    else:
        setattr(attribute, field, elements[0])


def _most_bytes(tensor: TensorProto, value: StoredValue) -> int:
    # In a list of integers, protobuf spends ten bytes on a negative one.
    listed = typed_field(tensor) in ("int32_data", "int64_data", "uint64_data")
    return _OVERHEAD + (10 * value.size // field_dtype(tensor.data_type).itemsize if listed else value.size)


def _fill(tensor: TensorProto, value: StoredValue, field: str | None) -> None:
    tensor.ClearField("external_data")
    if is_external(tensor):
        tensor.ClearField("data_location")
    if field is None:
        tensor.raw_data = value.data()
    else:
        getattr(tensor, field).extend(np.frombuffer(value.data(), field_dtype(tensor.data_type)).tolist())


def _write_external(pending: _Pending, file: IO[bytes], location: str) -> None:
    for tensor, value in pending:
        if value.size < _SMALL:
            _fill(tensor, value, None)
            continue
        file.write(bytes(-file.tell() % _PAGE))
        tensor.ClearField("external_data")
        tensor.data_location = TensorProto.EXTERNAL
        for key, content in (("location", location), ("offset", file.tell()), ("length", value.size)):
            tensor.external_data.add(key=key, value=str(content))
        file.writelines(value.chunks())
