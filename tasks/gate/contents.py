"""Learn the digests of a checkout's models without running them. Its files' times say nothing."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import cache
from typing import NamedTuple

from assay.errors import AssayError
from assay.protocol.hashing import digest_file
from assay.tasks.convert.workloads import identify
from assay.tasks.evaluate.files import opened
from assay.tasks.evaluate.planning import data_of
from assay.tasks.pipeline import run_stages
from assay.tasks.provenance import first_outcome
from assay.tasks.records import DataSource, FleetModel, Job, Outcome
from assay.tasks.validate import validate
from assay.tasks.worker.local_model import LocalModel

# A thread can need a sandbox, whose start costs more than hashing this much.
_BYTES_FOR_A_THREAD = 256 << 20


class Contents(NamedTuple):
    outcome: Outcome
    """Its result has the digests, and its model has the files that were found."""
    data_sets: frozenset[str] | None
    """Their digests. None if one cannot be read."""


def contents_of(job: Job, models: Sequence[FleetModel]) -> dict[str, Contents]:
    """By id. This is the nightly's own first step, so both find the same files."""

    @cache
    def digest_of(source: DataSource) -> str:
        with opened(job, source) as data:
            return digest_file(data.path)

    def read(model: FleetModel) -> Contents:
        with ExitStack() as stack:
            local = LocalModel(job, model, stack)
            outcome = run_stages(local, first_outcome(job, model), identify, validate)
            with suppress(AssayError, OSError):
                return Contents(outcome, frozenset(map(digest_of, data_of(local))))
            return Contents(outcome, None)

    most_threads = job.settings.workers or os.cpu_count() or 1
    threads = min(most_threads, 1 + sum(model.size for model in models) // _BYTES_FOR_A_THREAD)
    with ThreadPoolExecutor(threads) as pool:
        return {one.outcome.model.id: one for one in pool.map(read, models)}
