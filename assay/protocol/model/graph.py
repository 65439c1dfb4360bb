"""runlocal.graph/3.0: the nodes, values and constants of one function body."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, UnsetType, field

from assay.protocol.model.base import Record, Variant, form
from assay.protocol.model.scalars import ElementType, Nat, PythonName, SafeInteger, TensorType, Text


def _numerals_up_to(bound: int) -> str:
    """A pattern for the numerals from 1 to the bound."""
    digits = str(bound)
    options = [digits, f"[1-9][0-9]{{0,{len(digits) - 2}}}"]
    for index, digit in enumerate(map(int, digits)):
        if digit > (least := 0 if index else 1):
            options.append(f"{digits[:index]}[{least}-{digit - 1}][0-9]{{{len(digits) - index - 1}}}")
    return "|".join(options)


_INT64_DIGITS = form(f"0|-?(?:{_numerals_up_to(2**63 - 1)})|{-(2**63)}", "the decimal digits of an int64")

Int64 = SafeInteger | Annotated[str, _INT64_DIGITS]
Float = float | Literal["NaN", "Infinity", "-Infinity"]
AttributeKind = Literal[
    "int", "float", "string", "tensor", "sparse_tensor", "graph", "type",
    "ints", "floats", "strings", "tensors", "sparse_tensors", "graphs", "types",
]  # fmt: skip


class _Part(Record, frozen=True):
    plain = True


class _OneKey(_Part, frozen=True):
    """A choice made by which key is present. msgspec reads one record faster than a union of several."""

    min_keys = 1
    max_keys = 1

    def __post_init__(self) -> None:
        if sum(getattr(self, key) is not UNSET for key in self.__struct_fields__) != 1:
            raise ValueError("exactly one key is required")


class PartialType(_OneKey, frozen=True):
    """A tensor of unknown rank (`elem`), or another ONNX type as text (`proto`, "?" when unknown)."""

    elem: ElementType | UnsetType = UNSET
    proto: Text | UnsetType = UNSET


ValueType = TensorType | PartialType


class Value(_Part, frozen=True):
    name: Text
    type: ValueType


class Complex(_Part, frozen=True):
    real: Float
    imaginary: Float


Element = bool | int | float | str | Complex


class ExternalSlice(_Part, frozen=True):
    location: Text
    offset: Nat
    length: Nat
    encoding: Literal["little_endian"]


class Tensor(_Part, frozen=True):
    name: str
    type: TensorType
    bytes: Nat
    external: ExternalSlice | None
    values: list[Element] | None


class SparseTensor(_Part, frozen=True):
    values: Tensor
    indices: Tensor
    shape: list[Nat]


class RefAttribute(Variant, frozen=True, tag="ref"):
    """Takes its value from an attribute of the enclosing local function."""

    name: Text
    type: AttributeKind


class IntAttribute(Variant, frozen=True, tag="int"):
    value: Int64


class IntsAttribute(Variant, frozen=True, tag="ints"):
    value: list[Int64]


class FloatAttribute(Variant, frozen=True, tag="float"):
    value: Float


class FloatsAttribute(Variant, frozen=True, tag="floats"):
    value: list[Float]


class StringAttribute(Variant, frozen=True, tag="string"):
    value: str


class StringsAttribute(Variant, frozen=True, tag="strings"):
    value: list[str]


class TensorAttribute(Variant, frozen=True, tag="tensor"):
    value: Tensor


class TensorsAttribute(Variant, frozen=True, tag="tensors"):
    value: list[Tensor]


class SparseTensorAttribute(Variant, frozen=True, tag="sparse_tensor"):
    value: SparseTensor


class SparseTensorsAttribute(Variant, frozen=True, tag="sparse_tensors"):
    value: list[SparseTensor]


class GraphAttribute(Variant, frozen=True, tag="graph"):
    value: Graph


class GraphsAttribute(Variant, frozen=True, tag="graphs"):
    value: list[Graph]


class TypeAttribute(Variant, frozen=True, tag="type"):
    value: ValueType


class TypesAttribute(Variant, frozen=True, tag="types"):
    value: list[ValueType]


Attribute = (
    RefAttribute
    | IntAttribute
    | IntsAttribute
    | FloatAttribute
    | FloatsAttribute
    | StringAttribute
    | StringsAttribute
    | TensorAttribute
    | TensorsAttribute
    | SparseTensorAttribute
    | SparseTensorsAttribute
    | GraphAttribute
    | GraphsAttribute
    | TypeAttribute
    | TypesAttribute
)

TorchDtype = Annotated[str, form("[a-z][a-z0-9_]*", 'a dtype without "torch.", such as "bfloat16"', 64)]
ModuleStateName = Annotated[str, Meta(min_length=1, max_length=512)]


class TorchArgument(_OneKey, frozen=True):
    tensor: Text | UnsetType = UNSET
    tensors: list[Text] | UnsetType = UNSET
    value: Any = UNSET
    dtype: TorchDtype | UnsetType = UNSET
    size: int | PythonName | list[int | PythonName] | UnsetType = UNSET


class Node(_Part, frozen=True):
    """`operator` is a key of the request's operators. An empty value name is an absent optional one."""

    name: str
    operator: Text
    inputs: list[str]
    outputs: list[str]
    attributes: dict[Text, Attribute]
    arguments: dict[PythonName, TorchArgument] | UnsetType = UNSET
    module_state: dict[ModuleStateName, Text] | UnsetType = UNSET


class Graph(_Part, frozen=True):
    name: str
    inputs: list[Value]
    outputs: list[Value]
    initializers: list[Tensor]
    values: list[Value]
    nodes: list[Node]
    sparse_initializers: list[SparseTensor] = field(default_factory=list)


class Opset(_Part, frozen=True):
    domain: str
    version: Nat


class LocalFunction(_Part, frozen=True):
    """`attributes` are required of every call, and `attribute_defaults` are optional."""

    name: Text
    domain: str
    overload: str
    inputs: list[Text]
    outputs: list[Text]
    attributes: list[Text]
    opsets: list[Opset]
    nodes: list[Node]
    attribute_defaults: dict[Text, Attribute] = field(default_factory=dict)


class OnnxSystem(Variant, frozen=True, tag="onnx"):
    opsets: list[Opset]


class TorchSystem(Variant, frozen=True, tag="torch"):
    environment: Text


class Producer(_Part, frozen=True):
    name: str
    version: str


class GraphDocument(_Part, frozen=True):
    kind: Literal["runlocal.graph"]
    protocol_version: Literal["3.0"]
    operator_system: OnnxSystem | TorchSystem
    producer: Producer
    graph: Graph
    functions: list[LocalFunction]
