"""Tell an operator's settings from attributes that may hold what a model has learned.

An attribute cannot become a weight port, so one of the second kind makes the whole graph private.
"""

import re
from typing import Any

from assay.formats.onnx_import.operators import Operator
from assay.formats.onnx_import.structural import MAX_ELEMENTS

_LEARNED_IN_STANDARD = {
    "TfIdfVectorizer": {"pool_strings", "pool_int64s", "ngram_indexes", "weights"},
    "StringNormalizer": {"stopwords"},
}
_SETTINGS_IN_ML = {"cast_to", "map_form", "max_map", "inputdimensions", "norm"}
_TENSOR_KINDS = ("tensor", "tensors", "sparse_tensor", "sparse_tensors")
_QUANTIZATION = re.compile(r"(?i)zero|zp|offset|bias|scale|shift|mult|weight|thresh")
_WORD = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,31}|")
_RUNTIME_FLOATS = {"alpha", "beta", "ratio", "scale", "softcap", "mask_filter_value"}


def may_be_private(operator: Operator, name: str, attribute: dict[str, Any]) -> bool:
    """Judge an attribute as the graph document spells it."""
    kind = attribute.get("type") or attribute["kind"]
    if kind in ("graph", "graphs", "type", "types"):
        return False
    if operator.semantics != "onnx":
        return _foreign_may_be_private(operator, name, kind, attribute.get("value"))
    if operator.domain == "ai.onnx.ml":
        return name not in _SETTINGS_IN_ML
    if operator.op_type == "ConstantOfShape" and attribute["kind"] == "tensor":
        return not is_plain_fill(attribute["value"]["values"])
    return kind in _TENSOR_KINDS or name in _LEARNED_IN_STANDARD.get(operator.op_type, ())


def is_plain_fill(elements: list[Any] | None) -> bool:
    return elements in ([0], [1], [-1])


def passed_on_may_be_private(attribute: dict[str, Any]) -> bool:
    """Judge what a function is given by bulk alone: the node that refers to it is judged as well."""
    kind = attribute["kind"]
    if kind == "ints":
        return len(attribute["value"]) > MAX_ELEMENTS
    if kind == "string":
        return not _WORD.fullmatch(attribute["value"])
    return kind in (*_TENSOR_KINDS, "floats", "strings")


def _foreign_may_be_private(operator: Operator, name: str, kind: str, value: Any) -> bool:
    if value is not None and passed_on_may_be_private({"kind": kind, "value": value}):
        return True
    if operator.semantics == "local_function":
        return False
    # ONNX Runtime's own operators take what is learned as inputs. Nothing is known of a vendor's.
    from_runtime = operator.domain in ("", "com.microsoft", "com.microsoft.nchwc")
    if kind == "float":
        return name not in ("epsilon", "eps") and not (from_runtime and name in _RUNTIME_FLOATS)
    return not from_runtime and _QUANTIZATION.search(name) is not None
