"""Which model is each one's baseline."""

import posixpath
from collections.abc import Collection, Mapping

from assay.fidelity.checks.variant import Relation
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


def relation_of(settings: ModelSettings, model: str, baseline: Baseline) -> Relation:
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


def baseline_of(
    job: Job, variant: Outcome, wanted: str | None, fleet: Mapping[str, Outcome]
) -> Baseline | None:
    """Once the variant and the fleet are validated, since a bundle links to its baseline by digests."""
    if variant.baseline_link and job.settings.for_model(variant.model.id).baseline is None:
        return _by_contract(job, variant, fleet, *variant.baseline_link)
    return named_baseline(wanted, fleet) if wanted else None


def named_baseline(model: str, fleet: Mapping[str, Outcome]) -> Baseline:
    return Baseline(model, found.result, found) if (found := fleet.get(model)) else Baseline(model)


def _by_contract(
    job: Job, variant: Outcome, fleet: Mapping[str, Outcome], contract: str, revision: str | None
) -> Baseline:
    """A contract leaves the weights out, so several models can have it. A revision tells them apart."""
    in_fleet = ((outcome.result, outcome) for outcome in fleet.values())
    ledgers = every_ledger(job.history) if job.history else ()
    in_store = ((accepted.result, None) for ledger in ledgers for accepted in ledger.models.values())
    for candidates in (in_fleet, in_store):
        found = [
            (result, outcome)
            for result, outcome in candidates
            if result.contract_digest == contract
            and result.provenance.model != variant.result.provenance.model
        ]
        exact = [(result, outcome) for result, outcome in found if result.revision_digest == revision]
        if chosen := exact or (found if len({result.provenance.model for result, _ in found}) == 1 else []):
            return Baseline(contract, *chosen[0])
    return Baseline(contract)
