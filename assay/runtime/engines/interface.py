"""What a package implements to add an engine. `docs/reference/engines.md` has an example."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

ENTRY_POINTS = "assay.engines"
"""The group. An entry point's name is the engine's, and its object makes an `Engine` from no arguments."""


class EngineSession(Protocol):
    """One loaded model."""

    @property
    def precision(self) -> str:
        """The floats in which it computes a float32 node, such as "float32" or "bfloat16"."""

    def run(self, inputs: Mapping[str, Any]) -> Mapping[str, Any]:
        """Every output by its name in the graph. A tensor is a numpy array, and a sequence a list."""


class Engine(Protocol):
    """It is made and used in the sandbox, so a crash or a hang costs one model."""

    @property
    def version(self) -> str: ...

    def load(self, model: Path, *, threads: int, options: Mapping[str, str]) -> EngineSession:
        """An ONNX file, which stays for as long as the session does. 0 `threads` is one a core.

        Any exception here makes the model `unsupported`, as `NotImplementedError` does in a run.
        """
