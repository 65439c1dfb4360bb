"""Hold extension payloads to their JSON Schemas.

A schema is a small program: one pattern or one knot of references can run for years. Nothing can stop a
regular expression within a thread, so the work goes to a child process with a limit on processor time.
"""

import json
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec

from assay.errors import UsageError
from assay.protocol import limits
from assay.protocol.findings import Place

_CHILD = Path(__file__).with_name("payload_schemas_child.py")


@dataclass(frozen=True)
class ExtensionSchema:
    file: str
    document: Any
    depends_on: Sequence[str]


@dataclass(frozen=True)
class Objection:
    subject: str | int
    """The name of the extension whose schema is at fault, or the position of the payload that is."""
    at: Place
    """Within that schema or payload."""
    reason: str


def objections(
    schemas: Mapping[str, ExtensionSchema], payloads: Sequence[tuple[str, Any]]
) -> tuple[Objection, ...]:
    """Each payload comes with its extension's name. One whose schemas are faulty or absent is left alone."""
    if not schemas:
        return ()
    job = msgspec.json.encode({"schemas": schemas, "payloads": payloads})
    return _run_child(job, limits.MAX_SCHEMA_SECONDS)


@lru_cache(maxsize=8)
def _run_child(job: bytes, seconds: float) -> tuple[Objection, ...]:
    command = [sys.executable, "-P", str(_CHILD), str(seconds)]
    try:
        child = subprocess.run(command, input=job, capture_output=True, check=False)
    except OSError as cause:
        raise UsageError(f"The process that checks extension schemas cannot start: {cause}.") from cause
    # What follows the last newline is a line that the limit cut short.
    lines = [json.loads(line) for line in child.stdout.split(b"\n")[:-1]]
    if not lines:
        said = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise UsageError(f"The process that checks extension schemas failed: {said}. Reinstall Assay.")
    found = [Objection(subject, tuple(at), reason) for subject, at, reason in lines if reason]
    if child.returncode:
        reason = f"checking it did not end within the limit of {seconds:g} s of processor time"
        found.append(Objection(lines[-1][0], (), reason))
    return tuple(found)
