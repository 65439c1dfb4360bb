"""If, Loop, Scan and SequenceMap, with their subgraphs run by the tracer.

Where the standard and ONNX Runtime differ, these follow ONNX Runtime.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper

from assay.errors import AssayError, InvalidModelError, RunError
from assay.formats.values import Array, Value, describe_value
from assay.onnx_walk import label
from assay.runtime.tracing.value_types import EmptySequence


@dataclass(frozen=True)
class Flow:
    """One run of a control-flow node."""

    node: onnx.NodeProto
    inputs: Sequence[Value]
    """None for one that is left out."""
    opset: int
    enter: Callable[[str, onnx.GraphProto, Sequence[Value]], list[Value]]
    """Runs the subgraph of an attribute on arguments."""
    whole: Callable[[], dict[str, Value]]
    """Runs the node as one kernel."""

    def attribute(self, name: str, default: Any = None) -> Any:
        found = next((one for one in self.node.attribute if one.name == name), None)
        if found is None and default is None:
            raise self.fault(f"has no attribute {name}", InvalidModelError)
        return default if found is None else helper.get_attribute_value(found)

    def graph(self, name: str) -> onnx.GraphProto:
        graph = self.attribute(name)
        if not isinstance(graph, onnx.GraphProto):
            raise self.fault(f"has no graph in its attribute {name}", InvalidModelError)
        return graph

    def scalar(self, value: Value, role: str) -> Any:
        if not isinstance(value, np.ndarray) or value.size != 1 or value.dtype.kind not in "bi":
            raise self.fault(f"needs one boolean or integer as its {role}, and has {describe_value(value)}")
        return value.item()

    def fault(self, predicate: str, kind: type[AssayError] = RunError) -> AssayError:
        return kind(f"The {self.node.op_type} node {label(self.node)!r} {predicate}. Mend the export.")


def _if(flow: Flow) -> list[Value]:
    name = "then_branch" if flow.scalar(next(iter(flow.inputs), None), "condition") else "else_branch"
    return flow.enter(name, flow.graph(name), [])


def _loop(flow: Flow) -> list[Value]:
    body = flow.graph("body")
    count, condition, *carried = [*flow.inputs, None, None][: max(2, len(flow.inputs))]
    if len(body.input) < 2 or len(body.output) <= len(carried):
        raise flow.fault("has a body with too few inputs or outputs", InvalidModelError)
    most = float("inf") if count is None else flow.scalar(count, "trip count")
    going = condition is None or flow.scalar(condition, "condition")
    number_shape, flag_shape = ((1,) * min(1, len(one.type.tensor_type.shape.dim)) for one in body.input[:2])
    rows: list[list[Value]] = []
    while going and len(rows) < most:
        counters = np.full(number_shape, len(rows), np.int64), np.full(flag_shape, True)
        condition, *results = flow.enter("body", body, [*counters, *carried])
        going, carried = flow.scalar(condition, "condition"), results[: len(carried)]
        rows.append(results[len(carried) :])
    return [*carried, *_stacked(flow, rows, len(carried), body.output[1 + len(carried) :])]


def _scan(flow: Flow) -> list[Value]:
    count = flow.attribute("num_scan_inputs")
    if flow.opset < 9:
        return _batched_scan(flow, count)
    split = len(flow.inputs) - count
    sources = [
        _along(flow, value, axis, backwards)
        for value, axis, backwards in _with_options(flow, flow.inputs[split:], "scan_input")
    ]
    results = _scanned(flow, list(flow.inputs[:split]), sources)
    return results[:split] + [
        np.moveaxis(_along(flow, value, 0, backwards), 0, _axis(flow, value, axis))
        for value, axis, backwards in _with_options(flow, results[split:], "scan_output")
    ]


def _batched_scan(flow: Flow, count: int) -> list[Value]:
    """Opset 8 scans each member of a batch, each to a length of its own."""
    lengths, *inputs = flow.inputs
    batches, split = [_along(flow, value, 0, False) for value in inputs], len(inputs) - count
    directions = flow.attribute("directions", [0] * count)
    if len({len(batch) for batch in (*batches, *([] if lengths is None else [lengths]))}) != 1:
        raise flow.fault("has inputs whose batch sizes differ")
    longest, rows = len(_along(flow, batches[-1], 1, False)), []
    for member in range(len(batches[0])):
        length = longest if lengths is None else flow.scalar(np.asarray(lengths[member]), "length")
        own = [batch[member, ...] for batch in batches]
        sources = [
            _along(flow, one[:length], 0, way) for one, way in zip(own[split:], directions, strict=False)
        ]
        results = _scanned(flow, list(own[:split]), sources)
        for index, result in enumerate(map(np.asarray, results[split:]), split):
            results[index] = np.pad(result, [(0, longest - length)] + [(0, 0)] * (result.ndim - 1))
        rows.append(results)
    return _stacked(flow, rows, 0, flow.graph("body").output)


def _scanned(flow: Flow, states: list[Value], sources: list[Array]) -> list[Value]:
    body, rows = flow.graph("body"), []
    if len({len(source) for source in sources}) != 1:
        raise flow.fault(f"has scan inputs of the lengths {[len(source) for source in sources]}")
    for step in range(len(sources[0])):
        results = flow.enter("body", body, [*states, *(source[step, ...] for source in sources)])
        states = results[: len(states)]
        rows.append(results[len(states) :])
    return [*states, *_stacked(flow, rows, len(states), body.output[len(states) :])]


def _with_options(flow: Flow, values: Sequence[Value], side: str) -> list[tuple[Value, int, int]]:
    axes, ways = (flow.attribute(f"{side}_{option}", [0] * len(values)) for option in ("axes", "directions"))
    if not len(values) == len(axes) == len(ways):
        raise flow.fault(f"needs one axis and one direction for each {side}", InvalidModelError)
    return list(zip(values, axes, ways, strict=True))


def _axis(flow: Flow, value: Value, axis: int) -> int:
    if not isinstance(value, np.ndarray) or not -value.ndim <= axis < value.ndim:
        raise flow.fault(f"cannot scan the axis {axis} of {describe_value(value)}")
    return axis


def _along(flow: Flow, value: Value, axis: int, backwards: int) -> Array:
    axis = _axis(flow, value, axis)
    return np.moveaxis(np.asarray(value), axis, 0)[:: -1 if backwards else 1]


def _sequence_map(flow: Flow) -> list[Value]:
    body = flow.graph("body")
    lengths = {len(value) for value in flow.inputs if isinstance(value, list)}
    if len(lengths) != 1:
        raise flow.fault(f"needs sequences of one length, and has {sorted(lengths)}")
    rows = [
        flow.enter("body", body, [one[step] if isinstance(one, list) else one for one in flow.inputs])
        for step in range(lengths.pop())
    ]
    if not rows:
        return [EmptySequence(info.type.tensor_type.elem_type) for info in body.output]
    return [list(column) for column in zip(*rows, strict=True)]


def _stacked(
    flow: Flow, rows: list[list[Value]], first: int, declared: Sequence[onnx.ValueInfoProto]
) -> list[Value]:
    """The node's outputs from the position `first` on, each made of one value a step."""
    if not rows:
        return _of_no_steps(flow, first, declared)
    columns: list[Value] = []
    for info, column in zip(declared, zip(*rows, strict=True), strict=True):
        forms = list(dict.fromkeys(map(describe_value, column)))
        if len(forms) > 1 or not isinstance(column[0], np.ndarray):
            raise flow.fault(f"cannot stack {info.name!r}, which is {' and then '.join(forms[:2])}")
        columns.append(np.stack(column))
    return columns


def _of_no_steps(flow: Flow, first: int, declared: Sequence[onnx.ValueInfoProto]) -> list[Value]:
    """Only type inference can say what a body that never ran would have made, so the runtime is asked."""
    if declared and flow.node.op_type == "Loop":
        with suppress(AssayError):
            results = flow.whole()
            return [results.get(name) for name in flow.node.output[first:]]
    columns: list[Value] = []
    for info in declared:
        tensor = info.type.tensor_type
        if not tensor.elem_type:
            raise flow.fault(f"ran no step, and its body declares no type for {info.name!r}")
        shape = [0, *(dim.dim_value for dim in tensor.shape.dim)]
        columns.append(np.empty(shape, helper.tensor_dtype_to_np_dtype(tensor.elem_type)))
    return columns


CONTROL_FLOW: dict[str, Callable[[Flow], list[Value]]] = {
    "If": _if,
    "Loop": _loop,
    "Scan": _scan,
    "SequenceMap": _sequence_map,
}
