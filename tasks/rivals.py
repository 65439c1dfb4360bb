"""Settle whose samples are whose, where several models share a folder and none is model.onnx."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import TypeVar

from assay.errors import AssayError, OutsideFaultError
from assay.fidelity.results import Status
from assay.formats.samples.sets import SampleSet
from assay.tasks.convert.workloads import Fit, try_samples
from assay.tasks.execute.examples import execute
from assay.tasks.pipeline import run_stages
from assay.tasks.plan import expected_memory
from assay.tasks.provenance import first_outcome
from assay.tasks.records import FleetModel, Job, Outcome, Problem
from assay.tasks.spread import Spread, Work
from assay.tasks.worker.local_model import LocalModel

_Finding = TypeVar("_Finding")
_Takers = dict[tuple[str, str, int | None], set[str]]
"""The ids of the models that take a file, by its folder, its path and the iteration in it."""


def with_rivals(
    job: Job, spread: Spread, models: Sequence[FleetModel], *, may_run: Callable[[FleetModel], bool] = bool
) -> list[FleetModel]:
    """Each model that shares its folder's samples learns which of them may be another model's.

    References that fit several models are no model's if all contradict them. Those that `may_run` are tried.
    """
    peers = {model.id: model for model in models if model.shares_samples}
    fits = _each(job, spread, try_samples, Fit(), list(peers.values()))
    unread = {
        peers[model].place: f"{model}. {fit}"
        for model, fit in reversed(fits.items())
        if isinstance(fit, OutsideFaultError)
    }
    referenced = {model: fit.referenced for model, fit in fits.items() if isinstance(fit, Fit)}
    takers, whole = _takers(peers, referenced), defaultdict[str, set[str]](set)
    for model, fit in fits.items():
        whole[peers[model].place] |= fit.whole_files if isinstance(fit, Fit) else frozenset()
    rivals = [peers[one] for one, sets in referenced.items() if _shared(peers[one], sets, takers)]
    failed = _each(job, spread, _contradicted, frozenset[str](), list(filter(may_run, rivals)))
    for model, names in failed.items():
        if isinstance(names, frozenset):
            referenced[model] = tuple(one for one in referenced[model] if one.name not in names)
    contestants = _takers(peers, referenced)

    def settled(peer: FleetModel) -> FleetModel:
        if isinstance(fit := fits[peer.id], AssayError):
            return replace(peer, problem=Problem.of(fit))
        sets = (*peer.samples.sets, *fit.referenced)
        candidates = {entry.key.removeprefix(peer.folder) for entry in peer.candidates}
        return replace(
            peer,
            rivalled_samples=_shared(peer, sets, takers),
            contested_samples=_shared(peer, sets, contestants),
            taken_files=frozenset(whole[peer.place] & candidates),
            unread_peer=unread.get(peer.place, ""),
        )

    return [settled(model) if model.id in peers else model for model in models]


def _takers(peers: Mapping[str, FleetModel], sets: Mapping[str, Sequence[SampleSet]]) -> _Takers:
    takers: _Takers = defaultdict(set)
    for model, own in sets.items():
        for samples in own:
            takers[_key(peers[model], samples)].add(model)
    return takers


def _key(model: FleetModel, samples: SampleSet) -> tuple[str, str, int | None]:
    """The last file is one of references. Two models can share their inputs and not those."""
    return model.place, samples.files[-1], samples.iteration


def _shared(model: FleetModel, sets: Sequence[SampleSet], takers: _Takers) -> frozenset[str]:
    return frozenset(one.name for one in sets if not takers[_key(model, one)] <= {model.id})


def _each(
    job: Job,
    spread: Spread,
    find: Callable[[LocalModel], _Finding],
    nothing: _Finding,
    models: list[FleetModel],
) -> dict[str, _Finding | AssayError]:
    """By id. This work is sent to any worker, so it runs on the CPU."""
    work = [Work(one.id, one, one.size, expected_memory(one)) for one in models]
    job = replace(job, target=replace(job.target, device="cpu"), settings=replace(job.settings, probes=False))
    found = spread(partial(_try_batch, find, nothing), job, work)
    return {one.id: found[place] for place, one in enumerate(models)}


def _try_batch(
    find: Callable[[LocalModel], _Finding],
    nothing: _Finding,
    job: Job,
    models: list[FleetModel],
    _needed: object,
) -> list[_Finding | AssayError]:
    """A model's own fault is for its check to report. An outside fault hides what there is to find."""
    findings: dict[str, _Finding | AssayError] = {}

    def stage(local: LocalModel, outcome: Outcome) -> Outcome:
        findings[local.model.id] = find(local)
        return outcome

    for model in models:
        with ExitStack() as stack:
            result = run_stages(LocalModel(job, model, stack), first_outcome(job, model), stage).result
        findings.setdefault(model.id, OutsideFaultError(result.message) if result.outside_fault else nothing)
    return list(findings.values())


def _contradicted(local: LocalModel) -> frozenset[str]:
    """The names of the samples on which the model runs and fails."""
    try_samples(local)
    examples = execute(local, first_outcome(local.job, local.model)).result.examples
    return frozenset(one.name for one in examples if one.status is Status.FAIL)
