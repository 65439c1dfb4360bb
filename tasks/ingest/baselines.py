"""Find each variant's baseline, and compare the two."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import chain

from assay.errors import AssayError, MissingValueError, OutsideFaultError, StorageError
from assay.fidelity.history.agreements import Compared, decline_of, with_history_limits
from assay.fidelity.results import BaselineResult, ModelResult, inputs_key
from assay.fidelity.verdicts import Status, Verdict, worst
from assay.runtime.sandbox.parent import SandboxError
from assay.settings import Settings
from assay.storage.history import every_ledger
from assay.tasks.baseline_trial import Pair, compare_pairs
from assay.tasks.execute import run_contained, subject_of
from assay.tasks.records import Case, Job
from assay.tasks.worker.blobs import fetched

_VARIANT = re.compile(r"model_.+\.onnx", re.IGNORECASE)


@dataclass(frozen=True)
class Pairing:
    variant: Case
    wanted: str
    """What names the baseline: an id, or a contract digest."""
    result: ModelResult | None
    case: Case | None
    """None for a baseline that only the store knows."""

    @property
    def size(self) -> int:
        return self.variant.size


class Baselines:
    """Which model of a fleet the settings, or its name, make each one's baseline."""

    def __init__(self, settings: Settings, models: Collection[str]) -> None:
        self._settings, self._models = settings, models
        self._by_folded_id = {model.lower(): model for model in models}

    def of(self, model: str) -> str | None:
        """An id, which the fleet may lack if the settings gave it, or set limits against it."""
        folder, _, name = f"/{model}".rpartition("/")
        own = self._settings.for_model(model)
        if (named := own.baseline) is None:
            if not _VARIANT.fullmatch(name):
                return None
            usual = f"{folder}/model.onnx"[1:]
            return self._by_folded_id.get(usual.lower(), usual if own.fidelity else None)
        chosen = beside if (beside := f"{folder}/{named}"[1:]) in self._models else named
        return chosen if named and chosen != model else None


def pairings(job: Job, cases: Sequence[Case]) -> Iterator[Pairing]:
    by_id = {case.found.id: case for case in cases}
    baselines = Baselines(job.settings, by_id)
    for case in cases:
        if not any(example.outputs for example in case.examples):
            continue
        if case.baseline_link and job.settings.for_model(case.found.id).baseline is None:
            yield _by_contract(job, case, cases, *case.baseline_link)
        elif wanted := baselines.of(case.found.id):
            found = by_id.get(wanted)
            yield Pairing(case, wanted, found.result() if found else None, found)


def _by_contract(
    job: Job, variant: Case, cases: Sequence[Case], contract: str, revision: str | None
) -> Pairing:
    """A contract leaves the weights out, so several models can have it. A revision tells them apart."""
    in_fleet = (
        (case.result(), case) for case in cases if case.contract_digest == contract and case is not variant
    )
    ledgers = every_ledger(job.store) if job.store else ()
    in_store = ((accepted.result, None) for ledger in ledgers for accepted in ledger.models.values())
    for candidates in (in_fleet, in_store):
        found = [
            (result, case)
            for result, case in candidates
            if result.contract_digest == contract and result.provenance.model != variant.provenance.model
        ]
        exact = [(result, case) for result, case in found if result.revision_digest == revision]
        if chosen := exact or (found if len({result.provenance.model for result, _ in found}) == 1 else []):
            return Pairing(variant, contract, *chosen[0])
    return Pairing(variant, contract, None, None)


def compare_with_baseline(job: Job, pairing: Pairing) -> Case:
    case, baseline = pairing.variant, pairing.result
    limits = job.settings.for_model(case.found.id).fidelity
    try:
        if baseline is None:
            raise MissingValueError("No one model of the fleet or the store is that one.")
        if baseline.outside_fault:
            raise OutsideFaultError(f"Its baseline {baseline.model} could not be judged. {baseline.message}")
        compared = _compare(job, pairing, baseline, limits)
    except StorageError:
        raise
    except OutsideFaultError as error:
        return case.ended_by(error)
    except AssayError as error:
        cause = f"Running the two {error}." if isinstance(error, SandboxError) else str(error)
        message = f"It could not be compared with its baseline {pairing.wanted}. {cause}"
        if isinstance(error, SandboxError) or (pairing.case and not pairing.case.is_lasting):
            case = case.shaken()
        # A limit that could not be applied is not a limit met.
        return _judged(case, Verdict(Status.INCONCLUSIVE, message)) if limits else case.warned(message)
    return _noted(case, baseline, compared, limits)


def _compare(job: Job, pairing: Pairing, baseline: ModelResult, limits: str | None) -> list[Compared]:
    variant = pairing.variant
    known = {inputs_key(one.inputs): one for one in (*baseline.replays, *baseline.examples) if one.outputs}
    if not known and baseline.status is not Status.SKIPPED:
        raise MissingValueError(f"That model's status is {baseline.status}.")
    pairs = [
        Pair(example, known.get(inputs_key(example.inputs)), is_replay)
        for is_replay, examples in ((False, variant.examples), (True, variant.replays))
        for example in examples
        if example.outputs
    ]
    wanted = chain.from_iterable(
        [*pair.ours.outputs.values(), *(pair.theirs.outputs if pair.theirs else pair.ours.inputs).values()]
        for pair in pairs
    )
    # A private output of a replay is had only by running its inputs again.
    replayed = (one for one in variant.replays if any(value.private for value in one.outputs.values()))
    wanted = chain(wanted, *(one.inputs.values() for one in replayed))
    with fetched(job.store, job.run_id, wanted) as blobs, ExitStack() as stack:
        must_run = not all(pair.is_stored(blobs) for pair in pairs)
        subjects = [
            stack.enter_context(subject_of(job, case)) if must_run and case else None
            for case in (variant, pairing.case)
        ]
        return run_contained(job, variant, compare_pairs, pairs, blobs, *subjects, limits, runs=2)


def _noted(case: Case, baseline: ModelResult, compared: list[Compared], limits: str | None) -> Case:
    agreements = tuple(agreement for one in compared for agreement in one.agreements)
    rows = [row for one in compared for row in one.judgement.measurements]
    past = case.accepted.result.baseline if case.accepted else None
    # On its first night with this baseline, tonight is the history.
    accepted = past.agreements if past and past.agreements and past.model == baseline.model else agreements
    if limits:
        failures = [one.judgement.verdict for one in compared if one.judgement.verdict.status is Status.FAIL]
        case = _judged(case, *failures)
    else:
        rows = with_history_limits(rows, agreements, accepted)
    result = BaselineResult(
        model=baseline.model,
        model_digest=baseline.provenance.model,
        contract_digest=baseline.contract_digest,
        agreements=agreements,
        decline="" if limits else decline_of(baseline.model, agreements, accepted),
    )
    return replace(case, baseline=result, measurements=(*case.measurements, *rows))


def _judged(case: Case, *verdicts: Verdict) -> Case:
    return replace(case, verdict=worst(filter(None, [case.verdict, *verdicts])))
