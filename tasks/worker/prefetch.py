"""Download the small models of a batch while the first of them run, so that none waits for its own."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from assay.errors import AssayError
from assay.storage.backends.parallel import REQUESTS_AT_ONCE
from assay.tasks.records import FleetModel, Job
from assay.tasks.worker.checkout import checkout


@contextmanager
def prefetching(job: Job, models: Sequence[FleetModel]) -> Iterator[None]:
    """They go into the worker's cache of downloads, if that has room for them."""
    due = [one for one in models[1:] if not (one.archive or one.problem or job.source.local_path(one.key))]
    if not due or sum(one.size for one in due) > job.settings.cache_size:
        yield
        return
    pool = ThreadPoolExecutor(REQUESTS_AT_ONCE, "assay-prefetch")
    try:
        for model in due:
            pool.submit(_fetch, job, model)
        yield
    finally:
        pool.shutdown(cancel_futures=True)


def _fetch(job: Job, model: FleetModel) -> None:
    """The model's own checkout meets any fault again, and reports it."""
    with suppress(AssayError, OSError), checkout(job, model):
        pass
