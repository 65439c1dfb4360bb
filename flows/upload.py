"""The upload: scan, hash, check the bundles, send what the store lacks, and name the whole."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from functools import partial

from assay.errors import NotFoundError, UsageError
from assay.flows.prefect.tracking import Track, run_flow
from assay.scratch import ScratchFolder
from assay.settings import Settings
from assay.storage.backends.locations import open_backend
from assay.storage.leases import writing
from assay.storage.manifests import require_tag_name
from assay.storage.patterns import Patterns
from assay.storage.store import Store
from assay.tasks.upload.batches import ByteProgress, Transfers
from assay.tasks.upload.results import Upload
from assay.tasks.upload.scan import scan
from assay.tasks.upload.stages import Uploading


def upload(
    paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    store: str | os.PathLike[str],
    *,
    tag: str | None = None,
    include: Sequence[str] = (),
    exclude: Sequence[str] = (),
    filters: Sequence[str] = (),
    dry_run: bool = False,
    settings: Settings | None = None,
    progress: ByteProgress | None = None,
) -> Upload:
    """Put files, folders, bundles or s3:// prefixes into `store` by digest, and write their manifest.

    A file that fails is among the result's `failures`. Only a fault that stops the whole job raises.
    """
    settings, location = settings or Settings(), os.fspath(store)
    given = [os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    patterns = Patterns(*([one] if isinstance(one, str) else one for one in (include, exclude, filters)))
    if tag is not None:
        require_tag_name(tag)
    upload_id = f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}-{os.urandom(6).hex()}"

    def stages(track: Track) -> Upload:
        def report(stage: str, done: int, total: int) -> None:
            track.progress(stage, done, total)
            if progress:
                progress(stage, done, total)

        found = track("scan", partial(scan, given, patterns, location))
        if not (found.files or found.bundles or found.faults):
            nothing = "There is no file to upload. Check the paths and the patterns."
            raise UsageError(" ".join([nothing, *found.warnings]))
        with ExitStack() as stack:
            opened = _store_if_any(location) if dry_run else Store.open(location)
            lease = stack.enter_context(writing(opened)) if opened and not dry_run else None
            transfers = stack.enter_context(_open_transfers(settings, upload_id, report))
            scratch = stack.enter_context(ScratchFolder("upload"))
            work = Uploading(found, opened, settings, transfers, scratch)
            track("hash", work.hash_files)
            track("check", work.check_bundles)
            track("compare", work.compare)
            if opened and lease:
                track("send", partial(work.send, opened))
                track("record", partial(work.record, opened, lease, upload_id, tag))
            return work.result(tag, dry_run=dry_run)

    return run_flow("assay-upload", upload_id, stages, embedded=settings.prefect)


def _store_if_any(location: str) -> Store | None:
    """A dry run makes no store."""
    backend = open_backend(location)
    if backend.local_path("any") and not os.path.lexists(backend.location):
        return None
    try:
        return Store.open(location, create=False)
    except NotFoundError:
        return None


@contextmanager
def _open_transfers(settings: Settings, run_id: str, progress: ByteProgress | None) -> Iterator[Transfers]:
    """Without a scheduler, threads do all that a local cluster would, and start at once."""
    if not settings.scheduler:
        yield Transfers(progress)
        return
    from assay.flows.cluster.dispatch import open_cluster

    with open_cluster(settings, run_id) as cluster:
        yield Transfers(progress, 2 * cluster.membership.slots(gpu=False), cluster.call)
