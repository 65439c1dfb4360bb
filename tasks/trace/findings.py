"""What a trace has to say: where the time went, and where NaN and infinity began."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from assay.errors import AssayError, UnsupportedModelError
from assay.fidelity.metrics.tensors import nonfinite_fraction
from assay.formats.values import Value, tensors_of
from assay.onnx_walk import label
from assay.runtime.tracing.context import RuntimeContext
from assay.runtime.tracing.events import Event, EventAction, EventKind

MAX_EVENTS = 500_000
# onnx.reference loops over elements in Python.
_MOST_ELEMENTS_FOR_A_SECOND_OPINION = 2**18
_STORING = frozenset({"Constant", "ConstantOfShape"})


@dataclass(frozen=True, kw_only=True)
class NodeTime:
    node: str
    op_type: str
    scope: str
    runs: int
    seconds: float
    """Of all its runs. On the CPU, processor time."""


@dataclass(frozen=True, kw_only=True)
class NonFinite:
    """A tensor with NaN or infinity, and the node that made it."""

    tensor: str
    kind: EventKind
    node: str | None
    """None for an input or an initializer."""
    op_type: str | None
    scope: str
    dtype: str
    shape: tuple[int, ...]
    nan_count: int
    inf_count: int
    nonfinite_inputs: tuple[str, ...]
    reference_agrees: bool | None
    """Whether onnx.reference's result from the same inputs is not finite either. None if it was not asked."""


def node_times(events: Sequence[Event]) -> list[NodeTime]:
    """Slowest first. Control flow and calls are left out, since their nodes are listed."""
    durations: defaultdict[tuple[Any, ...], list[int]] = defaultdict(list)
    for event in _kernel_runs(events):
        # On a busy machine the clock would rank whichever node lost its core.
        spent = event.cpu_ns if event.device == "cpu" else event.duration_ns
        durations[event.scope, event.node, event.op_type, event.node_index].append(spent)
    times = [
        NodeTime(node=node, op_type=op_type, scope=scope, runs=len(runs), seconds=sum(runs) / 1e9)
        for (scope, node, op_type, _), runs in durations.items()
    ]
    return sorted(times, key=lambda time: -time.seconds)


def _kernel_runs(events: Sequence[Event]) -> Iterator[Event]:
    latest = None
    for event in events:
        if event.action is EventAction.RUN_NODE:
            # A node is logged as it ends, so the one before it lies in a deeper scope only if it is its own.
            if latest is None or len(latest.scope) <= len(event.scope):
                yield event
            latest = event


class Watching(RuntimeContext):
    """It looks at each tensor while the inputs that led to it are still held."""

    first_nan: NonFinite | None = None
    failed_node: str | None = None
    _made_infinity: NonFinite | None = None
    _stored_infinity: NonFinite | None = None

    @property
    def first_infinity(self) -> NonFinite | None:
        """Masks store infinities on purpose, which must not hide an overflow."""
        return self._made_infinity or self._stored_infinity

    def clear(self) -> None:
        super().clear()
        self.first_nan = self.failed_node = self._made_infinity = self._stored_infinity = None

    def run_node(self, node: onnx.NodeProto, index: int | None = None) -> None:
        if len(self.events) > MAX_EVENTS:
            raise UnsupportedModelError(
                f"The trace was stopped at {MAX_EVENTS:,} events. Look for a loop that never ends, "
                "or use a sample that takes fewer steps."
            )
        try:
            super().run_node(node, index)
        except AssayError:
            self.failed_node = self.failed_node or label(node)
            raise

    def put(self, name: str, value: Any, kind: EventKind | str = EventKind.INTERMEDIATE) -> None:
        super().put(name, value, kind)
        if not isinstance(value, np.ndarray):
            return
        event = self.events[-1]
        if event.nan_count and not self.first_nan:
            self.first_nan = self._finding(event)
        if event.inf_count and not self._made_infinity:
            if self._is_new(event):
                self._made_infinity = self._finding(event)
            elif not self._stored_infinity:
                self._stored_infinity = self._finding(event)

    def _operands(self, event: Event) -> dict[str, Value]:
        names = self._running[1].input if self._running and event.kind is EventKind.INTERMEDIATE else ()
        return {name: self[name] for name in names if name}

    def _is_new(self, event: Event) -> bool:
        if event.kind is not EventKind.INTERMEDIATE:
            return event.kind is EventKind.INPUT and not event.scope
        return event.op_type not in _STORING and not any(
            map(nonfinite_fraction, self._operands(event).values())
        )

    def _finding(self, event: Event) -> NonFinite:
        operands = self._operands(event)
        return NonFinite(
            tensor=event.name,
            kind=event.kind,
            node=event.node or None,
            op_type=event.op_type or None,
            scope=event.scope,
            dtype=event.dtype,
            shape=event.shape,
            nan_count=event.nan_count,
            inf_count=event.inf_count,
            nonfinite_inputs=tuple(name for name, value in operands.items() if nonfinite_fraction(value)),
            reference_agrees=self._second_opinion(event.name, operands),
        )

    def _second_opinion(self, name: str, operands: Mapping[str, Value]) -> bool | None:
        size = sum(tensor.size for tensor in tensors_of(dict(operands)))
        if not self._running or not 0 < size <= _MOST_ELEMENTS_FOR_A_SECOND_OPINION:
            return None
        if self.kernels == "reference" or self._running[1].op_type in _STORING:
            return None
        other = RuntimeContext(kernels="reference", opsets=self.opsets)
        other.update(operands)
        try:
            other.run_node(self._running[1])
        except AssayError:
            return None
        return bool(nonfinite_fraction(other[name]))
