"""A request together with the files that travel with it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Bundle:
    """A workload as written: parsed JSON, not yet checked, with no default filled in."""

    request: Any
    objects: Mapping[str, bytes | Path] = field(default_factory=dict)
    """The bytes of each file that travels by digest, in memory or on disk, by file name."""
    private: Path | None = None
    """The folder of local values. Nothing in it is ever published."""
