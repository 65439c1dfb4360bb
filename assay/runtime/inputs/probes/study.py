"""What a graph says of its inputs, and inputs at any extents that it allows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from assay.formats.onnx_file import OnnxModel
from assay.formats.values import Array, Example
from assay.graph.extents import symbol
from assay.runtime.inputs.made_up import names
from assay.runtime.inputs.made_up.inputs import InputPlan, plan_inputs, study_inputs
from assay.runtime.inputs.made_up.preferences import Axis, Kind
from assay.runtime.inputs.made_up.recipes import Between, Counting, Listed
from assay.runtime.inputs.made_up.sizing import Sizing, size_inputs
from assay.runtime.inputs.probes.values import deciding_extents
from assay.settings import ModelSettings

Extents = Mapping[str, int]
"""By the symbol of an open axis."""

_PLAIN_RANGES = (Between(-1, 1), Between(0, 255))


@dataclass(frozen=True)
class OpenAxis:
    """One open dimension, in all the inputs that share it."""

    places: tuple[Axis, ...]
    kind: Kind

    @property
    def symbol(self) -> str:
        return self.places[0].symbol

    @property
    def name(self) -> str:
        first = self.places[0]
        return first.label or f"{first.port.name}[{first.index}]"


class Study:
    def __init__(self, model: OnnxModel, settings: ModelSettings, *, is_public: bool) -> None:
        """`is_public` says that inputs may show what the model has learned."""
        self.model, self.is_public = model, is_public
        self._graph, subjects, self._bound = study_inputs(model, settings.dimensions, settings.inputs)
        self.usual = size_inputs(self._graph, subjects, self._bound)
        """The extents of the made-up example."""

    @cached_property
    def axes(self) -> list[OpenAxis]:
        places: dict[str, list[Axis]] = {}
        for axis in sorted(self.usual.axes, key=lambda axis: not axis.label):
            places.setdefault(axis.symbol, []).append(axis)
        return [OpenAxis(tuple(own), self.usual.kinds[name]) for name, own in places.items()]

    @cached_property
    def plans(self) -> dict[str, InputPlan]:
        return plan_inputs(self.usual)

    @cached_property
    def signals(self) -> list[str]:
        """The float inputs that nothing confines to a range."""
        return [
            name
            for name, plan in self.plans.items()
            if plan.recipe in _PLAIN_RANGES and plan.subject.port.dtype.kind == "f"
            if plan.subject.settled is None and not plan.members and name not in names.CACHE
        ]

    @cached_property
    def branch_extents(self) -> list[tuple[str, int]]:
        """Extents on each side of those at which the graph takes another branch, each with its symbol."""
        symbols = {symbol(axis.symbol): axis.symbol for axis in self.axes}
        found = deciding_extents(self._graph, self.usual.shapes) if symbols else ()
        return list(dict.fromkeys((symbols[dim], extent) for dim, extent in found if dim in symbols))

    def switched(self, values: Mapping[str, float]) -> Sizing:
        """The usual extents once these inputs have these values."""
        subjects = [
            replace(one, settled=Between(values[one.port.name], values[one.port.name]))
            if one.port.name in values
            else one
            for one in self.usual.subjects
        ]
        return size_inputs(self._graph, subjects, self._bound)

    def extents_of(self, example: Example) -> dict[str, int]:
        return {
            place.symbol: value.shape[place.index]
            for place in self.usual.axes
            if isinstance(value := example.inputs.get(place.port.name), np.ndarray)
            and place.index < value.ndim
        }

    def example(self, sizing: Sizing, own: Example) -> Example:
        """Inputs of that size. Where `own` is a sample, they are its content, cut or repeated."""
        plans, inputs = plan_inputs(sizing), dict(own.inputs)
        is_quoted = False
        for name, plan in plans.items():
            sample = None if own.made_up or is_structural(plan, sizing) else own.inputs.get(name)
            if isinstance(sample, np.ndarray) and sample.size and sample.ndim == len(plan.shape):
                inputs[name] = resized = _resized(sample, plan.shape, varies=name in self.signals)
                if name not in self.signals and plan.shape[:1] > sample.shape[:1] and not plan.quoted:
                    resized[len(sample) :] = np.asarray(plan.value())[len(sample) :]
            elif not isinstance(sample, list | dict):
                inputs[name], is_quoted = plan.value(), is_quoted or plan.quoted
        return Example("", inputs, made_up=True, private=own.private or (is_quoted and not self.is_public))


def is_structural(plan: InputPlan, sizing: Sizing) -> bool:
    """Whether an input describes the others or steers the graph, as masks, lengths and positions do."""
    subject = plan.subject
    is_switch = subject.settled is not None and subject.port.is_single
    return is_switch or subject in sizing.entries or isinstance(plan.recipe, Listed | Counting)


def _resized(sample: Array, shape: tuple[int, ...], *, varies: bool) -> Array:
    """With `varies`, rows beyond the sample's own are weaker, so that no two are equal."""
    if sample.shape == shape:
        return sample
    resized: Array = sample[
        np.ix_(*(np.arange(new) % old for new, old in zip(shape, sample.shape, strict=True)))
    ]
    for row in range(len(sample), shape[0] if varies else 0):
        resized[row] *= resized.dtype.type(0.3 + 0.7 / (row // len(sample) + 1))
    return resized
