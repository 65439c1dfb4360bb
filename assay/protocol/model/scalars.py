"""The names, numbers and forms of text that both documents use."""

from typing import Annotated, Literal, get_args

from msgspec import Meta

from assay.protocol.limits import MAX_SAFE_INTEGER
from assay.protocol.model.base import KeyOf, form

ElementType = Literal[
    "bool", "string",
    "int2", "int4", "int8", "int16", "int32", "int64",
    "uint2", "uint4", "uint8", "uint16", "uint32", "uint64",
    "float", "double", "float16", "bfloat16",
    "float8e4m3fn", "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz", "float8e8m0", "float4e2m1",
    "complex64", "complex128",
]  # fmt: skip

ID = r"[A-Za-z][A-Za-z0-9_.\-]{0,127}"
IDENTIFIER = r"[A-Za-z_][A-Za-z0-9_]*+"
NUMERAL = r"(?:0|[1-9][0-9]*+)"
WEIGHT_NAME = rf"(?:(?:/functions/{ID})?/weights/)?{ID}"
_EXTENT = rf"(?:{NUMERAL}|{IDENTIFIER}|\?)"
_IDENTIFIER_WORDS = "letters, digits and underscores, with no digit first"

Nat = Annotated[int, Meta(ge=0, le=MAX_SAFE_INTEGER)]
SafeInteger = Annotated[int, Meta(ge=-MAX_SAFE_INTEGER, le=MAX_SAFE_INTEGER)]
Fraction = Annotated[float, Meta(ge=0, le=1)]

Text = Annotated[str, Meta(min_length=1)]
Title = Annotated[str, Meta(min_length=1, max_length=200)]
Id = Annotated[str, form(ID, 'a name of at most 128 letters, digits, "_", "." and "-", with a letter first')]
Digest = Annotated[str, form("sha256:[0-9a-f]{64}", 'a digest: "sha256:" and 64 lowercase hex digits')]
PythonName = Annotated[str, form(IDENTIFIER, f"a Python name: {_IDENTIFIER_WORDS}")]
DimensionName = Annotated[str, form(IDENTIFIER, f"a dimension name: {_IDENTIFIER_WORDS}", 128)]
Pointer = Annotated[str, form("(?:/(?:[^~]|~[01])*+)?", 'a JSON Pointer, such as "/functions/main"')]
WeightName = Annotated[str, form(WEIGHT_NAME, 'PORT, "/weights/SLOT" or "/functions/FUNCTION/weights/PORT"')]
Expression = Annotated[
    str,
    form(
        r"[A-Za-z0-9_ .,\[\]()+*<>=!\-]+",
        "an expression of names, whole numbers, brackets, comparisons and + - *",
    ),
]
TensorType = Annotated[
    str,
    form(
        rf"(?:{'|'.join(sorted(get_args(ElementType), key=len))})\[(?:{_EXTENT}(?:,{_EXTENT})*+)?\]",
        'a tensor type with no spaces, such as "float[N,3]" or "int64[]" (float32 is "float")',
    ),
]

ConstantName = Annotated[Id, KeyOf("constants")]
EntrypointName = Annotated[Id, KeyOf("entrypoints")]
EnvironmentName = Annotated[Id, KeyOf("environments")]
ExtensionName = Annotated[Id, KeyOf("extensions")]
FileName = Annotated[Id, KeyOf("files")]
FunctionName = Annotated[Id, KeyOf("functions")]
KnowledgeName = Annotated[Id, KeyOf("knowledge")]
StateSlotName = Annotated[Id, KeyOf("state")]
WeightSlotName = Annotated[Id, KeyOf("weights")]
