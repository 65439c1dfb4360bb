"""Which model is each one's baseline."""

import re
from collections.abc import Collection, Mapping

from assay.settings import Settings
from assay.storage.history import every_ledger
from assay.tasks.records import Baseline, Job, Outcome

_VARIANT = re.compile(r"model_.+\.onnx|model([._].+)?\.ort", re.IGNORECASE)


def baseline_ids(settings: Settings, models: Collection[str]) -> dict[str, str | None]:
    """By the settings or by name. The fleet may lack one that the settings give, or set limits against."""
    known, by_folded_id = set(models), {model.lower(): model for model in models}

    def id_for(model: str) -> str | None:
        folder, _, name = f"/{model}".rpartition("/")
        own = settings.for_model(model)
        if (named := own.baseline) is None:
            if not _VARIANT.fullmatch(name):
                return None
            usual = f"{folder}/model.onnx"[1:]
            return by_folded_id.get(usual.lower(), usual if own.fidelity else None)
        chosen = beside if (beside := f"{folder}/{named}"[1:]) in known else named
        return chosen if named and chosen != model else None

    return {model: id_for(model) for model in models}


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
