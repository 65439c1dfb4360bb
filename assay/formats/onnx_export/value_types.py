"""Read the protocol's types as ONNX's."""

import re
from collections.abc import Mapping

import onnx
from msgspec import UNSET

from assay.errors import ConversionError
from assay.formats.onnx_import.source_form import TypeText
from assay.formats.onnx_import.value_types import ELEMENTS
from assay.protocol.model.graph import PartialType

DATA_TYPES = {name: number for number, name in ELEMENTS.items()}

_MAX_DEPTH = 30
_TENSOR = re.compile(r"(\w+)(?:\[([\w?,]*)\])?")
_WRAPPER = re.compile(r"(seq|optional|map|tensor|sparse_tensor|opaque)\((.*)\)(\[[\w?,]*\])?")


class TypeReader:
    def __init__(self, dimensions: Mapping[str, str | int]) -> None:
        """`dimensions` gives the name or the number that ONNX has for a symbol, where that differs."""
        self._dimensions = dimensions
        self._known: dict[str, onnx.TypeProto] = {}

    def read(self, declared: TypeText | PartialType) -> onnx.TypeProto:
        """The result is shared: copy it before changing it."""
        text = _as_text(declared)
        if text not in self._known:
            proto = onnx.TypeProto()
            try:
                self._fill(proto, "".join(text.split()), _MAX_DEPTH)
            except (KeyError, ValueError):
                raise ConversionError(
                    f"{text[:80]!r} is no ONNX type. Write one such as seq(tensor(float))."
                ) from None
            self._known[text] = proto
        return self._known[text]

    def _fill(self, proto: onnx.TypeProto, text: str, depth: int) -> None:
        if text == "?":
            return
        if depth == 0:
            raise ValueError
        if (wrapper := _WRAPPER.fullmatch(text)) is None:
            self._fill_tensor(proto.tensor_type, text)
            return
        kind, inner, shape = wrapper.groups("")
        if kind.endswith("tensor"):
            self._fill_tensor(getattr(proto, f"{kind}_type"), inner + shape)
        elif shape:
            raise ValueError
        elif kind == "opaque":
            proto.opaque_type.domain, _, proto.opaque_type.name = inner.rpartition(",")
        elif kind == "map":
            key, member = inner.split(",", 1)
            proto.map_type.key_type = DATA_TYPES[key]
            self._fill(proto.map_type.value_type, member, depth - 1)
        else:
            container = proto.sequence_type if kind == "seq" else proto.optional_type
            container.SetInParent()
            self._fill(container.elem_type, inner, depth - 1)

    def _fill_tensor(self, tensor: onnx.TypeProto.Tensor | onnx.TypeProto.SparseTensor, text: str) -> None:
        if (match := _TENSOR.fullmatch(text)) is None:
            raise ValueError
        element, extents = match.groups()
        tensor.elem_type = DATA_TYPES[element]
        if extents is None:
            return
        tensor.shape.SetInParent()
        for extent in extents.split(",") if extents else ():
            dim = tensor.shape.dim.add()
            original = int(extent) if extent.isdigit() else self._dimensions.get(extent, extent)
            if isinstance(original, int):
                dim.dim_value = original
            elif extent != "?":
                dim.dim_param = original


def _as_text(declared: TypeText | PartialType) -> str:
    if isinstance(declared, PartialType):
        return str(declared.proto if declared.elem is UNSET else declared.elem)
    return declared if isinstance(declared, str) else "".join(declared.values())
