"""What a graph says of its inputs, and inputs at any extents that it allows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from assay.formats.onnx_file import OnnxModel
from assay.formats.values import Array, Example, Value
from assay.runtime.inputs.made_up import names
from assay.runtime.inputs.made_up.inputs import InputPlan, plan_inputs, study_inputs
from assay.runtime.inputs.made_up.preferences import Axis, Kind
from assay.runtime.inputs.made_up.recipes import Between, Counting, Listed
from assay.runtime.inputs.made_up.sizing import Sizing, size_inputs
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
        return [OpenAxis(tuple(own), self.usual.kinds[symbol]) for symbol, own in places.items()]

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
                inputs[name] = _resized(sample, plan.shape, varies=name in self.signals)
            elif not isinstance(sample, list | dict):
                inputs[name], is_quoted = plan.value(), is_quoted or plan.quoted
        return Example("", inputs, made_up=True, private=own.private or (is_quoted and not self.is_public))


def is_structural(plan: InputPlan, sizing: Sizing) -> bool:
    """Whether an input describes the others or steers the graph, as masks, lengths and positions do."""
    subject = plan.subject
    is_switch = subject.settled is not None and subject.port.is_single
    return is_switch or subject in sizing.entries or isinstance(plan.recipe, Listed | Counting)


def _resized(sample: Array, shape: tuple[int, ...], *, varies: bool) -> Value:
    """Rows beyond the sample's own are shifted, and with `varies` also weaker, so that no two are equal."""
    if sample.shape == shape:
        return sample
    rows = np.arange(shape[0])
    resized = sample[np.ix_(*(np.arange(new) % old for new, old in zip(shape, sample.shape, strict=True)))]
    grown = [axis for axis in range(1, len(shape)) if shape[axis] != sample.shape[axis]]
    for row, turn in zip(rows, rows // len(sample), strict=True):
        if turn and grown:
            resized[row] = np.roll(resized[row], turn, grown[0] - 1)
        if turn and varies:
            resized[row] *= resized.dtype.type(0.3 + 0.7 / (turn + 1))
    return resized
