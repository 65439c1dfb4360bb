"""Spell ONNX types as the protocol does."""

import re
from collections.abc import Iterable

import onnx

from assay.errors import ConversionError
from assay.formats.onnx_import.escaped_text import text
from assay.formats.onnx_import.names import text_hash
from assay.formats.onnx_import.source_form import TypeText
from assay.protocol.tensor_types import ELEMENT_BITS

ELEMENTS = {onnx.TensorProto.DataType.Value(name.upper()): name for name in (*ELEMENT_BITS, "string")}

_SYMBOL = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,127}")


def element_text(data_type: int) -> str:
    if data_type not in ELEMENTS:
        known = data_type in onnx.TensorProto.DataType.values()
        name = onnx.TensorProto.DataType.Name(data_type).lower() if known else f"number {data_type}"
        raise ConversionError(f"The model uses the element type {name}, which the protocol does not have.")
    return ELEMENTS[data_type]


def fixed_type(data_type: int, shape: Iterable[int]) -> str:
    return f"{element_text(data_type)}[{','.join(map(str, shape))}]"


class TypeWriter:
    """Spells the types of one model, and keeps its dimension names apart."""

    def __init__(self) -> None:
        self.renamed: dict[str, str | int] = {}
        self._symbols: dict[str, str] = {}
        self._taken: set[str] = set()
        self._spelled: dict[bytes, TypeText] = {}

    def inner(self, declared: onnx.TypeProto) -> TypeText:
        """A type inside the model, where a negative extent is just an unknown one."""
        encoded = declared.SerializeToString()
        if encoded not in self._spelled:
            self._spelled[encoded] = self._type(declared, boundary=False)
        return self._spelled[encoded]

    def boundary(self, declared: onnx.TypeProto) -> TypeText:
        return self._type(declared, boundary=True)

    def _type(self, declared: onnx.TypeProto, *, boundary: bool) -> TypeText:
        tensor = declared.tensor_type
        if not tensor.elem_type:
            return {"proto": self._nested(declared, boundary)}
        if not tensor.HasField("shape"):
            return {"elem": element_text(tensor.elem_type)}
        return self._nested(declared, boundary)

    def _nested(self, declared: onnx.TypeProto, boundary: bool) -> str:
        match declared.WhichOneof("value"):
            case "tensor_type" if declared.tensor_type.elem_type:
                spelled = self._tensor(declared.tensor_type, boundary)
                return spelled if spelled.endswith("]") else f"tensor({spelled})"
            case "sparse_tensor_type" if declared.sparse_tensor_type.elem_type:
                return f"sparse_tensor({self._tensor(declared.sparse_tensor_type, boundary)})"
            case "sequence_type":
                return f"seq({self._nested(declared.sequence_type.elem_type, boundary)})"
            case "optional_type":
                return f"optional({self._nested(declared.optional_type.elem_type, boundary)})"
            case "map_type":
                key = element_text(declared.map_type.key_type)
                return f"map({key},{self._nested(declared.map_type.value_type, boundary)})"
            case "opaque_type":
                return _opaque(text(declared.opaque_type.domain), text(declared.opaque_type.name))
            case _:
                return "?"

    def _tensor(self, tensor: onnx.TypeProto.Tensor | onnx.TypeProto.SparseTensor, boundary: bool) -> str:
        element = element_text(tensor.elem_type)
        if not tensor.HasField("shape"):
            return element
        return f"{element}[{','.join([self._extent(dim, boundary) for dim in tensor.shape.dim])}]"

    def _extent(self, dim: onnx.TensorShapeProto.Dimension, boundary: bool) -> str:
        if name := dim.dim_param:
            return self._symbols.get(name) or self._new_symbol(text(name))
        extent = dim.dim_value
        if extent > 0 or (extent == 0 and dim.HasField("dim_value")):
            return str(extent)
        if boundary and -(2**53) < extent < 0:
            # Two extents of -1 need not be equal, so each gets a symbol of its own.
            return self._rename(f"negative_{len(self.renamed)}", extent)
        return "?"

    def _new_symbol(self, name: str) -> str:
        if _SYMBOL.fullmatch(name) and name not in self._taken:
            self._taken.add(symbol := name)
        else:
            # The hash leaves "batch_size" free for a dimension of that very name, which may come later.
            words = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")[:64]
            stem = words if words[:1].isalpha() else f"dim_{words}".rstrip("_")
            symbol = self._rename(f"{stem}_{text_hash(name)[:6]}", name)
        self._symbols[name] = symbol
        return symbol

    def _rename(self, symbol: str, original: str | int) -> str:
        while symbol in self._taken:
            symbol += "_"
        self._taken.add(symbol)
        self.renamed[symbol] = original
        return symbol


def _opaque(domain: str, name: str) -> str:
    if re.search(r"[(),\s]", domain + name):
        raise ConversionError(f"The opaque type {name!r} of {domain!r} has no spelling in ONNX's text form.")
    return f"opaque({domain},{name})"
