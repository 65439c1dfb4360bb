"""Run a graph node by node, with every value within reach."""

import os
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from time import thread_time_ns
from typing import Any, Final, Literal, TypeAlias

import onnx
from onnx import helper

from assay.errors import InvalidModelError, RunError, UsageError
from assay.formats.onnx_file import open_model
from assay.formats.values import Array, Value
from assay.graph.loading import MAX_NESTING
from assay.onnx_walk import label, node_inputs
from assay.runtime.target import Target
from assay.runtime.tracing.control_flow import CONTROL_FLOW, Flow
from assay.runtime.tracing.events import EventAction, EventKind, event_at, now_ns
from assay.runtime.tracing.functions import bound
from assay.runtime.tracing.interface import checked_inputs, read_initializers
from assay.runtime.tracing.kernels import Kernels, require_inputs
from assay.runtime.tracing.names import DEFAULT_DOMAIN, call_key, domain_name, function_key, opsets_of
from assay.runtime.tracing.plans import ExecutionPlan
from assay.runtime.tracing.store import ValueStore
from assay.runtime.tracing.value_types import typed
from assay.runtime.tracing.widening import WideningKernels

CustomKernel: TypeAlias = "Callable[[onnx.NodeProto, RuntimeContext], None]"
"""It reads the node's inputs from the context, and stores its outputs there."""

KernelSource: TypeAlias = Literal["onnxruntime", "reference"]

_DEFAULT_OPSETS = {"": 21, "ai.onnx.ml": 5, "com.microsoft": 1}


