"""Words and categories that a model knows. Any others would all map to its one default."""

from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from assay.errors import AssayError
from assay.graph.nodes import MALFORMED, attribute, constant, operand
from assay.graph.routes import Use
from assay.outside_faults import raise_if_machine_fault
from assay.runtime.inputs.made_up import names
from assay.runtime.inputs.made_up.ports import Port
from assay.runtime.inputs.made_up.recipes import Choice, Recipe, Sentences, Whole

WORDS = ("the", "quick", "brown", "fox", "Jumps", "over", "a", "lazy", "dog", "and", "runs", "Home")

_ATTRIBUTES = {
    "CategoryMapper": ("cats_strings", "cats_int64s"),
    "DictVectorizer": ("string_vocabulary", "int64_vocabulary"),
    "LabelEncoder": ("keys_strings", "classes_strings", "keys_int64s", "keys_floats", "keys_tensor"),
    "OneHotEncoder": ("cats_strings", "cats_int64s"),
    "TfIdfVectorizer": ("pool_strings", "pool_int64s"),
}


def vocabulary(uses: Sequence[Use], *, text: bool) -> tuple[Any, ...]:
    """What all the readers know; failing that, what the first one knows."""
    known = [entries for use in uses if use.route.unchanged and (entries := _entries(use, text))]
    if not known:
        return ()
    shared = set(known[0]).intersection(*known[1:])
    return tuple(dict.fromkeys(entry for entry in known[0] if entry in shared or not shared))


def _entries(use: Use, text: bool) -> list[Any]:
    for name in _ATTRIBUTES.get(use.operator, ()):
        try:
            found = attribute(use.node, name, ())
            entries = found.numpy().ravel().tolist() if isinstance(found, ir.LazyTensor) else list(found)
        except (AssayError, OSError, *MALFORMED) as error:
            raise_if_machine_fault(error)
            continue
        if entries := _of_kind(entries, text):
            return entries
    return []


def _of_kind(entries: list[Any], text: bool) -> list[Any]:
    decoded = (entry.decode(errors="replace") if isinstance(entry, bytes) else entry for entry in entries)
    if text:
        return [entry for entry in decoded if isinstance(entry, str)]
    return [entry for entry in decoded if isinstance(entry, int | float) and abs(entry) < 2**63]


def category_recipe(uses: Sequence[Use]) -> Recipe | None:
    known = vocabulary(uses, text=False)
    return Choice(known, quoted=True) if known else None


def text_recipe(port: Port, uses: Sequence[Use]) -> Recipe:
    known = vocabulary(uses, text=True)
    if separator := _separator(uses):
        return Sentences(known or WORDS, separator, quoted=bool(known))
    if known:
        return Choice(known, quoted=True)
    if any(use.operator == "Cast" and attribute(use.node, "to") != ir.DataType.STRING for use in uses):
        return Whole(0, 9)
    if compared := _compared(uses):
        return Choice((*compared, WORDS[0]), quoted=True)
    tokenized = any("Tokenizer" in use.operator for use in uses)
    return Sentences(WORDS) if tokenized or port.name in names.TEXT else Choice(WORDS)


def _separator(uses: Sequence[Use]) -> str | None:
    for use in uses:
        if use.operator in ("StringSplit", "ms.Tokenizer"):
            return str(attribute(use.node, "delimiter") or " ")
    return None


def _compared(uses: Sequence[Use]) -> list[str]:
    others = (constant(operand(use.node, 1 - use.index)) for use in uses if use.operator == "Equal")
    return [text for other in others if other is not None for text in _of_kind(other.ravel().tolist(), True)]
