"""What the declared type of an input says."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import onnx

from assay.errors import MissingValueError
from assay.formats.values import describe_type
from assay.graph.dimension_names import stated_dimension

MAX_RANK = 32

Container = Literal["sequence", "text map", "number map"]


@dataclass(frozen=True, eq=False)
class Port:
    name: str
    declared: str
    """The type as text, for messages."""
    containers: tuple[Container, ...]
    """What holds the tensors, outermost first. Optionals are always filled, so they do not appear."""
    dtype: np.dtype[Any]
    dims: tuple[int | str | None, ...] | None
    """For each axis an extent, a name or neither; None when even the rank is open."""
    stated: tuple[int | str | None, ...] | None
    """The same as the model states it, before any setting."""

    @property
    def is_integer(self) -> bool:
        return self.dtype.name.startswith(("int", "uint"))

    @property
    def is_single(self) -> bool:
        """Whether it holds one element."""
        return self.dims is not None and all(dim == 1 for dim in self.dims) and not self.containers


def read_port(info: onnx.ValueInfoProto) -> Port:
    containers, leaf = _unwrap(info.type)
    declared = describe_type(info.type) if _is_text(leaf) else "?"
    if not isinstance(info.name, str):
        raise MissingValueError("The name of an input is not UTF-8, so no value or sample can be given.")
    dtype = _dtype(leaf.tensor_type.elem_type)
    if dtype is None or len(leaf.tensor_type.shape.dim) > MAX_RANK:
        raise MissingValueError(
            f"No value can be made up for the input {info.name!r}, of type {declared}. "
            "Put samples beside the model."
        )
    dims: tuple[int | str | None, ...] | None = None
    if leaf.tensor_type.HasField("shape"):
        dims = tuple(map(stated_dimension, leaf.tensor_type.shape.dim))
    elif containers and containers[-1] != "sequence":
        dims = ()  # The operators that read maps take one number a key.
    return Port(info.name, declared, containers, dtype, dims, dims)


def _unwrap(declared: onnx.TypeProto) -> tuple[tuple[Container, ...], onnx.TypeProto]:
    containers: list[Container] = []
    while True:
        match declared.WhichOneof("value"):
            case "optional_type":
                declared = declared.optional_type.elem_type
            case "sequence_type":
                containers.append("sequence")
                declared = declared.sequence_type.elem_type
            case "map_type":
                by_text = declared.map_type.key_type == onnx.TensorProto.STRING
                containers.append("text map" if by_text else "number map")
                declared = declared.map_type.value_type
            case _:
                return tuple(containers), declared


def _is_text(leaf: onnx.TypeProto) -> bool:
    """Protobuf hands back bytes for a name that is not UTF-8."""
    return all(isinstance(dim.dim_param, str) for dim in leaf.tensor_type.shape.dim)


def _dtype(element_type: int) -> np.dtype[Any] | None:
    try:
        return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(element_type))
    except KeyError:
        return None
