"""What ONNX says about a computation and the graph document cannot. It travels in `source.configuration`.

This is stored data, and part of the contract digest: it holds no value, and nothing that retraining changes.
"""

from typing import Annotated, Any, Literal

import msgspec

from assay.errors import ConversionError

_FAMILY = "onnx"
_KEY = "assay.source_form.1"

Form = Literal[
    "initializer",
    "sparse_initializer",
    "value",
    "sparse_value",
    "value_float",
    "value_floats",
    "value_int",
    "value_ints",
    "value_string",
    "value_strings",
    "fill",
]
"""Where ONNX holds a weight: in a graph, in that attribute of Constant, or in ConstantOfShape."""

TypeText = str | dict[str, str]


class SourceForm(msgspec.Struct, omit_defaults=True):
    ir_version: Annotated[int, msgspec.Meta(ge=-(2**53), le=2**53)] | None = None
    dimensions: dict[str, str | Annotated[int, msgspec.Meta(ge=-(2**53), lt=0)]] = {}
    """The free text, or the negative number, that a symbol stands for."""
    inputs: list[str] = []
    """All of the main graph's inputs in order, when initializers are among them."""
    input_types: dict[str, TypeText] = {}
    """The declared type of an input whose initializer has another."""
    output_types: dict[str, TypeText] = {}
    """The declared type of an output that is an input or an initializer with another."""
    sparse: list[str] = []
    """The weights that were sparse initializers of the main graph."""
    lifted: dict[str, Form] = {}
    """The weights that came from anywhere else. An Identity node stands for each, or for a fill an Expand."""
    aliases: dict[str, str] = {}
    """The name of a subgraph's initializer that hid an outer value, which its stand-in may not do."""
    escaped_text: bool = False


def configuration_of(form: SourceForm) -> dict[str, Any]:
    return {"family": _FAMILY, "variant": "default", "values": {_KEY: msgspec.to_builtins(form)}}


def form_in(values: dict[str, Any]) -> SourceForm | None:
    """The record in a configuration's values, or None for a bundle that was not imported."""
    try:
        return msgspec.convert(values[_KEY], SourceForm) if _KEY in values else None
    except msgspec.ValidationError as error:
        raise ConversionError(
            f"{_KEY} in source.configuration is damaged: {error}. Import the model again."
        ) from None
