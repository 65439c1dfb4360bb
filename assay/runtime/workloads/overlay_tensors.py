"""Find the codes, scales and zero points of quantization overlays."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import onnx

from assay.errors import MissingValueError
from assay.formats.onnx_export.constants import fill_tensor
from assay.formats.tensor_protos import array_from_proto
from assay.formats.values import Array
from assay.protocol.model.graph import Tensor
from assay.protocol.model.quantization import (
    AffineScheme,
    FileTensor,
    QuantizedWeight,
    StaticParameters,
    StoredTensor,
    StoredZeroPoint,
)
from assay.protocol.overlays import read_tensor_document
from assay.protocol.tensor_types import ELEMENT_BITS, INTEGER_RANGES, parse_type
from assay.protocol.workload import Workload
from assay.runtime.workloads.affine import Affine
from assay.runtime.workloads.boundary import require_layout, require_type
from assay.runtime.workloads.sources import Sources, dtype_of


@dataclass(frozen=True)
class Prefix:
    """The local source under which an example keeps an overlay's private tensors."""

    binding: str
    digest: str | None


class OverlayTensors:
    def __init__(self, workload: Workload, sources: Sources) -> None:
        self._private = sources.private
        self._document = cache(lambda file: read_tensor_document(workload.documents[file], file))

    def weight(self, entry: QuantizedWeight, stated: str, prefix: Prefix | None, subject: str) -> Array:
        """The effective value of a weight of the type `stated`."""
        assert isinstance(entry.scheme, AffineScheme)  # QUANTIZATION.SCHEME_REQUIRED
        codes = self._read(entry.codes, prefix, f"the codes of {subject}")
        element = parse_type(stated).element
        require_layout(element, codes.shape, stated, subject)
        return self.affine(entry.scheme, entry, prefix, subject).dequantize(codes, dtype_of(element))

    def affine(
        self,
        scheme: AffineScheme,
        parameters: QuantizedWeight | StaticParameters,
        prefix: Prefix | None,
        subject: str,
    ) -> Affine:
        scale = self._read(parameters.scale, prefix, f"the scale of {subject}")
        zero_point: Array = np.zeros(scale.shape, np.float32)
        if isinstance(parameters.zero_point, StoredZeroPoint):
            role = f"the zero point of {subject}"
            zero_point = self._read(parameters.zero_point.tensor, prefix, role)
            require_type(zero_point, f"{scheme.code_type}[{','.join(map(str, scale.shape))}]", role)
        return Affine(scheme, scale, zero_point, subject)

    def _read(self, stored: StoredTensor, prefix: Prefix | None, subject: str) -> Array:
        if isinstance(stored, FileTensor):
            public, proto = self._document(stored.file).tensors[stored.tensor], onnx.TensorProto()
            fill_tensor(proto, Tensor(stored.tensor, public.type, 0, None, public.values))
            return array_from_proto(proto)
        if prefix is None:
            raise MissingValueError(
                f"No local source holds {subject}. Give the example's weights one that has {stored.binding}."
            )
        found = self._private.find(f"{prefix.binding}.{stored.binding}", prefix.digest)
        array = _narrowed(array_from_proto(found.tensor()), parse_type(stored.type).element)
        require_type(array, stored.type, subject)
        return array


def _narrowed(array: Array, element: str) -> Array:
    """Neither npz nor safetensors has integers of under 8 bits, so they may come one to a byte."""
    codes = INTEGER_RANGES.get(element)
    if codes is None or ELEMENT_BITS[element] >= 8 or array.dtype not in (np.int8, np.uint8):
        return array
    in_range = int(array.min(initial=0)) in codes and int(array.max(initial=0)) in codes
    return array.astype(dtype_of(element)) if in_range else array
