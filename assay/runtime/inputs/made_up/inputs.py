"""From a model to a value for each of its inputs. docs/reference/made-up-inputs.md describes the choices."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType

import onnx_ir as ir

from assay.errors import MissingValueError
from assay.formats.onnx_file import OnnxModel
from assay.formats.values import Value
from assay.graph.loading import load_graph
from assay.graph.nodes import constant_numbers, operand
from assay.protocol.seeds import derive_seed
from assay.runtime.inputs.made_up.choosing import choose_recipe
from assay.runtime.inputs.made_up.indices import SEQUENCE_LENGTH
from assay.runtime.inputs.made_up.overrides import bound_dimensions, with_extents
from assay.runtime.inputs.made_up.ports import Container, read_port
from assay.runtime.inputs.made_up.recipes import GROUP_SEED, Recipe, Shape, quotes_model
from assay.runtime.inputs.made_up.sizing import Sizing, size_inputs
from assay.runtime.inputs.made_up.uses import Subject, study
from assay.runtime.inputs.made_up.vocabularies import WORDS, vocabulary
from assay.settings import InputSettings

MAX_BYTES = 1024**3
"""The most that a model's made-up inputs may take together."""

_STRING_BYTES, _TENSOR_BYTES = 128, 4096
"""What a string and a member of a sequence or a map count for, beyond their elements."""


@dataclass(frozen=True)
class MadeUpInputs:
    values: dict[str, Value]
    quotes_model: bool
    """They show the model's words, categories or thresholds, and so are as private as its weights."""


def make_up_inputs(
    model: OnnxModel,
    *,
    dimensions: Mapping[str, int] = MappingProxyType({}),
    inputs: Mapping[str, InputSettings] = MappingProxyType({}),
) -> MadeUpInputs:
    """A value for each required input, found without running the model.

    `dimensions` binds named dimensions, and `inputs` sets shapes and ranges. Raises UsageError when these do
    not fit the model, and MissingValueError when a value cannot be made or would be too large.
    """
    plans = plan_inputs(size_inputs(*study_inputs(model, dimensions, inputs)))
    values = {name: plan.value() for name, plan in plans.items()}
    return MadeUpInputs(values, any(plan.quoted for plan in plans.values()))


def study_inputs(
    model: OnnxModel, dimensions: Mapping[str, int], inputs: Mapping[str, InputSettings]
) -> tuple[ir.Graph, list[Subject], dict[str, int]]:
    """The graph, what it does with each input, and the extents that the settings decide."""
    declared = [read_port(info) for info in {info.name: info for info in model.required_inputs}.values()]
    bound = bound_dimensions(declared, dimensions, inputs)
    graph = load_graph(model.proto, model.array)
    ports = [with_extents(port, bound, inputs.get(port.name)) for port in declared]
    return graph, study(graph, ports, inputs), bound


def plan_inputs(sizing: Sizing) -> dict[str, "InputPlan"]:
    plans = {subject.port.name: _plan(subject, sizing) for subject in sizing.subjects}
    _refuse_oversized(list(plans.values()))
    return plans


@dataclass(frozen=True)
class InputPlan:
    subject: Subject
    shape: Shape
    recipe: Recipe
    members: Sequence[Sequence[str | int]]
    """For each container, its keys or positions."""
    quoted: bool

    @property
    def size(self) -> int:
        dtype = self.subject.port.dtype
        # An empty axis counts as 1: numpy also refuses an empty array whose other axes are too long.
        elements = math.prod(max(extent, 1) for extent in self.shape)
        tensor = elements * (_STRING_BYTES if dtype.kind == "O" else dtype.itemsize)
        return math.prod(map(len, self.members)) * (tensor + _TENSOR_BYTES) if self.members else tensor

    def value(self) -> Value:
        return self.make(derive_seed(GROUP_SEED, self.subject.port.name))

    def make(self, seed: int, depth: int = 0) -> Value:
        if depth == len(self.members):
            return self.recipe.make(self.shape, self.subject.port.dtype, seed)
        made = {key: self.make(derive_seed(seed, str(key)), depth + 1) for key in self.members[depth]}
        return list(made.values()) if self.subject.port.containers[depth] == "sequence" else made


def _plan(subject: Subject, sizing: Sizing) -> InputPlan:
    containers = subject.port.containers
    shape = tuple(sizing.number(dim) or 0 for dim in sizing.inputs[subject.port])
    by_key = any(container != "sequence" for container in containers)
    keys = vocabulary(subject.uses, text="text map" in containers) if by_key else ()
    recipe = choose_recipe(subject, sizing, shape)
    members = [_members(container, subject, keys) for container in containers]
    return InputPlan(subject, shape, recipe, members, bool(keys) or quotes_model(recipe))


def _members(container: Container, subject: Subject, keys: Sequence[str | int]) -> Sequence[str | int]:
    if container != "sequence":
        kind = str if container == "text map" else int
        usual = WORDS[:SEQUENCE_LENGTH] if kind is str else range(SEQUENCE_LENGTH)
        return [key for key in keys if isinstance(key, kind)] or usual
    reads = (constant_numbers(operand(use.node, 1)) for use in subject.uses if use.slot == ("SequenceAt", 0))
    needed = [max(position + 1, -position) for positions in reads for position in positions or ()]
    return range(int(min(max([SEQUENCE_LENGTH, *needed]), MAX_BYTES)))


def _refuse_oversized(plans: Sequence[InputPlan]) -> None:
    if (total := sum(plan.size for plan in plans)) > MAX_BYTES:
        largest = max(plans, key=lambda plan: plan.size)
        raise MissingValueError(
            f"Made-up inputs would take {total:,} bytes, and the limit is 1 GiB; the largest is "
            f"{largest.subject.port.name!r}, of shape {list(largest.shape)}. "
            "Put samples beside the model, or set smaller shapes for its inputs."
        )
