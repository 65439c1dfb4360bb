"""The overlay that quantizes a function while its float body stays as written."""
# ruff: noqa: RUF012  (msgspec copies an empty default for each record)

from typing import Annotated, Literal

from msgspec import UNSET, Meta, UnsetType

from assay.protocol.model.base import Record, Star, Variant
from assay.protocol.model.extensions import Extension
from assay.protocol.model.scalars import FileName, Id, Nat, TensorType, Text

CodeType = Literal["int2", "int4", "int8", "int16", "uint2", "uint4", "uint8", "uint16", "float8e4m3fn"]


class PerTensor(Variant, frozen=True, tag="per_tensor"):
    pass


class PerAxis(Variant, frozen=True, tag="per_axis"):
    axis: int


class Blocked(Variant, frozen=True, tag="blocked"):
    axis: int
    block_size: Annotated[int, Meta(ge=1)]


class AffineScheme(Variant, frozen=True, tag="onnx_affine"):
    domain: Literal[""]
    opset: Nat
    quantize_schema_version: Nat
    dequantize_schema_version: Nat
    code_type: CodeType
    granularity: PerTensor | PerAxis | Blocked


class LocalTensor(Variant, frozen=True, tag="local"):
    """Private. `binding` is relative to the local source that an example gives the weight."""

    binding: Text
    type: TensorType


class FileTensor(Variant, frozen=True, tag="file"):
    """Public, in a runlocal.quantization-tensors document."""

    file: FileName
    tensor: Text
    type: TensorType


StoredTensor = LocalTensor | FileTensor


class ImplicitZero(Variant, frozen=True, tag="implicit_zero"):
    pass


class StoredZeroPoint(Variant, frozen=True, tag="stored"):
    tensor: StoredTensor


ZeroPoint = ImplicitZero | StoredZeroPoint


class SharedScheme(Record, frozen=True):
    scheme: AffineScheme | UnsetType = UNSET


class QuantizedWeight(Record, frozen=True):
    codes: StoredTensor
    scale: StoredTensor
    zero_point: ZeroPoint
    scheme: AffineScheme | UnsetType = UNSET
    """Unset after elaboration only in a request that breaks QUANTIZATION.SCHEME_REQUIRED."""


class StaticParameters(Variant, frozen=True, tag="static"):
    scale: StoredTensor
    zero_point: ZeroPoint


class DynamicParameters(Variant, frozen=True, tag="dynamic"):
    rule: Literal["onnx_dynamic_quantize_linear"]
    schema_version: Nat


class QuantizedValue(Record, frozen=True):
    scheme: AffineScheme
    parameters: StaticParameters | DynamicParameters


class QuantizationOverlay(Record, frozen=True):
    weights: Annotated[dict[Id, QuantizedWeight], Star(SharedScheme)] = {}
    values: dict[Text, QuantizedValue] = {}
    storage: Extension | None = None
