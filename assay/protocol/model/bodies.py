"""The ways to define a function: a graph, steps, a black box, or nothing yet."""
# ruff: noqa: RUF012  (msgspec copies an empty default for each record)

from typing import Annotated, Literal

from msgspec import Meta, field

from assay.protocol.model.base import Mark, Record, Star, Variant, form
from assay.protocol.model.extensions import Extension, UnknownRef
from assay.protocol.model.scalars import (
    ID,
    ConstantName,
    FileName,
    FunctionName,
    Id,
    KnowledgeName,
    Text,
    WeightSlotName,
)

Unknowns = Annotated[list[KnowledgeName], Meta(min_length=1), Mark.SET]
AliasRelation = Literal["disjoint", "may_overlap"]


class WeightLocation(Record, frozen=True):
    graph_input: Text


class ExternalData(Record, frozen=True):
    location: str
    file: FileName


class GraphBody(Variant, frozen=True, tag="graph"):
    """The three maps list only the ports that the graph calls by another name."""

    graph: FileName
    source: FileName | None = None
    inputs: dict[Id, str] = {}
    outputs: dict[Id, str] = {}
    weights: dict[Id, WeightLocation] = {}
    external_data: list[ExternalData] = []

    def graph_input(self, port: str) -> str:
        return self.inputs.get(port, port)

    def graph_output(self, port: str) -> str:
        return self.outputs.get(port, port)

    def graph_weight(self, port: str) -> str:
        return self.weights[port].graph_input if port in self.weights else port


class InputRef(Record, frozen=True):
    input: Id


class StepOutputRef(Record, frozen=True):
    step: Id
    output: Id


class ConstantRef(Record, frozen=True):
    constant: ConstantName


ValueRef = InputRef | StepOutputRef | ConstantRef


class ParentWeight(Record, frozen=True):
    port: Id


class WeightLift(Record, frozen=True):
    lift: Annotated[str, form(f"(?:{ID})?", "a name to put before each port's, or empty text")]


class Step(Record, frozen=True):
    call: FunctionName
    inputs: dict[Id, ValueRef]
    weights: Annotated[dict[Id, WeightSlotName | ParentWeight], Star(WeightLift)] = {}
    after: Annotated[list[Id], Mark.SET] = []


class StepsBody(Variant, frozen=True, tag="steps"):
    steps: dict[Id, Step]
    outputs: dict[Id, ValueRef]


class AliasPair(Record, frozen=True):
    first: Id
    second: Id
    relation: AliasRelation


class Aliasing(Record, frozen=True):
    default: AliasRelation
    pairs: list[AliasPair] = []


class Effects(Record, frozen=True):
    side_effects: Literal["declared"] | UnknownRef = "declared"
    aliasing: Aliasing | UnknownRef = field(default_factory=lambda: Aliasing("disjoint"))


class BlackBox(Variant, frozen=True, tag="black_box"):
    binding: Id
    version: Id
    effects: Effects = field(default_factory=Effects)


class MissingBody(Variant, frozen=True, tag="missing"):
    unknowns: Unknowns


Body = GraphBody | StepsBody | BlackBox | MissingBody | Extension
