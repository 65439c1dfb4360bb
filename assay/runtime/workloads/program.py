"""Call a workload's functions, whatever their bodies."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, TypeVar, cast

import msgspec
import numpy as np

from assay.errors import InvalidModelError, MissingValueError, RunError
from assay.formats.safetensors_file import StoredValue
from assay.formats.values import Array, Value
from assay.protocol.model import bodies
from assay.protocol.model.examples import Example
from assay.protocol.model.extensions import Extension
from assay.protocol.model.functions import Function
from assay.protocol.model.quantization import QuantizationOverlay, QuantizedWeight
from assay.protocol.steps import ordered_steps
from assay.protocol.weight_names import Weight
from assay.protocol.workload import Workload
from assay.runtime.target import Target
from assay.runtime.workloads.boundary import Boundary, Values, unsupported_extension
from assay.runtime.workloads.graphs import Graph, compile_graph
from assay.runtime.workloads.overlay_tensors import OverlayTensors
from assay.runtime.workloads.sources import Sources
from assay.runtime.workloads.weights import Bound, Weights, require_weight

Implementation = Callable[[Mapping[str, Any], Mapping[str, Array]], Mapping[str, Any]]
"""Of a black box. It takes the inputs and the weights, and returns the outputs, all by port name."""

_Made = TypeVar("_Made")


@dataclass(frozen=True)
class Call:
    """What holds throughout one call of an entrypoint."""

    weights: Weights
    private: bool
    """No message may quote a value."""
    quantized: bool = True
    """False for the float reference, which has no overlay at any depth."""


@dataclass
class Program:
    workload: Workload
    sources: Sources
    target: Target
    allow_inline_source: bool = False
    black_boxes: dict[str, Implementation] = field(default_factory=dict)
    private_files: frozenset[str] = frozenset()
    """An example that reads one of these is as private as one with a local value."""

    def __post_init__(self) -> None:
        self.random_operators: set[str] = set()
        """Of the graphs that have been compiled."""
        self._tensors = OverlayTensors(self.workload, self.sources)
        self._boundary = cache(partial(Boundary, self.workload))
        self._kept: dict[Hashable, Any] = {}
        self._kept_earlier: dict[Hashable, Any] = {}

    def call(self, entrypoint: str, inputs: Values, call: Call, example: Example | None = None) -> Values:
        """`inputs` include the read sides of state pairs. An `example` adds its conditions."""
        name = self.workload.request.entrypoints[entrypoint].function
        ports = self.workload.request.functions[name].weights
        weights = {port: call.weights.bound[Weight(name, port)] for port in ports}
        boundary = Boundary(self.workload, name, example) if example else self._boundary(name)
        return self._call(name, boundary, inputs, weights, call)

    def turn_over(self) -> None:
        """Free what was compiled for weights that have not been used since the last turn."""
        self._kept_earlier, self._kept = self._kept, {}

    def forget(self) -> None:
        self._kept_earlier, self._kept = {}, {}

    def with_overlay(self, name: str, weights: Mapping[str, Bound]) -> dict[str, Bound]:
        """A function's weights as its body sees them."""
        overlay = self.workload.request.functions[name].quantization.weights
        return {
            port: self._quantized(name, port, overlay[port], bound) if port in overlay else bound
            for port, bound in weights.items()
        }

    def _once(self, key: Hashable, make: Callable[[], _Made]) -> _Made:
        if key not in self._kept:
            self._kept[key] = self._kept_earlier.pop(key) if key in self._kept_earlier else make()
        return cast(_Made, self._kept[key])

    def _call(
        self, name: str, boundary: Boundary, inputs: Values, weights: Mapping[str, Bound], call: Call
    ) -> Values:
        function = self.workload.request.functions[name]
        if not call.quantized:
            function = msgspec.structs.replace(function, quantization=QuantizationOverlay())
        if function.quantization.storage:
            raise unsupported_extension(function.quantization.storage, f"The quantization of {name}")
        weights = self.with_overlay(name, weights) if call.quantized else weights
        shapes = self._weight_shapes(name, function, weights)
        extents = boundary.admit(inputs, shapes)
        if call.quantized and not isinstance(function.body, bodies.StepsBody):
            call.weights.needed.update(bound.origin for bound in weights.values() if not bound.is_quantized)
        match body := function.body:
            case bodies.GraphBody():
                graph = self._graph(name, function, body, weights, call)
                feeds = {body.graph_input(port): value for port, value in inputs.items()}
                results = graph.run(feeds, extents, private=call.private)
                outputs = {port: results[body.graph_output(port)] for port in function.outputs}
            case bodies.StepsBody():
                outputs = self._steps(body, inputs, weights, call)
            case bodies.BlackBox():
                outputs = self._black_box(name, function, body, inputs, weights)
            case Extension():
                raise unsupported_extension(body, f"The body of {name}")
            case _:
                raise MissingValueError(f"The body of the function {name} is missing. Supply one.")
        boundary.release(inputs, shapes, outputs)
        return outputs

    def _quantized(self, name: str, port: str, entry: QuantizedWeight, bound: Bound) -> Bound:
        stated = self.workload.request.functions[name].weights[port].type

        def load() -> StoredValue:
            subject = f"the weight {port!r} of {name}"
            return StoredValue.of(self._tensors.weight(entry, stated, bound.prefix(), subject))

        return replace(bound, key=(name, port, bound.key), load=load, is_quantized=True)

    def _weight_shapes(
        self, name: str, function: Function, weights: Mapping[str, Bound]
    ) -> dict[str, tuple[int, ...]]:
        """Each weight is checked once. Steps may hand down a weight that has codes and no float value."""

        def checked_shape(port: str) -> tuple[int, ...]:
            value = weights[port].load()
            if not weights[port].is_quantized:  # Rounding may carry it past a bound.
                require_weight(value, function.weights[port], f"the weight {port!r} of {name}")
            return value.shape

        shapes = {}
        for port, bound in weights.items():
            try:
                shapes[port] = self._once(
                    ("shape", name, port, bound.origin, bound.key), partial(checked_shape, port)
                )
            except MissingValueError:
                if isinstance(function.body, bodies.GraphBody):
                    raise
        return shapes

    def _graph(
        self, name: str, function: Function, body: bodies.GraphBody, weights: Mapping[str, Bound], call: Call
    ) -> Graph:
        def compiled() -> Graph:
            for file in (body.graph, *(entry.file for entry in body.external_data)):
                if file not in self.workload.documents:
                    self.sources.files.data(file)
            return compile_graph(
                self.workload,
                function,
                body,
                {port: bound.load() for port, bound in weights.items()},
                partial(self._tensors.affine, prefix=call.weights.group),
                target=self.target,
                allow_inline_source=self.allow_inline_source,
            )

        overlays = (call.weights.group,) if function.quantization.values else ()
        keys = tuple(weights[port].key for port in function.weights)
        graph = self._once(("graph", name, overlays, keys), compiled)
        self.random_operators.update(graph.random_operators)
        return graph

    def _steps(
        self, body: bodies.StepsBody, inputs: Values, weights: Mapping[str, Bound], call: Call
    ) -> dict[str, Value]:
        results: dict[str, Values] = {}

        def value_of(reference: bodies.ValueRef) -> Value:
            if isinstance(reference, bodies.StepOutputRef):
                return results[reference.step][reference.output]
            if isinstance(reference, bodies.InputRef):
                return inputs[reference.input]
            return self.sources.constant(reference.constant)

        for name in ordered_steps(body):
            step = body.steps[name]
            arguments = {port: value_of(reference) for port, reference in step.inputs.items()}
            handed = call.weights.handed_to(step, weights)
            try:
                results[name] = self._call(step.call, self._boundary(step.call), arguments, handed, call)
            except (InvalidModelError, RunError) as error:
                kind = RunError if isinstance(error, RunError) else InvalidModelError
                raise kind(f"In the step {name}: {error}") from None
        return {port: value_of(reference) for port, reference in body.outputs.items()}

    def _black_box(
        self,
        name: str,
        function: Function,
        body: bodies.BlackBox,
        inputs: Values,
        weights: Mapping[str, Bound],
    ) -> dict[str, Value]:
        if (implementation := self.black_boxes.get(body.binding)) is None:
            raise MissingValueError(
                f"The function {name} is the black box {body.binding!r}, which Assay cannot run. "
                "Bind an implementation to it in an assay.Session."
            )
        arrays = {port: np.asarray(bound.load().value()) for port, bound in weights.items()}
        outputs = implementation({port: as_value(value) for port, value in inputs.items()}, arrays)
        if not isinstance(outputs, Mapping) or outputs.keys() != function.outputs.keys():
            raise RunError(
                f"The implementation of {body.binding!r} must return a mapping with exactly the outputs "
                f"{sorted(function.outputs)}."
            )
        return {port: as_value(outputs[port]) for port in function.outputs}


def as_value(given: Any) -> Value:
    """A copy, so that nothing a caller does later can change a state or another step's input."""
    if isinstance(given, list):
        return [as_value(member) for member in given]
    if isinstance(given, dict):
        return {key: as_value(member) for key, member in given.items()}
    if given is None:
        return None
    array = np.array(given)
    return array.astype(object if array.dtype.kind == "U" else array.dtype.newbyteorder("="), copy=False)
