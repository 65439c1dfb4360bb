"""The revision, contract and example digests. Stores hold them, so no projection here may ever change."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from assay.protocol.canonical import canonical_json
from assay.protocol.file_bytes import FileBytes
from assay.protocol.hashing import digest_bytes
from assay.protocol.model.request import Request

_CONTRACT_PARTS = ("kind", "protocol_version", "source", "tied_weights")
_CONTRACT_MAPS = (
    "constants",
    "entrypoints",
    "environments",
    "extensions",
    "functions",
    "operators",
    "optimize",
    "state",
    "weights",
)
_CONTRACT_ROLES = ("model", "extension")
_FILE_IDENTITY = ("role", "format", "size_bytes", "digest")
_BINDING_MAPS = ("inputs", "weights", "state", "outputs")


@dataclass(frozen=True)
class Digests:
    revision: str
    contract: str
    examples: Mapping[str, str]


def compute_digests(request: Request, files: Mapping[str, FileBytes]) -> Digests:
    """Of an elaborated request, given the size and digest of each of its files."""
    revision = _revision_projection(request, files)
    return Digests(
        _digest(revision),
        _digest(_contract_projection(revision)),
        {name: _digest(_example_projection(revision, name)) for name in revision["examples"]},
    )


def _revision_projection(request: Request, files: Mapping[str, FileBytes]) -> dict[str, Any]:
    by_digest = {
        name: msgspec.structs.replace(
            file, content=msgspec.UNSET, size_bytes=files[name].size, digest=files[name].digest
        )
        for name, file in request.files.items()
    }
    projection: dict[str, Any] = msgspec.to_builtins(msgspec.structs.replace(request, files=by_digest))
    return projection


def _contract_projection(revision: dict[str, Any]) -> dict[str, Any]:
    contract = {part: revision[part] for part in _CONTRACT_PARTS}
    for part in _CONTRACT_MAPS:
        contract[part] = {name: _without_note(entry) for name, entry in revision[part].items()}
    files = revision["files"].items()
    contract["files"] = {name: _identity(file) for name, file in files if file["role"] in _CONTRACT_ROLES}
    return contract


def _example_projection(revision: dict[str, Any], name: str) -> dict[str, Any]:
    example = revision["examples"][name]
    sources = [binding["source"] for part in _BINDING_MAPS for binding in example.get(part, {}).values()]
    used = [source["file"] for source in sources if source["kind"] == "file"]
    return {
        "example": _without_note(example),
        "files": {file: _identity(revision["files"][file]) for file in used},
    }


def _without_note(entry: dict[str, Any]) -> dict[str, Any]:
    """Only the entry's own note: deeper down, "note" is a user's port name or setting."""
    return {key: value for key, value in entry.items() if key != "note"}


def _identity(file: dict[str, Any]) -> dict[str, Any]:
    return {key: file[key] for key in _FILE_IDENTITY}


def _digest(projection: dict[str, Any]) -> str:
    return digest_bytes(canonical_json(projection))
