"""Which models of a checkout have to run, and why."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise

from msgspec import structs

from assay.errors import UsageError
from assay.fidelity.history.causes import changes_between
from assay.fidelity.results import ModelResult, Reason, Status
from assay.runtime.inputs.examples import Claim
from assay.settings import matches
from assay.tasks.execute.targets import has_same_targets
from assay.tasks.gate.contents import Contents
from assay.tasks.gate.last_night import LastNight
from assay.tasks.ingest.baselines import baseline_ids
from assay.tasks.ingest.claims import claims_of
from assay.tasks.records import FleetModel, Job, Outcome
from assay.text import suggestion
from assay.topological import reachable


@dataclass
class Selection:
    judged: set[str]
    """The ids that the gate answers for, those of missing models too."""
    reasons: dict[str, Reason] = field(default_factory=dict)
    """Why each model runs. One that is not judged is a baseline, or shares samples with one that is."""
    unchanged: dict[str, Outcome] = field(default_factory=dict)
    is_runtime: bool = False
    """The runtime is not that of the last night, so all run."""


def ids_matching(globs: Sequence[str], models: Collection[str]) -> set[str]:
    """All of them, if there is no glob. One that matches nothing is a mistake, which must not be a pass."""
    for glob in globs:
        if not any(matches(glob, model) for model in models):
            advice = suggestion(glob, sorted(models)[:10_000]) or " Write it from the root of the fleet."
            raise UsageError(f"--only {glob!r} matches no model of the checkout or of its fleet.{advice}")
    return {model for model in models if not globs or any(matches(glob, model) for glob in globs)}


def with_claims(models: Iterable[FleetModel], elsewhere: Iterable[str]) -> list[FleetModel]:
    """A model that a sparse checkout lacks keeps its claim on the samples of its folder."""
    absent = _grouped((one.rpartition("/")[0], one) for one in elsewhere)
    models = list(models)
    present = _grouped((one.place, one.id) for one in models)
    claims = dict[str, Claim]()
    for place in absent.keys() & present.keys():
        claims |= claims_of([*absent[place], *present[place]])
    return [
        replace(one, samples=replace(one.samples, claim=claims[one.id])) if one.id in claims else one
        for one in models
    ]


def select(
    job: Job,
    night: LastNight,
    models: Mapping[str, FleetModel],
    named: set[str],
    read: Callable[[list[FleetModel]], dict[str, Contents]],
) -> Selection:
    """The `named` models that have changed, and their variants, wherever those are."""
    fleet = _Fleet(job, night, models, named)
    wanted = _reached(_reached(named & models.keys(), fleet.dependents), fleet.needs)
    if job.target.python or job.runtime_version != night.stored.run.runtime_version:
        judged = named | _reached(named & models.keys(), fleet.dependents)
        return Selection(
            judged, {one: "runtime" if one in night.results else "new" for one in wanted}, is_runtime=True
        )
    contents = read([models[one] for one in sorted(wanted)])
    reasons = {one: reason for one in sorted(wanted) if (reason := fleet.reason_for(contents[one]))}
    reasons = {one: reasons.get(one, "full") for one in sorted(wanted)} if job.full else reasons
    kinds = set(reasons.values())
    if kinds & {"new", "model"}:  # Any of those may be the baseline that a bundle names by digests.
        linked = (one for one in wanted - reasons.keys() if contents[one].outcome.baseline_link)
        reasons |= {one: "baseline" for one in linked if "new" in kinds or not night.results[one].baseline}
    gone = {one for one in named - models.keys() if one in night.results}
    judged = named | _reached((named & reasons.keys()) | gone, fleet.dependents)
    for one in _reached(reasons, lambda one: fleet.dependents(one) & wanted) - reasons.keys():
        reasons[one] = "samples" if any(peer in reasons for peer in fleet.peers(one)) else "baseline"
    needed = _reached(judged & reasons.keys(), fleet.needs)
    unchanged = {one: _carried(night, contents[one]) for one in wanted - reasons.keys()}
    return Selection(judged, {one: why for one, why in reasons.items() if one in needed}, unchanged)


def _carried(night: LastNight, contents: Contents) -> Outcome:
    result = structs.replace(night.results[contents.outcome.model.id], cached=True)
    return Outcome(contents.outcome.model, result, is_judged=True)


@dataclass
class _Fleet:
    """The checkout beside the last night."""

    job: Job
    night: LastNight
    models: Mapping[str, FleetModel]
    named: set[str]

    def peers(self, model: str) -> set[str]:
        """Whose samples are whose is settled among all the peers of a folder, so they run together."""
        own = self.models.get(model)
        return self._peers[own.place] if own and own.shares_samples else set()

    def needs(self, model: str) -> set[str]:
        return self._next_peer[model] | (self._baselines(model) & self.models.keys())

    def dependents(self, model: str) -> set[str]:
        return self._next_peer[model] | self._variants[model]

    def reason_for(self, contents: Contents) -> Reason | None:
        """None if the last night's result still stands. The machine is no part of a change."""
        model, now = contents.outcome.model, contents.outcome.result
        if (last := self.night.results.get(model.id)) is None:
            return "new"
        changes = changes_between(last.provenance, now.provenance)
        is_unread = contents.outcome.is_judged and (now.status, now.message) != (last.status, last.message)
        is_revised = model.kind == "bundle" and now.revision_digest != last.revision_digest
        if is_unread or "model" in changes or bool(now.provenance.model) != bool(last.provenance.model):
            return "model"
        if "samples" in changes or not self._has_same_samples(contents, last):
            return "samples"
        if is_revised:
            return "model"
        if not self._has_same_baseline(model):
            return "baseline"
        return None if self._has_same_settings(model, now, last) else "settings"

    def _has_same_samples(self, contents: Contents, last: ModelResult) -> bool:
        model = contents.outcome.model
        if model.samples.sets and not self._has_same_claim(model):
            return False
        if not last.examples:  # It did not get as far as its data sets.
            return True
        baseline = self.night.results.get(model.baseline or "")
        measured, lent = (
            {one.digest for one in side.evaluations} if side else set() for side in (last, baseline)
        )
        return contents.data_sets is not None and measured - lent <= contents.data_sets <= measured

    def _has_same_claim(self, model: FleetModel) -> bool:
        if model.samples.claim is not self._last_claims[model.id]:
            return False
        return model.samples.claim is not Claim.PEER or model.place in self._with_same_peers

    def _has_same_baseline(self, model: FleetModel) -> bool:
        was_baseline = model.id in self._last_originals
        has_lost_its_part = (
            model.is_baseline != was_baseline and self.job.settings.for_model(model.id).fidelity
        )
        gone = self._absent(self._baselines(model.id) & self.named & self.night.results.keys())
        return model.baseline == self._last_baselines[model.id] and not (has_lost_its_part or gone)

    def _has_same_settings(self, model: FleetModel, now: ModelResult, last: ModelResult) -> bool:
        """Those of CUDA follow from the machine. Nothing shows whether a user's own metric has changed."""
        settings = self.job.settings
        before, after = (
            {
                key: value
                for key, value in one.provenance.settings.items()
                if key not in ("tf32", "repeatable")
            }
            for one in (last, now)
        )
        could_be_probed = model.kind != "bundle" and last.status is Status.PASS
        lacks_probes = could_be_probed and last.properties is None and settings.has_probes(model.id)
        is_redone = settings.for_model(model.id).metric or (lacks_probes and not last.probes_left_out)
        return before == after and not is_redone and has_same_targets(settings, last)

    def _absent(self, models: set[str]) -> set[str]:
        """Subtracting `keys()` would go through the whole fleet, and that for each model."""
        return {model for model in models if model not in self.models}

    def _baselines(self, model: str) -> set[str]:
        """A bundle names its baseline by digests, so only the last night tells which model that is."""
        last = self.night.results.get(model)
        found = (self.models[model].baseline, last.baseline.model if last and last.baseline else None)
        return set(filter(None, found))

    @cached_property
    def _variants(self) -> defaultdict[str, set[str]]:
        return _grouped((baseline, model) for model in self.models for baseline in self._baselines(model))

    @cached_property
    def _peers(self) -> defaultdict[str, set[str]]:
        return _grouped((one.place, one.id) for one in self.models.values() if one.shares_samples)

    @cached_property
    def _next_peer(self) -> defaultdict[str, set[str]]:
        """Round a ring, a walk reaches all the peers of a folder with one edge for each."""
        rings = map(sorted, self._peers.values())
        return _grouped(pair for ring in rings for pair in pairwise([ring[-1], *ring]))

    @cached_property
    def _last_folders(self) -> dict[str, list[str]]:
        places = _grouped((one.rpartition("/")[0], one) for one in self.night.stored.results)
        return {place: sorted(models) for place, models in places.items()}

    @cached_property
    def _last_claims(self) -> dict[str, Claim]:
        folders = map(claims_of, self._last_folders.values())
        return {model: claim for claims in folders for model, claim in claims.items()}

    @cached_property
    def _with_same_peers(self) -> set[str]:
        """The folders whose peers are last night's models, counting those that a sparse checkout lacks."""
        return {
            place
            for place, before in self._last_folders.items()
            if self._peers.get(place, set()) | self._absent(set(before) - self.named) == set(before)
        }

    @cached_property
    def _last_baselines(self) -> dict[str, str | None]:
        return baseline_ids(self.job.settings, self.night.stored.results)

    @cached_property
    def _last_originals(self) -> set[str | None]:
        return set(self._last_baselines.values())


def _grouped(pairs: Iterable[tuple[str, str]]) -> defaultdict[str, set[str]]:
    groups = defaultdict[str, set[str]](set)
    for key, member in pairs:
        groups[key].add(member)
    return groups


def _reached(starts: Iterable[str], edges: Callable[[str], set[str]]) -> set[str]:
    return set(reachable(starts, edges))
