"""runlocal.quantization-tensors/1.0: the public codes, scales and zero points of overlays."""

from typing import Literal

from assay.protocol.model.base import Record
from assay.protocol.model.graph import Element
from assay.protocol.model.scalars import TensorType, Text


class PublicTensor(Record, frozen=True):
    """`values` are logical numbers in row-major order, never packed bits."""

    plain = True

    type: TensorType
    values: list[Element]


class TensorDocument(Record, frozen=True):
    kind: Literal["runlocal.quantization-tensors"]
    protocol_version: Literal["1.0"]
    tensors: dict[Text, PublicTensor]
