"""Run a model node by node, on values that a subclass may annotate or replace."""

from abc import ABC, abstractmethod
from collections import ChainMap
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Generic, TypeVar

import onnx

from assay.errors import InvalidModelError
from assay.formats.onnx_file import OnnxModel
from assay.formats.safetensors_file import dense_array
from assay.formats.values import Array, Value
from assay.onnx_walk import node_inputs
from assay.runtime.target import Target
from assay.runtime.tracing.control_flow import CONTROL_FLOW, Flow
from assay.runtime.tracing.functions import bound
from assay.runtime.tracing.kernels import Kernels
from assay.runtime.tracing.names import DEFAULT_DOMAIN, call_key, function_key, opsets_of
from assay.runtime.tracing.plans import ExecutionPlan

Held = TypeVar("Held")
Body = onnx.GraphProto | onnx.FunctionProto
Scope = ChainMap[str, Held | onnx.TensorProto]
"""The values within reach by name. A weight that has not been read is its proto."""

_SPARE_BYTES = 128 * 2**20


class Interpreter(ABC, Generic[Held]):
    """It goes into branches, loops and functions. A weight is read when a node needs it, and is not kept."""

    def __init__(self, model: OnnxModel, target: Target) -> None:
        self.model = model
        # The verdict is on the file, so it must not depend on a device or on the optimizer.
        plain = replace(target, device="cpu", provider=None, optimizer="off")
        self._kernels = Kernels(model, plain, _SPARE_BYTES)
        self._opsets = {DEFAULT_DOMAIN: 1} | opsets_of(model.proto)
        self._functions = {function_key(function): function for function in model.proto.functions}
        self._plans: dict[int, tuple[Body, ExecutionPlan]] = {}

    @abstractmethod
    def apply(self, node: onnx.NodeProto, operands: Mapping[str, Held]) -> dict[str, Held]:
        """The results of a node that has no subgraph."""

    @abstractmethod
    def stored(self, name: str, array: Array) -> Held:
        """An initializer or a constant."""

    @abstractmethod
    def plain(self, held: Held) -> Value:
        """What a branch or a loop goes by."""

    @abstractmethod
    def passed(self, node: onnx.NodeProto, value: Value, sources: Sequence[Held]) -> Held:
        """A value that a loop has made from these: a slice, a stack or a counter."""

    def rewritten(self, node: onnx.NodeProto) -> Sequence[onnx.NodeProto]:
        return [node]

    def computed(self, name: str, held: Held) -> None:
        """It hears of each result of the main graph."""
        return

    def kernel(self, node: onnx.NodeProto, values: Mapping[str, Value]) -> dict[str, Value]:
        return self._kernels.run(node, values, opsets=self._opsets, private=True)

    def run(self, inputs: Mapping[str, Held]) -> dict[str, Held]:
        self._kernels.reseed()
        graph = self.model.proto.graph
        names = [info.name for info in graph.output]
        return dict(zip(names, self._run_body(graph, ChainMap(dict(inputs)), names), strict=True))

    def _run_body(self, body: Body, scope: Scope[Held], outputs: Sequence[str]) -> list[Held]:
        own = scope.maps[0]
        if isinstance(body, onnx.GraphProto):
            own.update({tensor.name: tensor for tensor in body.initializer if tensor.name not in own})
            for sparse in body.sparse_initializer:
                own.setdefault(sparse.values.name, self.stored(sparse.values.name, dense_array(sparse)))
        if id(body) not in self._plans:
            nodes = (one for node in body.node for one in self.rewritten(node))
            self._plans[id(body)] = body, ExecutionPlan.of_nodes(nodes, outputs)
        plan, is_main = self._plans[id(body)][1], len(scope.maps) == 1 and isinstance(body, onnx.GraphProto)
        for index in plan.order:
            own.update(results := self._run_node(plan.nodes[index], scope))
            for name, held in results.items() if is_main else ():
                if not isinstance(held, onnx.TensorProto):
                    self.computed(name, held)
            plan.release_after(index, own)
        return [self._read(scope, name) for name in outputs]

    def _run_node(self, node: onnx.NodeProto, scope: Scope[Held]) -> Mapping[str, Held | onnx.TensorProto]:
        domain, operator, _ = key = call_key(node)
        if operator == "Constant" and domain == DEFAULT_DOMAIN:
            if node.attribute and node.attribute[0].HasField("t"):
                return {node.output[0]: node.attribute[0].t}
            return {name: self.stored(name, one) for name, one in self.kernel(node, {}).items()}  # type: ignore[arg-type]
        if function := self._functions.get(key):
            results = self._call(function, node, scope)
        elif domain == DEFAULT_DOMAIN and operator in CONTROL_FLOW:
            results = self._flow(node, scope)
        else:
            return self.apply(node, {name: self._read(scope, name) for name in node_inputs(node)})
        return dict(zip(node.output, results, strict=False))

    def _read(self, scope: Scope[Held], name: str) -> Held:
        if name not in scope:
            raise InvalidModelError(f"Nothing in the model makes {name!r}. Mend the export.")
        held = scope[name]
        return self.stored(name, self.model.array(held)) if isinstance(held, onnx.TensorProto) else held

    def _call(self, function: onnx.FunctionProto, node: onnx.NodeProto, scope: Scope[Held]) -> list[Held]:
        names = zip(function.input, node.input, strict=False)
        given: dict[str, Held | onnx.TensorProto] = {
            own: self._read(scope, name) for own, name in names if name
        }
        body = bound(function, node.attribute, frozenset(function.input).difference(given))
        outer, self._opsets = self._opsets, self._opsets | opsets_of(function)
        results = self._run_body(body, ChainMap(given), function.output)
        self._opsets = outer
        del self._plans[id(body)]
        return results

    def _flow(self, node: onnx.NodeProto, scope: Scope[Held]) -> list[Held]:
        """Control flow deals in plain values. Those that it only hands on keep their annotations."""
        inputs = {name: self._read(scope, name) for name in node.input if name}
        known = {id(self.plain(held)): held for held in inputs.values()}

        def held_for(value: Value, sources: Collection[Held]) -> Held:
            return known[id(value)] if id(value) in known else self.passed(node, value, list(sources))

        def enter(_: str, graph: onnx.GraphProto, arguments: Sequence[Value]) -> list[Value]:
            given = zip(graph.input, arguments, strict=False)
            inner = scope.new_child({info.name: held_for(one, inputs.values()) for info, one in given})
            results = self._run_body(graph, inner, [info.name for info in graph.output])
            known.update((id(self.plain(held)), held) for held in results)
            return list(map(self.plain, results))

        plain = [self.plain(inputs[name]) if name else None for name in node.input]
        flow = Flow(node, plain, self._opsets[DEFAULT_DOMAIN], enter, partial(self._whole, node, scope))
        return [held_for(value, known.values()) for value in CONTROL_FLOW[node.op_type](flow)]

    def _whole(self, node: onnx.NodeProto, scope: Scope[Held]) -> dict[str, Value]:
        return self.kernel(node, {name: self.plain(self._read(scope, name)) for name in node_inputs(node)})
