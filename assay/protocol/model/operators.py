"""The operators that graph nodes apply, and the environments that pin the Torch ones."""

from typing import Annotated, Any, Literal

from msgspec import UNSET, UnsetType

from assay.protocol.model.base import Mark, Variant, form
from assay.protocol.model.extensions import Extension, UnknownRef
from assay.protocol.model.scalars import IDENTIFIER, NUMERAL, EnvironmentName, Nat, PythonName, Text

_RELEASE = rf"(?:[1-9][0-9]*!)?{NUMERAL}(?:\.{NUMERAL})*"
_STAGE = rf"(?:(?:a|b|rc){NUMERAL})?(?:\.post{NUMERAL})?(?:\.dev{NUMERAL})?"
_LOCAL_LABEL = r"(?:\+[a-z0-9]+(?:\.[a-z0-9]+)*)?"
_STATE_PART = r"[^.\x00-\x1f\x7f]++"

ExactVersion = Annotated[
    str, form(_RELEASE + _STAGE + _LOCAL_LABEL, 'one exact version, such as "2.8.0" or "2.8.0+cpu"', 128)
]
PackageName = Annotated[
    str, form(r"(?![._\-])[A-Za-z0-9._\-]+(?<![._\-])", 'a Python package name, such as "torch"', 128)
]
StateName = Annotated[
    str, form(rf"{_STATE_PART}(?:\.{_STATE_PART})*", 'a dotted name, such as "layers.0.weight"', 512)
]


class TorchEnvironment(Variant, frozen=True, tag="torch"):
    python: ExactVersion
    packages: dict[PackageName, ExactVersion]


class TorchApi(Variant, frozen=True, tag="api"):
    callable: Annotated[str, form(rf"torch(?:\.{IDENTIFIER})+", 'a full name, such as "torch.matmul"')]


class TorchSource(Variant, frozen=True, tag="source"):
    callable: PythonName
    code: Text


class TorchModule(Variant, frozen=True, tag="module"):
    implementation: TorchApi | TorchSource
    constructor: dict[PythonName, Any]
    training: Literal[False]
    parameters: Annotated[list[StateName], Mark.UNIQUE]
    buffers: Annotated[list[StateName], Mark.UNIQUE]


class TorchOperator(Variant, frozen=True, tag="torch"):
    environment: EnvironmentName
    definition: TorchApi | TorchModule | TorchSource
    uses: Nat
    note: str | UnsetType = UNSET


class OnnxOperator(Variant, frozen=True, tag="onnx"):
    """`opset` is the version that the graphs import, not the one that brought the operator in."""

    domain: str
    op_type: str
    opset: Nat
    semantics: Literal["onnx", "local_function"] | Extension | UnknownRef
    uses: Nat
    overload: str = ""
    note: str | UnsetType = UNSET


Operator = OnnxOperator | TorchOperator