class RuntimeContext(ValueStore):
    """A mutable mapping from names to values, that runs nodes on them. For one thread at a time.

    Local functions and control flow come first, then custom kernels, then the built-in ones.
    """

    def __init__(
        self,
        model: onnx.ModelProto | str | os.PathLike[str] | None = None,
        *,
        release_intermediates: bool = False,
        record_events: bool = False,
        record_values: bool = False,
        verbose: bool = False,
        private: bool = False,
        kernels: KernelSource = "onnxruntime",
        device: Literal["cpu", "cuda"] = "cpu",
        opsets: Mapping[str, int] | None = None,
        operator_libraries: Iterable[str | os.PathLike[str]] = (),
    ) -> None:
        super().__init__(record_events=record_events, record_values=record_values)
        self.release_intermediates, self.verbose, self.private = release_intermediates, verbose, private
        if model is None:
            imports = [helper.make_opsetid(*opset) for opset in _DEFAULT_OPSETS.items()]
            model = onnx.ModelProto(ir_version=10, opset_import=imports)
        source = model if isinstance(model, onnx.ModelProto) else open_model(Path(model))
        self._model = source if isinstance(source, onnx.ModelProto) else source.proto
        target = Target(device, optimizer="off", libraries=tuple(map(os.path.abspath, operator_libraries)))
        self._kernels = _kernels_class(kernels, device)(source, target)
        self.kernels: Final = kernels
        stated = {domain_name(domain): version for domain, version in (opsets or {}).items()}
        self.opsets = {DEFAULT_DOMAIN: 1} | opsets_of(self._model) | stated
        self.functions = {function_key(function): function for function in self._model.functions}
        self.custom_kernels: dict[tuple[str, str], CustomKernel] = {}
        # A message does not hash. Each entry holds its message, so that no other can take its id.
        self._plans: dict[int, tuple[object, ExecutionPlan]] = {}
        self._initializers: dict[int, tuple[object, dict[str, Array]]] = {}
        self._bodies: dict[Hashable, tuple[object, onnx.FunctionProto]] = {}
        self._calls = 0

    def register_kernel(self, domain: str, op_type: str, kernel: CustomKernel) -> None:
        """Use `kernel` for an operator, in place of the built-in one or an earlier registration."""
        self.custom_kernels[domain_name(domain), op_type] = kernel

    def unregister_kernel(self, domain: str, op_type: str) -> bool:
        """Whether there was such a kernel."""
        return self.custom_kernels.pop((domain_name(domain), op_type), None) is not None

    def plan(self, body: onnx.GraphProto | onnx.FunctionProto) -> ExecutionPlan:
        """Made on first use, and kept."""
        if id(body) not in self._plans:
            self._plans[id(body)] = body, ExecutionPlan.of(body)
        return self._plans[id(body)][1]

    def clear_plans(self) -> None:
        """Forget the plans and the initializers that were read. Call it after changing a graph in place."""
        self._plans, self._initializers, self._bodies = {}, {}, {}

    def run(self, inputs: Mapping[str, Any] | None = None) -> dict[str, Value]:
        """The model's outputs. The values and events of an earlier run are cleared first."""
        if not self._model.HasField("graph"):
            raise UsageError("The context has no model to run. Give it one, or use run_graph or run_nodes.")
        self.clear()
        self._kernels.reseed()
        return self.run_graph(self._model.graph, inputs)

    def run_graph(self, graph: onnx.GraphProto, inputs: Mapping[str, Any] | None = None) -> dict[str, Value]:
        """A graph's outputs. A value that is held serves as an input, and overrides an initializer."""
        given, stored = checked_inputs(graph, inputs or {}), self._stored(graph)
        for info in graph.input:
            if not any(info.name in values for values in (given, stored, self)):
                if not info.type.HasField("optional_type"):
                    raise UsageError(f"The graph needs the input {info.name!r}. Give a value for it.")
                given[info.name] = None
        names = [info.name for info in graph.output]
        return dict(zip(names, self._run_body(graph, given, names), strict=True))

    def run_function(
        self,
        function: onnx.FunctionProto,
        inputs: Sequence[Any],
        attributes: Iterable[onnx.AttributeProto] = (),
    ) -> list[Value]:
        """A function's outputs, from a scope of its own. Inputs go by position; None leaves one out."""
        given = {
            name: value for name, value in zip(function.input, inputs, strict=False) if value is not None
        }
        return self._call(function, len(inputs), given, list(attributes))

    def run_nodes(self, nodes: Iterable[onnx.NodeProto], keep: Iterable[str] = ()) -> None:
        """Of intermediates to release, it spares `keep`, what is already held, and what no node reads."""
        plan = ExecutionPlan.of_nodes(nodes, {*keep, *self})
        results = (name for names in plan.unread for name in names)
        self._follow(ExecutionPlan.of_nodes(plan.nodes, {*plan.keep, *results}))

    def run_node(self, node: onnx.NodeProto, index: int | None = None) -> None:
        """Run one node on the values that are held, and hold its outputs. Its events carry `index`."""
        outer, self._running = self._running, (index, node)
        try:
            if self.verbose:
                print(" > ".join(filter(None, (self._scope.scope, f"{node.op_type} {label(node)!r}"))))
            step, kind = self._dispatch(node)
            recording = self.record_events
            started, used = (now_ns(), thread_time_ns()) if recording else (0, 0)
            results = step()
            used, duration = (thread_time_ns() - used, now_ns() - started) if recording else (0, 0)
            for name, value in results.items():
                self.put(name, value, kind)
            if recording:
                ports = {"inputs": tuple(node.input), "outputs": tuple(node.output)}
                timing = {"duration_ns": duration, "cpu_ns": used, "device": self._kernels.target.device}
                self.events.append(event_at(self.location, EventAction.RUN_NODE, started, **ports, **timing))
        finally:
            self._running = outer

    def _dispatch(self, node: onnx.NodeProto) -> tuple[Callable[[], Mapping[str, Value]], EventKind]:
        domain, op_type, _ = key = call_key(node)
        if key in self.functions:
            return partial(self._run_call, node, self.functions[key]), EventKind.OUTPUT
        if domain == DEFAULT_DOMAIN and op_type in CONTROL_FLOW:
            return partial(self._run_flow, node), EventKind.OUTPUT
        if kernel := self.custom_kernels.get((domain, op_type)):
            return partial(self._run_custom, node, kernel), EventKind.INTERMEDIATE
        step = self._kernels.prepare(node, self._values, opsets=self.opsets, private=self.private)
        return step, EventKind.INTERMEDIATE

    def _run_custom(self, node: onnx.NodeProto, kernel: CustomKernel) -> dict[str, Value]:
        require_inputs(node, node_inputs(node), self)
        kernel(node, self)
        for name in node.output:
            if name and name not in self._values.maps[0]:
                raise RunError(
                    f"The custom kernel for {node.op_type} stored no output {name!r} for the node "
                    f"{label(node)!r}. Assign each output: context[name] = value."
                )
        return {}

    def _run_flow(self, node: onnx.NodeProto) -> dict[str, Value]:
        require_inputs(node, list(filter(None, node.input)), self)
        whole = partial(self._kernels.run, node, self._values, opsets=self.opsets, private=self.private)
        inputs = [self[name] if name else None for name in node.input]
        flow = Flow(node, inputs, self.opsets[DEFAULT_DOMAIN], self._enter, whole)
        return _named(node, CONTROL_FLOW[node.op_type](flow))

    def _enter(self, attribute: str, graph: onnx.GraphProto, arguments: Sequence[Value]) -> list[Value]:
        stored = self._stored(graph)
        if len(arguments) > len(graph.input) or any(
            info.name not in stored for info in graph.input[len(arguments) :]
        ):
            raise InvalidModelError(
                f"The node {self.location.node!r} gives its {attribute} {len(arguments)} inputs, and that "
                f"takes {len(graph.input)}. Mend the export."
            )
        given = {info.name: typed(one, info.type) for info, one in zip(graph.input, arguments, strict=False)}
        with self._inside(attribute, captures=True):
            return self._run_body(graph, given, [info.name for info in graph.output])

    def _run_call(self, node: onnx.NodeProto, function: onnx.FunctionProto) -> dict[str, Value]:
        require_inputs(node, list(filter(None, node.input)), self)
        given = {own: self[name] for own, name in zip(function.input, node.input, strict=False) if name}
        return _named(node, self._call(function, len(node.input), given, node.attribute))

    def _call(
        self,
        function: onnx.FunctionProto,
        count: int,
        given: Mapping[str, Value],
        attributes: Sequence[onnx.AttributeProto],
    ) -> list[Value]:
        if count > len(function.input) or self._calls >= MAX_NESTING:
            fault = f"is called more than {MAX_NESTING} calls deep"
            fault = (
                f"takes {len(function.input)} inputs, not {count}" if count > len(function.input) else fault
            )
            raise InvalidModelError(f"The function {function.name} {fault}. Mend the call.")
        omitted = frozenset(function.input).difference(given)
        key = (id(function), omitted, *(one.SerializeToString() for one in attributes))
        if key not in self._bodies:
            self._bodies[key] = function, bound(function, attributes, omitted)
        outer, self.opsets = self.opsets, self.opsets | opsets_of(function)
        self._calls += 1
        try:
            with self._inside("", captures=False):
                return self._run_body(self._bodies[key][1], given, function.output)
        finally:
            self.opsets, self._calls = outer, self._calls - 1

    def _run_body(
        self, body: onnx.GraphProto | onnx.FunctionProto, given: Mapping[str, Value], outputs: Sequence[str]
    ) -> list[Value]:
        for name, value in given.items():
            self.put(name, value, EventKind.INPUT)
        for name, array in self._stored(body).items() if isinstance(body, onnx.GraphProto) else ():
            if name not in self._values.maps[0]:
                self.put(name, array, EventKind.INITIALIZER)
        self._follow(self.plan(body))
        for name in outputs:
            if name not in self:
                raise InvalidModelError(
                    f"Nothing in {body.name!r} makes its output {name!r}. Mend the export."
                )
        return [self[name] for name in outputs]

    def _follow(self, plan: ExecutionPlan) -> None:
        for index in plan.order:
            self.run_node(plan.nodes[index], index)
            if self.release_intermediates:
                plan.release_after(index, self)

    def _stored(self, graph: onnx.GraphProto) -> dict[str, Array]:
        if id(graph) not in self._initializers:
            self._initializers[id(graph)] = graph, read_initializers(graph, self._kernels.read)
        return self._initializers[id(graph)][1]


def _named(node: onnx.NodeProto, results: Sequence[Value]) -> dict[str, Value]:
    if any(node.output[len(results) :]):
        raise InvalidModelError(
            f"The node {label(node)!r} has {len(node.output)} outputs, and its body gives {len(results)}. "
            "Mend the export."
        )
    return {name: value for name, value in zip(node.output, results, strict=False) if name}


def require_kernels(source: str, device: str) -> None:
    if (source, device) not in (("onnxruntime", "cpu"), ("onnxruntime", "cuda"), ("reference", "cpu")):
        raise UsageError(
            f"There are no kernels {source!r} for the device {device!r}. "
            "Use onnxruntime on cpu or cuda, or reference on cpu."
        )


def _kernels_class(source: str, device: str) -> type[Kernels]:
    require_kernels(source, device)
    if source == "reference":
        from assay.runtime.tracing.reference import ReferenceKernels  # It imports every operator.

        return ReferenceKernels
    return WideningKernels if device == "cpu" else Kernels
