"""Hashes of all that a result rests on, taken from listings alone. Equal stamps mean an equal result."""

import hashlib
import os
import platform
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import fields
from datetime import datetime
from functools import cache
from pathlib import Path

import msgspec

from assay import _version
from assay.errors import AssayError
from assay.fidelity.history.accepted import Accepted
from assay.runtime.engines.ort.wheels import installed_version
from assay.storage.backends.base import Source
from assay.tasks.evaluate.files import stated_data
from assay.tasks.records import FleetModel, Job, Outcome

LIBRARIES = ("ml_dtypes", "numpy", "onnx", "onnx-ir", "protobuf", "torch")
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


class Stamp(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """What a later night needs in order to tell whether a result still stands."""

    key: str
    ran_at: datetime
    data_keys: tuple[str, ...]
    stored_files: tuple[tuple[str, int], ...]
    published: str = ""
    """The stamp of the sizes of its files in the store. Empty until the run is recorded."""


def stamp_for(job: Job, outcome: Outcome, baseline: FleetModel | None, accepted: Accepted | None) -> Stamp:
    key = result_key(job.source, outcome.model, baseline, accepted)
    return Stamp(key, job.started_at, outcome.model.data_keys, outcome.stored_files)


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
    versions = [installed_version(library) for library in LIBRARIES]
    return stamp_of(code.hexdigest(), sys.version_info[:2], platform.system(), versions)


def setup_keys(job: Job, environment: str, models: Sequence[FleetModel]) -> dict[str, str]:
    """By id: all that decides how a model runs, except its external data, which only its bytes name."""
    own = {
        one.id: stamp_of(
            one.id, one.kind, one.key, one.archive, one.files, one.samples, one.candidates, one.problem
        )
        for one in models
    }
    peers = defaultdict[str, list[str]](list)
    for model in models:
        if model.shares_samples:
            peers[model.place].append(own[model.id])
    shared = {place: stamp_of(group) for place, group in peers.items()}
    return {
        model.id: stamp_of(
            environment,
            own[model.id],
            shared[model.place] if model.shares_samples else None,
            own_settings := job.settings.for_model(model.id),
            model.is_baseline and bool(own_settings.fidelity),
            job.settings.models.get(model.id),
            _stated_data(job, model) if own_settings.data else None,
        )
        for model in models
    }


def _stated_data(job: Job, model: FleetModel) -> object:
    """What is wrong with it is for the model's own task to report."""
    try:
        return stated_data(job, model)
    except AssayError:
        return job.run_id


def result_key(
    source: Source, model: FleetModel, baseline: FleetModel | None, accepted: Accepted | None
) -> str:
    """Both models have their external data among their files."""
    held_to = (
        accepted and hashlib.sha256(msgspec.json.encode(accepted.result, order="deterministic")).hexdigest()
    )
    return stamp_of(_files_stamp(source, model), baseline and _files_stamp(source, baseline), held_to)


def _files_stamp(source: Source, model: FleetModel) -> object:
    """Whether external data may be read depends on where the links to it, and to its model, lead."""
    if model.archive or not model.data_keys:  # An archive's own entry covers all that is in it.
        return model.cache_key
    entries = {entry.key: entry for entry in model.files}
    paths = filter(None, map(source.local_path, (model.key, *model.data_keys)))
    return model.cache_key, [entries.get(key) for key in model.data_keys], [*map(os.path.realpath, paths)]
