"""What a trace records. An event describes a tensor, and never holds one."""

import math
import time
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np

from assay.formats.values import Array, element_name

VALUE_LIMIT = 8

# One steady clock for starts and durations, so that a subgraph's events lie within those of its node.
_EPOCH_NS = time.time_ns() - time.perf_counter_ns()


class EventAction(StrEnum):
    ADD = "add"
    REPLACE = "replace"
    REMOVE = "remove"
    RUN_NODE = "run_node"


class EventKind(StrEnum):
    UNKNOWN = "unknown"
    INITIALIZER = "initializer"
    INPUT = "input"
    INTERMEDIATE = "intermediate"
    OUTPUT = "output"
    """What a subgraph or a function hands back to its caller."""


@dataclass(frozen=True, slots=True)
class Location:
    """Where a run is. The fields mean what those of an `Event` do."""

    node_index: int | None = None
    node: str = ""
    op_domain: str = ""
    op_type: str = ""
    subgraph_node_index: int | None = None
    subgraph_attribute: str = ""
    scope: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class Event:
    action: EventAction
    kind: EventKind = EventKind.UNKNOWN
    timestamp_ns: int
    """Since the Unix epoch. For a node, its start."""
    duration_ns: int = 0
    cpu_ns: int = 0
    """The processor time within the duration, which other work on the machine does not stretch."""
    device: str = "cpu"

    name: str = ""
    """The tensor's."""
    dtype: str = ""
    shape: tuple[int, ...] = ()
    nbytes: int = 0
    nan_count: int = 0
    inf_count: int = 0
    values: tuple[float, ...] = ()
    string_values: tuple[str, ...] = ()

    node_index: int | None = None
    """The node's position in its own graph or function. None for an input or an initializer."""
    node: str = ""
    op_domain: str = ""
    op_type: str = ""
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()

    subgraph_node_index: int | None = None
    """The position of the node that holds this subgraph or calls this function. None in the main graph."""
    subgraph_attribute: str = ""
    """Such as `body` or `then_branch`. Empty in the main graph and directly in a function."""
    scope: str = ""
    """Every node and attribute on the way here, such as `outer:body > inner:then_branch`."""

    @property
    def truncated(self) -> bool:
        """Whether the tensor has more elements than an event can hold."""
        return math.prod(self.shape) > VALUE_LIMIT


def now_ns() -> int:
    return _EPOCH_NS + time.perf_counter_ns()


def event_at(place: Location, action: EventAction, timestamp_ns: int, **more: Any) -> Event:
    return Event(
        action=action,
        timestamp_ns=timestamp_ns,
        node_index=place.node_index,
        node=place.node,
        op_domain=place.op_domain,
        op_type=place.op_type,
        subgraph_node_index=place.subgraph_node_index,
        subgraph_attribute=place.subgraph_attribute,
        scope=place.scope,
        **more,
    )


def describe_tensor(tensor: Array, *, with_values: bool) -> dict[str, Any]:
    """The fields of an event that adds the tensor."""
    dtype = element_name(tensor.dtype)
    fields: dict[str, Any] = {"dtype": dtype, "shape": tensor.shape, "nbytes": tensor.nbytes}
    if dtype == "string":
        return fields | {"string_values": tuple(map(str, tensor.flat[:VALUE_LIMIT])) if with_values else ()}
    with np.errstate(all="ignore"):
        if tensor.dtype.kind not in "biu" and (bad := tensor.size - np.count_nonzero(np.isfinite(tensor))):
            nans = int(np.count_nonzero(np.isnan(tensor)))
            fields |= {"nan_count": nans, "inf_count": int(bad) - nans}
        if with_values:
            first = np.asarray(tensor.flat[:VALUE_LIMIT])
            fields["values"] = tuple(
                (abs(first) if first.dtype.kind == "c" else first).astype(float).tolist()
            )
    return fields
