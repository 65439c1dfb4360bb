"""Hashes of all that a result rests on, taken from listings alone. Equal stamps mean an equal result."""

import hashlib
import os
import platform
import sys
from collections.abc import Iterable, Mapping
from dataclasses import fields
from functools import cache
from importlib import metadata
from pathlib import Path

import msgspec

from assay import _version
from assay.fidelity.history.accepted import Accepted
from assay.fidelity.results import ModelResult
from assay.storage.backends.base import Entry, Source
from assay.storage.revisions import revision_key
from assay.storage.store import Store, blob_key
from assay.tasks.records import Case, Claim, Found, Job

_LIBRARIES = ("ml_dtypes", "numpy", "onnx", "onnx-ir", "protobuf", "torch")
# A setting that is not listed here is taken to bear on every result.
_NO_BEARING = {
    "fleet",
    "workers",
    "worker_wait",
    "scheduler",
    "prefect",
    "cache_size",
    "webhook",
    "reuse_days",
}
_COVERED_ELSEWHERE = {"device", "timeout", "memory_limit", "models"}


def stamp_of(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


def environment_stamp(job: Job, machines: Iterable[str]) -> str:
    """`machines` describe the devices that the work can land on."""
    left_out = _NO_BEARING | _COVERED_ELSEWHERE
    settings = {key.name: getattr(job.settings, key.name) for key in fields(job.settings)}
    bearing = {name: value for name, value in settings.items() if name not in left_out}
    return stamp_of(software_stamp(), job.runtime_version, sorted(set(machines)), bearing)


@cache
def software_stamp() -> str:
    """Assay's code counts, not its version number: an install from git changes the one without the other."""
    code, root = hashlib.sha256(), Path(_version.__file__).parent
    for package in sorted(path for path in root.iterdir() if path.name != "__pycache__"):
        for path in sorted(package.rglob("*.py")) if package.is_dir() else [package]:
            code.update(path.read_bytes())
    versions = [_version_of(library) for library in _LIBRARIES]
    return stamp_of(code.hexdigest(), sys.version_info[:2], platform.system(), versions)


def setup_stamps(job: Job, environment: str, models: Iterable[Found]) -> dict[str, str]:
    """By id: all that decides how a model runs, except its external data, which only its bytes name."""
    models = list(models)
    peers: dict[str, list[Found]] = {}
    for found in models:
        if found.claim is Claim.PEER:
            peers.setdefault(found.place, []).append(found)
    shared = {folder: stamp_of(group) for folder, group in peers.items()}
    return {
        found.id: stamp_of(
            environment,
            found,
            shared[found.place] if found.claim is Claim.PEER and found.samples else None,
            job.settings.for_model(found.id),
            job.settings.models.get(found.id),
        )
        for found in models
    }


def run_stamp(case: Case, source: Source, entries: Mapping[str, Entry]) -> str:
    """Whether external data may be read depends on where the links to it, and to its model, lead."""
    if case.found.archive or not case.data_keys:  # An archive's own entry covers all that is in it.
        return stamp_of(case.setup)
    paths = filter(None, map(source.local_path, (case.found.key, *case.data_keys)))
    return stamp_of(case.setup, [entries.get(key) for key in case.data_keys], [*map(os.path.realpath, paths)])


def result_stamp(own: str, baseline: str | None, accepted: Accepted | None) -> str:
    """`own` and `baseline` are run stamps."""
    held_to = (
        accepted and hashlib.sha256(msgspec.json.encode(accepted.result, order="deterministic")).hexdigest()
    )
    return stamp_of(own, baseline, held_to)


def published_stamps(store: Store | None, results: Iterable[ModelResult]) -> dict[str, str]:
    """By id: the sizes of the files that the store holds for each result."""
    keys = {result.model: _keys_published_for(result) for result in results}
    sizes = store.backend.sizes(set[str]().union(*keys.values())) if store else {}
    return {model: stamp_of([sizes.get(key) for key in own]) for model, own in keys.items()}


def _keys_published_for(result: ModelResult) -> list[str]:
    sides = (
        side
        for one in (*result.examples, *result.replays)
        for side in (one.inputs, one.references, one.outputs)
    )
    digests = {value.digest for side in sides for value in side.values() if not value.private}
    documents = [result.workload, result.digests, result.baseline.evidence if result.baseline else None]
    digests.update(result.files.values(), filter(None, documents))
    revision = [revision_key(result.name, result.version)] if result.name and result.version else []
    return [*map(blob_key, sorted(digests)), *revision]


def _version_of(library: str) -> str | None:
    try:
        return metadata.version(library)
    except metadata.PackageNotFoundError:
        return None
