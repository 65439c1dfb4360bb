"""The values that models take and give, and the examples that hold them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal, TypeAlias

import ml_dtypes
import numpy as np
import onnx
from msgspec import Struct
from numpy.typing import NDArray

from assay.formats.padding import Padding
from assay.protocol.tolerances import Closeness

Array: TypeAlias = NDArray[Any]
Value: TypeAlias = "Array | list[Value] | dict[Any, Value] | None"
"""A tensor, a sequence, a map, or an empty optional.

Strings are `str` in arrays of dtype `object`. Types that numpy lacks use the dtypes of `ml_dtypes`.
"""
Outputs: TypeAlias = Mapping[str, Value]

MADE_UP = "made-up"
"""The name of the example that stands in for samples."""
PROBE = "probe("
"""How the name of every probe begins."""
ProbeKind: TypeAlias = Literal["extents", "padding", "branch", "range", "magnitude", "contrast"]
LeftOut: TypeAlias = Literal["refused", "nonfinite", "cost", "limit"]
"""Why a probe is not among a model's examples. With "limit", it broke the limit on time or memory."""

MASK = -9900.0
"""A score this low is there to be ignored. Models write -1e4, -65504, -1e9 or the least float."""


class Order(Struct, frozen=True, kw_only=True):
    """The outputs whose rows are detections, in an order that is partly a matter of chance."""

    outputs: tuple[str, ...]
    is_batched: bool
    """They lie along the second axis, after the batch."""
    only_ties: bool
    """Only those with equal scores may change places."""


@dataclass(frozen=True)
class Example:
    """One call of a model, keyed by the graph's own input and output names."""

    name: str
    inputs: Mapping[str, Value]
    references: Mapping[str, Value] = field(default_factory=dict)
    tolerances: Mapping[str, str] = field(default_factory=dict)
    """The protocol's tolerance text for each reference that has one."""
    made_up: bool = False
    private: bool = False
    """Its values stay out of the store whatever the settings say of samples."""
    probe: ProbeKind | None = None
    padding: Padding | None = None
    order: Order | None = None

    def is_judged_on(self, output: str, value: Value) -> bool:
        """Large inputs saturate scores into ties, among which a model may choose as it likes."""
        is_chosen = self.order is not None and output in self.order.outputs
        has_floats = any(is_float(tensor.dtype) for tensor in tensors_of(value))
        return self.probe != "magnitude" or (has_floats and not is_chosen)

    @property
    def padded_side(self) -> Literal["left", "right"] | None:
        """It is "left" if any hidden position comes before a real one, and None if none is hidden."""
        if self.padding is None or self.padding.input not in self.inputs:
            return None
        hidden = self.padding.hidden(self.inputs)
        return "left" if (hidden[:, :-1] > hidden[:, 1:]).any() else "right" if hidden.any() else None

    def visible(self, output: str, value: Value, fill: float = 0) -> Value:
        """An output without the positions that the inputs hide."""
        return self.padding.visible(self.inputs, output, value, fill) if self.padding else value


def tensors_of(value: Value) -> Iterator[Array]:
    if isinstance(value, np.ndarray):
        yield value
    elif value is not None:
        for member in value.values() if isinstance(value, dict) else value:
            yield from tensors_of(member)


@lru_cache(maxsize=256)  # numpy works a dtype's name out anew each time.
def is_float(dtype: np.dtype[Any]) -> bool:
    """True for real and complex floats of every width, those of ml_dtypes included."""
    return "float" in dtype.name or dtype.kind == "c"


def default_closeness(dtype: np.dtype[Any]) -> Closeness:
    if not is_float(dtype) or dtype.itemsize > 2:
        return Closeness(rtol=1e-3, atol=1e-5)
    if dtype == np.float16:
        return Closeness(rtol=1e-2, atol=1e-3)
    if dtype == ml_dtypes.bfloat16:
        return Closeness(rtol=5e-2, atol=1e-2)
    step = float(ml_dtypes.finfo(dtype).eps)  # type: ignore[no-untyped-call]
    return Closeness(rtol=min(step, 0.25), atol=1e-3)


def element_name(dtype: np.dtype[Any]) -> str:
    """ONNX's name for a dtype, such as `float` for float32; numpy's name when ONNX has none."""
    if dtype.kind in "OUS":
        return "string"
    try:
        return onnx.TensorProto.DataType.Name(onnx.helper.np_dtype_to_tensor_dtype(dtype)).lower()
    except (KeyError, ValueError):
        return dtype.name


def describe_value(value: Value) -> str:
    """A value's type in words for a message, such as `float[2,3]`. It holds none of the elements."""
    if value is None:
        return "an empty optional"
    if isinstance(value, np.ndarray):
        return f"{element_name(value.dtype)}[{','.join(map(str, value.shape))}]"
    return f"a {'map' if isinstance(value, dict) else 'sequence'} of {len(value)}"


def describe_type(declared: onnx.TypeProto) -> str:
    """A declared type as text, such as `float[batch,3]` or `seq(int64[2])`."""
    match declared.WhichOneof("value"):
        case "tensor_type":
            tensor = declared.tensor_type
            if not tensor.HasField("shape"):
                return _element_text(tensor.elem_type)
            extents = (
                str(dim.dim_value) if dim.HasField("dim_value") else dim.dim_param or "?"
                for dim in tensor.shape.dim
            )
            return f"{_element_text(tensor.elem_type)}[{','.join(extents)}]"
        case "sequence_type":
            return f"seq({describe_type(declared.sequence_type.elem_type)})"
        case "optional_type":
            return f"optional({describe_type(declared.optional_type.elem_type)})"
        case "map_type":
            key, member = declared.map_type.key_type, declared.map_type.value_type
            return f"map({_element_text(key)}, {describe_type(member)})"
        case other:
            return (other or "?").removesuffix("_type")


def _element_text(number: int) -> str:
    known = number in onnx.TensorProto.DataType.values()
    return onnx.TensorProto.DataType.Name(number).lower() if known else f"element type {number}"
