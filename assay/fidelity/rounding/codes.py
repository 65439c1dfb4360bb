"""What stored codes stand for, and the step between two neighbouring ones."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
import onnx
from onnx import helper

from assay.fidelity.rounding.lowering import UNPACK_BITS, UNPACK_TABLE, attributes_of
from assay.formats.values import Array, is_float

Operands = Sequence[Array | None]
"""A node's inputs by place. None for one that is left out."""

_ONE = np.ones((), np.float32)
_EXPONENT = np.uint32(0x7F800000)
# Converters raise every smaller number to 6e-8 or 1e-7, so that an epsilon does not become zero.
_LEAST_HALF_STEP = np.float32(4e-7)
_FP4 = np.array([0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4], np.float32)
_NF4_BELOW = [-1, -0.6961928, -0.5250731, -0.3949175, -0.2844414, -0.1847734, -0.09105, 0]
_NF4_ABOVE = [0.0795803, 0.1609302, 0.2461123, 0.3379152, 0.4407098, 0.562617, 0.7229568, 1]
_TABLES = (np.concatenate([_FP4, -_FP4]), np.array(_NF4_BELOW + _NF4_ABOVE, np.float32))


@dataclass(frozen=True)
class Rounded:
    """Rounding to the nearest step leaves an error whose power is the step's square over 12."""

    values: Array
    step: Array
    """It broadcasts to the values."""
    has_bytes: bool = False
    """Its codes are integers of eight bits or more."""


def rounded_floats(array: Array) -> Rounded:
    """Of a float type with fewer bits than 32."""
    values, form = array.astype(np.float32), ml_dtypes.finfo(array.dtype)  # type: ignore[no-untyped-call]
    step = np.asarray(values.view(np.uint32) & _EXPONENT).view(np.float32)
    step[step == np.inf] = 0
    step *= np.float32(form.eps)
    least = _LEAST_HALF_STEP if array.dtype == np.float16 else np.float32(form.smallest_subnormal)
    return Rounded(values, np.maximum(step, least, out=step))


def decoded(node: onnx.NodeProto, operands: Operands) -> Rounded:
    """For any of the `DECODERS`. Codes that are float32 have not been rounded."""
    codes, scale, zero, groups = [*operands, None, None, None][:4]
    assert codes is not None
    stated, scale = attributes_of(node), _ONE if scale is None else scale.astype(np.float32)
    if node.op_type == UNPACK_BITS:
        return _from_bits(stated, codes, scale, zero, groups)
    if node.op_type == UNPACK_TABLE:
        return _from_table(stated, codes, scale)
    if (bits := stated.get("packed_bits")) and codes.dtype == np.uint8:
        codes = _unpacked(codes, bits)
        zero = _ONE * 2 ** (bits - 1) if zero is None else _unpacked(zero, bits)[..., : scale.shape[-1]]
    step, values = _spread(scale, codes.shape, stated), codes.astype(np.float32)
    if zero is not None and zero.astype(np.float32).any():
        values -= _spread(zero, codes.shape, stated)
    values *= step
    has_bytes = codes.dtype.kind in "iu" and stated.get("packed_bits", 8) == 8
    is_narrow_float = is_float(codes.dtype) and codes.itemsize == 1
    return Rounded(
        values, np.abs(step) * (rounded_floats(codes).step if is_narrow_float else _ONE), has_bytes
    )


def encoded(node: onnx.NodeProto, operands: Operands) -> Array:
    """What QuantizeLinear has before it rounds and clips."""
    values, scale, zero = [*operands, None][:3]
    assert values is not None
    assert scale is not None
    stated = attributes_of(node)
    codes = values / _spread(scale, values.shape, stated)
    return np.asarray(codes if zero is None else codes + _spread(zero, values.shape, stated), np.float32)


def code_type(node: onnx.NodeProto, operands: Operands) -> np.dtype[Any]:
    """That of a QuantizeLinear's result."""
    if (zero := [*operands, None][2]) is not None:
        return zero.dtype
    stated = attributes_of(node).get("output_dtype") or onnx.TensorProto.UINT8
    return np.dtype(helper.tensor_dtype_to_np_dtype(stated))


def code_range(dtype: np.dtype[Any]) -> tuple[float, float]:
    form = (ml_dtypes.finfo if is_float(dtype) else ml_dtypes.iinfo)(dtype)
    return float(form.min), float(form.max)


def encoded_dynamically(values: Array) -> list[Array]:
    """The codes, the scale and the zero point of DynamicQuantizeLinear, with the codes not yet rounded."""
    least, most = float(values.min(initial=0)), float(values.max(initial=0))
    scale = np.asarray((most - least) / 255 or 1, np.float32)
    zero = np.asarray(np.nan_to_num(np.rint(-least / scale)), np.float32)
    return [np.asarray(values / scale + zero), scale, zero.astype(np.uint8)]


def _spread(parameter: Array, shape: tuple[int, ...], stated: dict[str, Any]) -> Array:
    """A scale or a zero point, for the whole tensor, a channel or a block, in a shape that broadcasts."""
    parameter = parameter.astype(np.float32, copy=False)
    if parameter.size == 1:
        return parameter.reshape(())
    axis = stated.get("axis", 1) % len(shape)
    if block := stated.get("block_size"):
        return np.asarray(parameter.take(np.arange(shape[axis]) // block, axis))
    if parameter.ndim == 1:
        return parameter.reshape(-1, *[1] * (len(shape) - axis - 1))
    # An LSTM has one for each direction and column.
    return parameter[:, None] if parameter.ndim < len(shape) else parameter


def _unpacked(packed: Array, bits: int) -> Array:
    """Along the last axis, with the low bits first."""
    parts = [(packed >> shift) & (2**bits - 1) for shift in range(0, 8, bits)]
    return np.stack(parts, axis=-1).reshape(*packed.shape[:-1], -1)


def _from_bits(
    stated: dict[str, Any], packed: Array, scale: Array, zero: Array | None, groups: Array | None
) -> Rounded:
    depth, width, bits = stated["K"], stated["N"], stated.get("bits", 4)
    places = np.arange(depth) // stated["block_size"] if groups is None else groups[:depth]
    values = _unpacked(packed.reshape(width, -1), bits)[:, :depth].astype(np.float32)
    if zero is None:
        values -= 2 ** (bits - 1)
    else:
        zero = zero.reshape(width, -1)
        values -= (_unpacked(zero, bits) if zero.dtype == np.uint8 else zero.astype(np.float32)).take(
            places, 1
        )
    step = scale.reshape(width, -1).take(places, 1)
    values *= step
    return Rounded(values.T, np.abs(step, out=step).T, bits == 8)


def _from_table(stated: dict[str, Any], packed: Array, peaks: Array) -> Rounded:
    table, shape = _TABLES[stated["quant_type"]], (stated["N"], stated["K"])
    levels = np.unique(table)
    gaps = np.gradient(levels)[np.searchsorted(levels, table)]
    codes = np.stack([packed >> 4, packed & 15], axis=-1).reshape(-1)[: math.prod(shape)]
    scale = np.repeat(peaks.reshape(-1), stated["block_size"])[: codes.size]
    values, step = ((one[codes] * scale).reshape(shape) for one in (table, gaps))
    return Rounded(values.T, step.T) if stated.get("transB", 1) else Rounded(values, step)
