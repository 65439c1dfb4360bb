"""Choose where the batches of an upload run: in threads, or on a Dask cluster."""

from collections.abc import Iterator
from contextlib import contextmanager

from assay.settings import Settings
from assay.tasks.upload.batches import ByteProgress, Transfers


@contextmanager
def open_transfers(settings: Settings, run_id: str, progress: ByteProgress | None) -> Iterator[Transfers]:
    """Without a scheduler, threads do all that a local cluster would, and start at once."""
    if not settings.scheduler:
        yield Transfers(progress)
        return
    from assay.flows.cluster.dispatch import open_cluster

    with open_cluster(settings, run_id) as cluster:
        yield Transfers(progress, 2 * cluster.membership.slots(gpu=False), cluster.call)
