"""The values of a run by name, in nested scopes, with a log of each change to a tensor."""

from collections import ChainMap
from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx

from assay.errors import UsageError
from assay.formats.values import Array, Value
from assay.onnx_walk import label
from assay.runtime.tracing.events import (
    Event,
    EventAction,
    EventKind,
    Location,
    describe_tensor,
    event_at,
    now_ns,
)
from assay.runtime.tracing.names import domain_name
from assay.runtime.tracing.value_types import EmptySequence

_MAIN_GRAPH = Location()
_FROM_OUTSIDE = (EventKind.INPUT, EventKind.INITIALIZER)


class ValueStore(MutableMapping[str, Value]):
    """In a subgraph, the values of the graphs around it can be read, and cannot be changed or removed."""

    def __init__(self, *, record_events: bool, record_values: bool) -> None:
        self.record_events = record_events
        self.record_values = record_values
        self.events: list[Event] = []
        self._values: ChainMap[str, Value] = ChainMap()
        self._scope = _MAIN_GRAPH
        self._running: tuple[int | None, onnx.NodeProto] | None = None

    def __getitem__(self, name: str) -> Value:
        return self._values[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self.put(name, value)

    def __delitem__(self, name: str) -> None:
        if not self.remove(name):
            raise KeyError(name)

    def __contains__(self, name: object) -> bool:
        return name in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    @property
    def tensors(self) -> dict[str, Array]:
        return {name: value for name, value in self._values.items() if isinstance(value, np.ndarray)}

    @property
    def sequences(self) -> dict[str, list[Value]]:
        return {name: value for name, value in self._values.items() if isinstance(value, list)}

    @property
    def maps(self) -> dict[str, dict[Any, Value]]:
        return {name: value for name, value in self._values.items() if isinstance(value, dict)}

    @property
    def location(self) -> Location:
        """The node that is running, and the subgraph that it is in."""
        if self._running is None:
            return self._scope
        (index, node), scope = self._running, self._scope
        named = label(node), domain_name(node.domain), node.op_type
        return Location(index, *named, scope.subgraph_node_index, scope.subgraph_attribute, scope.scope)

    def add(self, name: str, value: Any, kind: EventKind | str = EventKind.INPUT) -> None:
        """Hold a value under a name that is free."""
        if name in self._values.maps[0]:
            raise UsageError(f"The context already holds {name!r}. Use put to replace it.")
        self.put(name, value, kind)

    def put(self, name: str, value: Any, kind: EventKind | str = EventKind.INTERMEDIATE) -> None:
        """Hold a value, in place of any other of that name. A list is a sequence, and a dict a map."""
        own, value = self._values.maps[0], as_value(value)
        if self.record_events:
            self._log_put(name, own.get(name), value, EventKind(kind))
        own[name] = value

    def remove(self, name: str) -> bool:
        """Whether there was such a value."""
        own = self._values.maps[0]
        if name not in own:
            return False
        if isinstance(own.pop(name), np.ndarray) and self.record_events:
            self._log_removal(name)
        return True

    def clear(self) -> None:
        """Forget the values and the events. Settings, kernels, functions and plans stay."""
        self._values, self._scope, self._running, self.events = ChainMap(), _MAIN_GRAPH, None, []

    def _log_put(self, name: str, old: Value, new: Value, kind: EventKind) -> None:
        if isinstance(new, np.ndarray):
            action = EventAction.REPLACE if isinstance(old, np.ndarray) else EventAction.ADD
            place = self._scope if kind in _FROM_OUTSIDE else self.location
            about = describe_tensor(new, with_values=self.record_values)
            self.events.append(event_at(place, action, now_ns(), kind=kind, name=name, **about))
        elif isinstance(old, np.ndarray):
            self._log_removal(name)

    def _log_removal(self, name: str) -> None:
        self.events.append(event_at(self._scope, EventAction.REMOVE, now_ns(), name=name))

    @contextmanager
    def _inside(self, attribute: str, *, captures: bool) -> Iterator[None]:
        """A scope for a subgraph or a function of the running node. Its values end with it."""
        outer, caller = (self._values, self._scope, self._running), self.location
        step = ":".join(filter(None, (caller.node, attribute)))
        self._scope = Location(
            subgraph_node_index=caller.node_index,
            subgraph_attribute=attribute,
            scope=" > ".join(filter(None, (caller.scope, step))),
        )
        self._values, self._running = self._values.new_child() if captures else ChainMap(), None
        try:
            yield
            for name in list(self._values.maps[0]) if self.record_events else ():
                self.remove(name)
        finally:
            self._values, self._scope, self._running = outer


def as_value(given: Any) -> Value:
    """Numbers and strings become arrays. Arrays are not copied."""
    if given is None or isinstance(given, EmptySequence):
        return given
    if isinstance(given, list):
        return [as_value(member) for member in given]
    if isinstance(given, dict):
        return {key: as_value(member) for key, member in given.items()}
    array = np.asarray(given)
    if array.dtype.kind == "U":
        return array.astype(object)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
