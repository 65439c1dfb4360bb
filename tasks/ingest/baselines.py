"""Which model is each one's baseline."""

import posixpath
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from functools import cached_property
from typing import TYPE_CHECKING

from assay.fidelity.results import ModelResult
from assay.settings import ModelSettings, Settings
from assay.storage.history import every_ledger
from assay.tasks.ingest.variant_names import (
    baselines_by_name,
    is_ambiguous,
    is_stated,
    is_version_of,
    stem_of,
)
from assay.tasks.records import Baseline, Job, Outcome

if TYPE_CHECKING:
    from assay.fidelity.checks.variant import Relation

_Holder = tuple[ModelResult, Outcome | None]


def baseline_ids(settings: Settings, models: Collection[str]) -> dict[str, str | None]:
    """By the settings or by name. The fleet may lack one that the settings give."""
    known, by_name = set(models), baselines_by_name(models)

    def id_for(model: str) -> str | None:
        if (named := settings.for_model(model).baseline) is None:
            return by_name.get(model)
        folder, file = posixpath.split(model)
        named = named.replace("{stem}", stem_of(file)).replace("{name}", file).replace("\\", "/")
        beside = posixpath.normpath(posixpath.join(folder, named))
        chosen = beside if beside in known or named.startswith(("./", "../")) else named
        return chosen if named and chosen != model else None

    found = {model: id_for(model) for model in models}
    # A pattern that covers a whole folder also covers the baseline, and finds nothing for that.
    originals = {one for one in set(found.values()) & known if one and found[one] not in known}
    return found | {one: None for one in originals if "{" in (settings.for_model(one).baseline or "")}


def relation_of(settings: ModelSettings, model: str, baseline: Baseline) -> "Relation":
    if (
        baseline.result is None or baseline.name != baseline.result.model
    ):  # A bundle names it by its contract.
        return "variant"
    if is_version_of(model, baseline.name) and not is_stated(model, baseline.name):
        return "version"
    if settings.baseline:
        return "variant"
    if not is_stated(model, baseline.name):
        return "likely variant"
    return "variant if narrower" if is_ambiguous(model) else "variant"


def baselines_of(
    job: Job, variants: Sequence[tuple[Outcome, str | None]], fleet: Mapping[str, Outcome]
) -> Iterator[Baseline | None]:
    """Once the variants and the fleet are validated, since a bundle links to its baseline by digests.

    Each variant comes with the id that its name or the settings give.
    """
    holders = _Holders(job, fleet, {link[0] for variant, _ in variants if (link := variant.baseline_link)})
    for variant, wanted in variants:
        if variant.baseline_link and job.settings.for_model(variant.model.id).baseline is None:
            yield _by_contract(variant, holders, *variant.baseline_link)
        else:
            yield named_baseline(wanted, fleet) if wanted else None


def named_baseline(model: str, fleet: Mapping[str, Outcome]) -> Baseline:
    return Baseline(model, found.result, found) if (found := fleet.get(model)) else Baseline(model)


class _Holders:
    """The models that have some contracts. The fleet and the store are each gone through once, if at all."""

    def __init__(self, job: Job, fleet: Mapping[str, Outcome], contracts: Set[str]) -> None:
        self._job, self._fleet, self._contracts = job, fleet, contracts

    def of(self, contract: str) -> Iterator[list[_Holder]]:
        """Those of tonight's fleet, and then those of the store."""
        yield self._in_fleet[contract]
        yield self._in_store[contract]

    @cached_property
    def _in_fleet(self) -> Mapping[str, list[_Holder]]:
        return self._grouped((outcome.result, outcome) for outcome in self._fleet.values())

    @cached_property
    def _in_store(self) -> Mapping[str, list[_Holder]]:
        ledgers = every_ledger(self._job.history) if self._job.history else ()
        return self._grouped((one.result, None) for ledger in ledgers for one in ledger.models.values())

    def _grouped(self, holders: Iterable[_Holder]) -> Mapping[str, list[_Holder]]:
        groups: dict[str, list[_Holder]] = {contract: [] for contract in self._contracts}
        for holder in holders:
            groups.get(holder[0].contract_digest or "", []).append(holder)
        return groups


def _by_contract(variant: Outcome, holders: _Holders, contract: str, revision: str | None) -> Baseline:
    """A contract leaves the weights out, so several models can have it. A revision tells them apart."""
    for candidates in holders.of(contract):
        found = [one for one in candidates if one[0].provenance.model != variant.result.provenance.model]
        exact = [(result, outcome) for result, outcome in found if result.revision_digest == revision]
        if chosen := exact or (found if len({result.provenance.model for result, _ in found}) == 1 else []):
            return Baseline(contract, *chosen[0])
    return Baseline(contract)
