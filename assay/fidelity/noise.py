"""Keep Assay's own choice of threads from failing a model.

ONNX Runtime sums in another order on another number of threads, and a deep model can turn that into more
than its tolerance. The nightly gives a model few threads, and most references were made on one a core.
"""

from collections.abc import Callable
from dataclasses import replace

from assay.fidelity.metrics.tolerances import QUIET_DB
from assay.fidelity.verdicts import Status
from assay.tasks.records import Case, Job

_THREADS = {0: "one thread a core", 1: "one thread"}


def on_threads_that_agree(job: Job, attempt: Callable[[Job], Case]) -> Case:
    """The first attempt, unless it misses by little and one on other threads does not miss at all."""
    first = attempt(job)
    if job.target.device != "cpu" or not (missed := _near_misses(first)):
        return first
    for threads, words in _THREADS.items():
        if threads != job.target.threads:
            again = attempt(replace(job, target=replace(job.target, threads=threads)))
            passed = {example.name for example in again.examples if example.status is Status.PASS}
            if missed <= passed and again.verdict and not again.verdict.status.is_bad:
                return again.warned(
                    f"{min(missed)}: it meets its tolerance on {words}, and just misses it on another "
                    "number of threads. Loosen the tolerance, or another machine may fail it."
                )
            if again.unsettled:
                first = first.shaken()
    return first


def _near_misses(case: Case) -> set[str]:
    """The examples that miss their references, if rounding could be all that is wrong with the model."""
    rows = [row for row in case.measurements if row.comparison == "reference"]
    broken = {(row.example, row.output) for row in rows if row.passed is False}
    near = {(row.example, row.output) for row in rows if row.metric == "sqnr_db" and row.value >= QUIET_DB}
    missed = {example for example, _ in broken}
    failed = {example.name for example in case.examples if example.status.is_bad}
    return missed if broken <= near and failed <= missed and not case.unsettled else set()
