"""What the sessions of one piece of work did: where their nodes ran, and whether the device failed them."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from assay.runtime.sandbox.child import retire

Result = TypeVar("Result")


class PlacedNode(NamedTuple):
    provider: str
    op_type: str
    name: str


@dataclass
class Seen:
    graphs: dict[tuple[PlacedNode, ...], None] = field(default_factory=dict)
    """Of the sessions that asked for more than the CPU. A graph that is loaded again counts once."""
    has_faulted: bool = False


_seen: ContextVar[Seen | None] = ContextVar("seen", default=None)


def watched(function: Callable[..., Result], *arguments: Any) -> tuple[Result, Seen]:
    token = _seen.set(seen := Seen())
    try:
        return function(*arguments), seen
    finally:
        _seen.reset(token)


def note_placement(session: Any) -> None:
    # An older ONNX Runtime does not tell.
    if (seen := _seen.get()) and hasattr(session, "get_provider_graph_assignment_info"):
        parts = session.get_provider_graph_assignment_info()
        nodes = (
            PlacedNode(part.ep_name, one.op_type, one.name) for part in parts for one in part.get_nodes()
        )
        seen.graphs[tuple(nodes)] = None


def note_fault() -> None:
    """After some CUDA errors every later call of the process fails, and a full arena is never given back."""
    retire()
    if seen := _seen.get():
        seen.has_faulted = True
