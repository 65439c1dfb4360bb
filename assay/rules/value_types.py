"""The declared types of graph values, compared with each other and with the ONNX catalog's."""

import re
from functools import lru_cache
from typing import get_args

from assay.protocol.findings import quote
from assay.protocol.model.graph import PartialType, ValueType
from assay.protocol.model.scalars import ElementType
from assay.protocol.tensor_types import parse_type

_SHAPE_OR_SPACE = re.compile(r'\[(?:"[^"]*+"|[^\[\]"])*+\]|\s+')
_TENSOR = re.compile(r"\btensor\((\w+)\)")
_WORDS = frozenset((*get_args(ElementType), "seq", "map", "optional", "sparse_tensor"))


def spell(stated: ValueType) -> str:
    if isinstance(stated, PartialType):
        return f"{stated.elem} of any rank" if stated.elem else quote(str(stated.proto))
    return quote(stated)


@lru_cache(maxsize=4096)
def shapeless(stated: ValueType) -> str | None:
    """The type with no shapes, such as "float" or "seq(map(int64,float))". None where it is unknown.

    ONNX spells a tensor as `float[2]` in models and as `tensor(float)` in its catalog. Both become `float`.
    """
    text = str(stated.elem or stated.proto) if isinstance(stated, PartialType) else stated
    text = _TENSOR.sub(r"\1", _SHAPE_OR_SPACE.sub("", text))
    return text if _WORDS.issuperset(re.split(r"[(),]+", text.rstrip(")"))) else None


def contradict(first: ValueType, second: ValueType) -> bool:
    """Whether the two say different things. What one leaves unknown contradicts nothing."""
    kinds = [shapeless(first), shapeless(second)]
    if None in kinds:
        return False
    # A sparse initializer acts as its dense tensor.
    if len({re.sub(r"\Asparse_tensor\((\w+)\)\Z", r"\1", str(kind)) for kind in kinds}) > 1:
        return True
    if isinstance(first, PartialType) or isinstance(second, PartialType):
        return False
    one, other = parse_type(first).shape, parse_type(second).shape
    return len(one) != len(other) or any(
        a != b and "?" not in (a, b) for a, b in zip(one, other, strict=True)
    )
