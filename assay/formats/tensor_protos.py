"""Values as ONNX's own messages: TensorProto, SequenceProto, MapProto and OptionalProto."""

from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError, Message
from google.protobuf.unknown_fields import UnknownFieldSet
from onnx import AttributeProto, TensorProto, numpy_helper

from assay.errors import InvalidModelError
from assay.formats.values import Array, Value

ValueProto = TensorProto | onnx.SequenceProto | onnx.MapProto | onnx.OptionalProto

LISTED_FORMS = {
    "value_float": (AttributeProto.FLOAT, "f", TensorProto.FLOAT),
    "value_floats": (AttributeProto.FLOATS, "floats", TensorProto.FLOAT),
    "value_int": (AttributeProto.INT, "i", TensorProto.INT64),
    "value_ints": (AttributeProto.INTS, "ints", TensorProto.INT64),
    "value_string": (AttributeProto.STRING, "s", TensorProto.STRING),
    "value_strings": (AttributeProto.STRINGS, "strings", TensorProto.STRING),
}
"""For each attribute in which a Constant lists its elements: its kind, its field, and their type."""

_MESSAGES: dict[str | None, type[ValueProto]] = {
    "sequence_type": onnx.SequenceProto,
    "map_type": onnx.MapProto,
    "optional_type": onnx.OptionalProto,
}


def array_from_proto(tensor: TensorProto) -> Array:
    if tensor.data_location == TensorProto.EXTERNAL:
        raise InvalidModelError(f"The tensor {tensor.name!r} keeps its data in another file. Save it inline.")
    try:
        if any(extent < 0 for extent in tensor.dims):
            raise ValueError
        if tensor.data_type == TensorProto.STRING:
            # numpy_helper goes through a fixed-width array, which drops trailing NULs.
            texts = [text.decode() for text in tensor.string_data]
            return np.array(texts, dtype=object).reshape(tuple(tensor.dims))
        return numpy_helper.to_array(tensor)
    except UnicodeDecodeError:
        raise InvalidModelError(f"The string tensor {tensor.name!r} is not UTF-8.") from None
    except (ValueError, TypeError, KeyError, IndexError, OverflowError):
        raise InvalidModelError(
            f"The data of the tensor {tensor.name!r} does not fit its type and shape {list(tensor.dims)}."
        ) from None


def proto_from_array(array: Array, name: str = "") -> TensorProto:
    if array.dtype.kind in "OU":
        texts = [text.encode() for text in array.flat]
        tensor = TensorProto(data_type=TensorProto.STRING, dims=array.shape, string_data=texts)
    else:
        tensor = numpy_helper.from_array(array)
    if name:
        tensor.name = name
    return tensor


def parse_value(data: bytes, declared: onnx.TypeProto) -> tuple[str, Value]:
    """The name and value in an encoded message. Only the declared type says which message it is."""
    kind = _MESSAGES.get(declared.WhichOneof("value"), TensorProto)
    message = _parse(kind, data)
    if message is None and kind is onnx.OptionalProto:
        # Exporters also write a present optional as its bare content.
        return parse_value(data, declared.optional_type.elem_type)
    if message is None:
        raise InvalidModelError(f"It is truncated, corrupt, or not a {kind.__name__}.")
    return message.name, _value_of(message)


def stated_name(data: bytes) -> str:
    """The name in an encoded value of any kind; empty when it has none or cannot be read."""
    for kind in (TensorProto, *_MESSAGES.values()):
        if (message := _parse(kind, data)) is not None:
            return message.name if isinstance(message.name, str) else ""
    return ""


def _parse(kind: type[ValueProto], data: bytes) -> ValueProto | None:
    try:
        message = kind.FromString(data)
    except DecodeError:
        return None
    # The four messages parse as one another, but then fields are left over or the kind is missing.
    if len(UnknownFieldSet(message)) or (isinstance(message, TensorProto) and not message.data_type):
        return None
    if isinstance(message, TensorProto) and message.HasField("segment"):
        return None
    return message


def _value_of(message: Message) -> Value:
    if isinstance(message, TensorProto):
        return array_from_proto(message)
    if isinstance(message, onnx.MapProto):
        keys: list[Any] = [*message.keys, *(key.decode(errors="replace") for key in message.string_keys)]
        members = _members(message.values)
        if len(keys) != len(members):
            raise InvalidModelError(f"A map has {len(keys)} keys and {len(members)} values.")
        return dict(zip(keys, members, strict=True))
    if isinstance(message, onnx.SequenceProto):
        return _members(message)
    if isinstance(message, onnx.OptionalProto):
        present = [content for field, content in message.ListFields() if field.name.endswith("_value")]
        return _value_of(present[0]) if present else None
    raise InvalidModelError("Sparse tensors cannot be samples. Save the dense tensor.")


def _members(sequence: onnx.SequenceProto) -> list[Value]:
    fields = (content for field, content in sequence.ListFields() if field.name.endswith("_values"))
    return [_value_of(member) for members in fields for member in members]


def proto_from_value(value: Value) -> ValueProto:
    if value is None:
        return onnx.OptionalProto()
    if isinstance(value, np.ndarray):
        return proto_from_array(value)
    if isinstance(value, list):
        return _sequence(value)
    members = _sequence(list(value.values()))
    if all(isinstance(key, str) for key in value):
        keys = [key.encode() for key in value]
        return onnx.MapProto(key_type=TensorProto.STRING, string_keys=keys, values=members)
    return onnx.MapProto(key_type=TensorProto.INT64, keys=list(value), values=members)


def _sequence(members: list[Value]) -> onnx.SequenceProto:
    sequence = onnx.SequenceProto(elem_type=onnx.SequenceProto.TENSOR)
    for message in map(proto_from_value, members):
        kind = type(message).__name__.removesuffix("Proto")
        sequence.elem_type = onnx.SequenceProto.DataType.Value(kind.upper())
        getattr(sequence, f"{kind.lower()}_values").append(message)
    return sequence
