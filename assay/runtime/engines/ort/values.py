"""Values in and out of ONNX Runtime, whose Python interface knows fewer types than its kernels do."""

from typing import Any

import numpy as np
import onnx
from onnx import helper

from assay.errors import UnsupportedModelError
from assay.formats.tensor_protos import array_from_proto, proto_from_array
from assay.formats.values import Array, Value, describe_value

_NUMPY_ELEMENTS = {
    *("float", "double", "float16", "bool", "string"),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
}


def element_of(type_text: str) -> str:
    """The innermost element type of a type as ONNX Runtime writes it, such as `seq(tensor(float))`."""
    return type_text.rstrip(")").rpartition("(")[2].rpartition(",")[2]


def is_plain(type_text: str) -> bool:
    """Whether `InferenceSession.run` can return the type."""
    return element_of(type_text) in _NUMPY_ELEMENTS


def to_feed(value: Value) -> Any:
    """The value as `Runtime.run` takes it."""
    if isinstance(value, np.ndarray):
        return np.asarray(value, order="C") if value.dtype.type.__module__ == "numpy" else _raw(value)
    if isinstance(value, dict):
        return {key: np.asarray(member).item() for key, member in value.items()}
    return value if value is None else [to_feed(member) for member in value]


def from_fetch(fetched: Array | list[Any] | dict[Any, Any] | None, type_text: str) -> Value:
    """The inverse of `to_feed`, for what `Runtime.run` returns."""
    if isinstance(fetched, list):
        return [from_fetch(member, type_text) for member in fetched]
    if isinstance(fetched, dict):
        dtype = helper.tensor_dtype_to_np_dtype(_element_number(type_text))
        return {key: np.array(member, dtype) for key, member in fetched.items()}
    return fetched


def to_raw_feed(value: Value, type_text: str) -> Any:
    """The value as `Runtime.run_raw` takes it."""
    if isinstance(value, np.ndarray):
        if value.dtype.kind != "O":
            return _raw(value)
        return _computed([helper.make_node("Constant", [], ["out"], value=proto_from_array(value))])
    if not isinstance(value, list):
        raise UnsupportedModelError(
            f"ONNX Runtime cannot take {describe_value(value)} in a call that returns bfloat16 or a "
            "type of 8 bits or fewer. Cast that output to float."
        )
    if not value:
        return _computed([helper.make_node("SequenceEmpty", [], ["out"], dtype=_element_number(type_text))])
    names = [f"member{index}" for index in range(len(value))]
    constants = [
        helper.make_node("Constant", [], [name], value=proto_from_array(np.asarray(member)))
        for name, member in zip(names, value, strict=True)
    ]
    return _computed([*constants, helper.make_node("SequenceConstruct", names, ["out"])])


def from_raw(raw: tuple[int, list[int], bytes] | None) -> Value:
    return raw and array_from_proto(onnx.TensorProto(data_type=raw[0], dims=raw[1], raw_data=raw[2]))


def _element_number(type_text: str) -> int:
    return onnx.TensorProto.DataType.Value(element_of(type_text).upper())


def _raw(array: Array) -> tuple[int, list[int], bytes]:
    tensor = proto_from_array(array)
    return tensor.data_type, list(array.shape), tensor.raw_data


def _computed(nodes: list[onnx.NodeProto]) -> bytes:
    """A tiny model whose output is a value that ONNX Runtime has no constructor for in Python."""
    graph = helper.make_graph(nodes, "value", [], [onnx.ValueInfoProto(name="out")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)
    return model.SerializeToString()
