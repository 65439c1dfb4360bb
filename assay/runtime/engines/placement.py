"""What the sessions of one piece of work did: where and how they ran, and whether the device failed them."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from assay.runtime.sandbox.child import retire
from assay.runtime.target import Target

Result = TypeVar("Result")


class PlacedNode(NamedTuple):
    provider: str
    op_type: str
    name: str


@dataclass
class PlacementLog:
    graphs: dict[tuple[PlacedNode, ...], None] = field(default_factory=dict)
    """Of the sessions that asked for more than the CPU. A graph that is loaded again counts once."""
    precisions: dict[Target, str] = field(default_factory=dict)
    """The floats in which each engine other than ONNX Runtime computed."""
    has_faulted: bool = False


_log: ContextVar[PlacementLog | None] = ContextVar("placement", default=None)


def watched(function: Callable[..., Result], *arguments: Any) -> tuple[Result, PlacementLog]:
    """The result of the call, and the log of the sessions that it made."""
    token = _log.set(log := PlacementLog())
    try:
        return function(*arguments), log
    finally:
        _log.reset(token)


def note_placement(ask: Callable[[], list[tuple[str, str, str]]]) -> None:
    if log := _log.get():
        log.graphs[tuple(map(PlacedNode._make, ask()))] = None


def note_precision(target: Target, precision: str) -> None:
    if log := _log.get():
        log.precisions[target] = precision


def note_fault() -> None:
    """After some CUDA errors every later call of the process fails, and a full arena is never given back."""
    retire()
    if log := _log.get():
        log.has_faulted = True
