"""ONNX's affine quantization in numpy, for every code type and granularity."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from assay.errors import InvalidModelError
from assay.formats.values import Array, describe_value
from assay.protocol.model.quantization import AffineScheme, Blocked, PerAxis
from assay.protocol.overlays import parameter_shape
from assay.protocol.tensor_types import FLOAT_FORMATS, INTEGER_RANGES
from assay.runtime.workloads.sources import dtype_of


@dataclass(frozen=True)
class Affine:
    """A scheme with its parameters. The zero point has the shape of the scale."""

    scheme: AffineScheme
    scale: Array
    zero_point: Array
    subject: str

    @property
    def code_range(self) -> tuple[float, float]:
        if (codes := INTEGER_RANGES.get(self.scheme.code_type)) is not None:
            return codes[0], codes[-1]
        largest = FLOAT_FORMATS[self.scheme.code_type].largest
        return -largest, largest

    def dequantize(self, codes: Array, dtype: np.dtype[Any]) -> Array:
        scale, zero_point = self._spread(codes)
        with np.errstate(all="ignore"):
            return np.asarray((codes.astype(np.float32) - zero_point) * scale).astype(dtype)

    def round_trip(self, value: Array) -> Array:
        """dequantize(quantize(value)). Ties round to even, and what is out of range saturates."""
        scale, zero_point = self._spread(value)
        with np.errstate(all="ignore"):
            steps = np.asarray(value.astype(np.float32) / scale)
            if self.scale.dtype == value.dtype:  # ONNX divides in the type that both have.
                steps = steps.astype(value.dtype).astype(np.float32)
            if self.scheme.code_type in INTEGER_RANGES:
                steps = np.rint(steps)
            codes = np.asarray(np.clip(steps + zero_point, *self.code_range))
            if self.scheme.code_type not in INTEGER_RANGES:
                codes = codes.astype(dtype_of(self.scheme.code_type))
        return self.dequantize(codes, value.dtype)

    def _spread(self, target: Array) -> list[Array]:
        """The scale and the zero point as floats that broadcast over the target."""
        granularity = self.scheme.granularity
        if self.scale.shape != parameter_shape(target.shape, granularity):
            raise InvalidModelError(
                f"The scale of {self.subject} is {describe_value(self.scale)}, which does not fit "
                f"{describe_value(target)} under {granularity.kind} quantization. Store one that does."
            )
        parameters = [self.scale.astype(np.float32), self.zero_point.astype(np.float32)]
        if isinstance(granularity, PerAxis):
            trailing = target.ndim - 1 - granularity.axis % target.ndim
            return [each.reshape(each.shape + (1,) * trailing) for each in parameters]
        if isinstance(granularity, Blocked):
            blocks = np.arange(target.shape[granularity.axis]) // granularity.block_size
            return [each.take(blocks, granularity.axis) for each in parameters]
        return parameters


def dynamic_round_trip(scheme: AffineScheme, value: Array) -> Array:
    """With the parameters that DynamicQuantizeLinear gives this value. Their range always holds zero."""
    least, greatest = value.min(initial=0), value.max(initial=0)
    with np.errstate(all="ignore"):
        scale = np.asarray((greatest - least) / np.float32(255) if greatest != least else 1, value.dtype)
        zero_point = np.asarray(np.rint(np.clip(-least / scale, 0, 255)))
    return Affine(scheme, scale, zero_point, "a value").round_trip(value)
