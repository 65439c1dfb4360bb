"""Compare: hold each model's outputs against its accepted ones, and each variant's against its baseline's."""

from assay.tasks.drift import measure_drift, needs_second_look, settle_by_digest
from assay.tasks.ingest.baselines import compare_with_baseline, pairings
from assay.tasks.locate import locate_regressions
from assay.tasks.records import Case, Job, Spread, advance
from assay.tasks.targets import compare_targets


def compare(job: Job, spread: Spread, cases: list[Case]) -> list[Case]:
    cases = advance(spread, measure_drift, job, list(map(settle_by_digest, cases)), needs_second_look)
    compared = {
        case.found.id: case for case in spread(compare_with_baseline, job, list(pairings(job, cases)))
    }
    cases = compare_targets(job, spread, [compared.get(case.found.id, case) for case in cases])
    return locate_regressions(job, spread, cases)
