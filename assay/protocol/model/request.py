"""runlocal.workload/5.1: the request, and what it says of its own origin."""
# ruff: noqa: RUF012  (msgspec copies an empty default for each record)

from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, UnsetType

from assay.protocol.model.base import Record, Star, Variant, form
from assay.protocol.model.bodies import Unknowns
from assay.protocol.model.examples import Example
from assay.protocol.model.extensions import ExtensionDefinition
from assay.protocol.model.files import File
from assay.protocol.model.functions import Entrypoint, Function
from assay.protocol.model.knowledge import KnowledgeEntry
from assay.protocol.model.operators import Operator, TorchEnvironment
from assay.protocol.model.scalars import Digest, Id, Pointer, Text, Title
from assay.protocol.model.targets import Target
from assay.protocol.model.values import Constant, StateSlot, TiedPair, WeightSlot, WeightTerms

Label = Annotated[str, Meta(min_length=1, max_length=128)]
SourceVersion = Annotated[
    str, form(r"[A-Za-z0-9][A-Za-z0-9_.+\-]{0,127}", 'a commit, tag or release, such as "v1.4.2"')
]


class Configuration(Record, frozen=True):
    family: Label
    variant: Label
    values: dict[str, Any]


class CompleteCoverage(Variant, frozen=True, tag="complete"):
    pass


class IncompleteCoverage(Variant, frozen=True, tag="incomplete"):
    unknowns: Unknowns


class Source(Record, frozen=True):
    """The program that the model comes from."""

    name: Id
    version: SourceVersion
    coverage: CompleteCoverage | IncompleteCoverage
    configuration: Configuration | None = None


class Link(Record, frozen=True):
    url: Text
    kind: Literal["configuration", "model_card", "implementation", "paper", "documentation", "other"]
    title: Title
    scope: Pointer | None = None
    note: str | UnsetType = UNSET


class Baseline(Record, frozen=True):
    contract: Digest
    revision: Digest | None
    title: Title


class Request(Record, frozen=True):
    kind: Literal["runlocal.workload"]
    protocol_version: Literal["5.1"]
    name: Id
    version: Id
    previous: Digest | None
    source: Source
    files: dict[Id, File]
    functions: Annotated[dict[Id, Function], Meta(min_length=1)]
    entrypoints: Annotated[dict[Id, Entrypoint], Meta(min_length=1)]
    examples: dict[Id, Example]
    operators: dict[Id, Operator] = {}
    environments: dict[Id, TorchEnvironment] = {}
    weights: Annotated[dict[Id, WeightSlot], Star(WeightTerms)] = {}
    tied_weights: list[TiedPair] = []
    state: dict[Id, StateSlot] = {}
    constants: dict[Id, Constant] = {}
    optimize: dict[Id, Target] = {}
    knowledge: dict[Id, KnowledgeEntry] = {}
    extensions: dict[Id, ExtensionDefinition] = {}
    links: dict[Id, Link] = {}
    baseline: Baseline | None = None
    note: str | UnsetType = UNSET
