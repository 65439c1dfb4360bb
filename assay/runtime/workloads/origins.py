"""Follow the elements of a bundle's outputs back through its steps and graphs, to its private weights."""

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import onnx

from assay.errors import AssayError
from assay.formats.onnx_export.constants import ConstantFiles
from assay.formats.onnx_export.model_proto import model_from_document
from assay.formats.origins.flow import Fact, Flow, Rules
from assay.formats.origins.models import Origins, listed_weights
from assay.formats.safetensors_file import StoredValue
from assay.formats.tensor_protos import array_from_proto
from assay.formats.values import Array, Example, Value
from assay.protocol.model import bodies, graph
from assay.protocol.model.operators import Operator, TorchModule, TorchOperator
from assay.protocol.steps import ordered_steps
from assay.protocol.weight_names import Weight
from assay.runtime.workloads.program import Program
from assay.runtime.workloads.weights import Bound, Weights

# By a Torch callable's name, an ONNX operator that treats elements alike. Any other works one by one.
_LIKE = {
    "Concat": "embedding|index_select|index|gather|take|take_along_dim|cat|concat|stack|where|masked_.*|pad",
    "MatMul": "linear|bilinear|matmul|einsum|tensordot|(add|badd)?b?m[mv]|conv.*",
    "Attention": ".*attention|lstm.*|gru.*|rnn.*|transformer.*|i?r?fft.*|i?stft|rand.*",
    "ReduceSum": "sum|mean|norm|var|std|logsumexp|(adaptive_?)?avg_?pool.*",
    "ArgMax": "argmax|argmin|argsort|nonzero|.*_like",
    "Equal": "one_hot|eq",
    "Add": "add|sub",
    "Identity": "reshape|flatten|transpose|permute|squeeze|unsqueeze|clone|log_?softmax",
}


class BundleOrigins(Origins):
    """For one entrypoint and one set of weights. Those in `private/` are private whatever the settings."""

    def __init__(
        self, program: Program, entrypoint: str, weights: Weights, *, public_attributes: bool
    ) -> None:
        self._program, self._weights, self._request = program, weights, program.workload.request
        self._start = self._request.entrypoints[entrypoint].function
        self._public_attributes = public_attributes
        self._models: dict[str, onnx.ModelProto] = {}
        self._flows: dict[tuple[object, str], Flow[Any]] = {}

    def follow(self, rules: Rules[Fact], inputs: Mapping[str, Value]) -> Mapping[str, Fact]:
        facts = {port: rules.of_input(value) for port, value in inputs.items()}
        return self._function(rules, self._start, facts, self._own_weights())

    def holding_weights(self, example: Example, outputs: Mapping[str, Value]) -> frozenset[str]:
        is_public = self._public_attributes and not self._weights.are_private
        return frozenset() if is_public else super().holding_weights(example, outputs)

    def private_weights(self) -> Iterator[StoredValue]:
        seen = set()
        for name, weights in self._calls(self._start, self._own_weights()):
            for bound in weights.values():
                if bound.key not in seen and self._weights.is_private(bound):
                    seen.add(bound.key)
                    with suppress(AssayError):  # The call reports that.
                        yield bound.load()
            body = self._request.functions[name].body
            if isinstance(body, bodies.GraphBody) and (name,) not in seen and not self._public_attributes:
                seen.add((name,))
                yield from listed_weights(self._model(body))

    def _own_weights(self) -> dict[str, Bound]:
        ports = self._request.functions[self._start].weights
        return {port: self._weights.bound[Weight(self._start, port)] for port in ports}

    def _calls(self, name: str, given: Mapping[str, Bound]) -> Iterator[tuple[str, Mapping[str, Bound]]]:
        weights = self._program.with_overlay(name, given)
        yield name, weights
        if isinstance(body := self._request.functions[name].body, bodies.StepsBody):
            for step in body.steps.values():
                yield from self._calls(step.call, self._weights.handed_to(step, weights))

    def _function(
        self, rules: Rules[Fact], name: str, inputs: Mapping[str, Fact], given: Mapping[str, Bound]
    ) -> dict[str, Fact]:
        function, weights = self._request.functions[name], self._program.with_overlay(name, given)
        if isinstance(body := function.body, bodies.StepsBody):
            return self._steps(rules, body, inputs, weights)
        if not isinstance(body, bodies.GraphBody):
            return dict.fromkeys(function.outputs, rules.nothing)
        facts = {body.graph_input(port): fact for port, fact in inputs.items()}
        facts |= {body.graph_weight(port): self._weight(rules, bound) for port, bound in weights.items()}
        if (rules, name) not in self._flows:
            read = partial(_read, ConstantFiles(self._program.workload, body))
            self._flows[rules, name] = Flow(self._model(body), rules, read, has_private_constants=False)
        results = self._flows[rules, name].outputs(facts)
        return {port: results.get(body.graph_output(port), rules.nothing) for port in function.outputs}

    def _steps(
        self,
        rules: Rules[Fact],
        body: bodies.StepsBody,
        inputs: Mapping[str, Fact],
        weights: Mapping[str, Bound],
    ) -> dict[str, Fact]:
        results: dict[str, dict[str, Fact]] = {}

        def fact_of(reference: bodies.ValueRef) -> Fact:
            if isinstance(reference, bodies.StepOutputRef):
                return results[reference.step][reference.output]
            if isinstance(reference, bodies.InputRef):
                return inputs.get(reference.input, rules.nothing)
            with suppress(AssayError):
                return rules.of_constant(self._program.sources.constant(reference.constant), private=False)
            return rules.nothing

        for name in ordered_steps(body):
            step = body.steps[name]
            arguments = {port: fact_of(reference) for port, reference in step.inputs.items()}
            results[name] = self._function(
                rules, step.call, arguments, self._weights.handed_to(step, weights)
            )
        return {port: fact_of(reference) for port, reference in body.outputs.items()}

    def _weight(self, rules: Rules[Fact], bound: Bound) -> Fact:
        array = None
        with suppress(AssayError):
            if self._weights.most_elements(bound) <= rules.largest_constant:
                array = np.asarray(bound.load().value())
        return rules.of_constant(array, private=self._weights.is_private(bound))

    def _model(self, body: bodies.GraphBody) -> onnx.ModelProto:
        """Empty for a graph that cannot be had, whose outputs are then known by their values alone."""
        if body.graph not in self._models:
            document, model = self._program.workload.graphs.get(body.graph), onnx.ModelProto()
            if document and isinstance(document.operator_system, graph.TorchSystem):
                model = _as_onnx(document.graph, self._request.operators)
            elif document:
                with suppress(AssayError):
                    model = model_from_document(document, self._request.operators)
            self._models[body.graph] = model
        return self._models[body.graph]


def _read(files: ConstantFiles, tensor: onnx.TensorProto, most: int) -> Array | None:
    with suppress(AssayError):
        if math.prod(tensor.dims) <= most:
            files.load(tensor)
            return array_from_proto(tensor)
    return None


def _as_onnx(stated: graph.Graph, operators: Mapping[str, Operator]) -> onnx.ModelProto:
    """Only good for following elements. Its constants are of unknown value."""
    model = onnx.ModelProto()
    for tensor in stated.initializers:
        model.graph.node.add(op_type="Constant", output=[tensor.name])
    for node in stated.nodes:
        model.graph.node.add(op_type=_like(operators[node.operator]), input=node.inputs, output=node.outputs)
    for value in stated.outputs:
        model.graph.output.add(name=value.name)
    return model


def _like(operator: Operator) -> str:
    assert isinstance(operator, TorchOperator)
    definition = operator.definition
    called = definition.implementation if isinstance(definition, TorchModule) else definition
    name = called.callable.rpartition(".")[2].lower()
    return next((kind for kind, names in _LIKE.items() if re.fullmatch(names, name)), "")
