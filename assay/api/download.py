"""Restore a blob, or the tree of a manifest, from a store."""

import os
from functools import partial
from pathlib import Path

from assay.errors import StorageError, UsageError
from assay.protocol.hashing import is_digest
from assay.storage.backends.base import Entry, path_under
from assay.storage.backends.disk import explained, shown
from assay.storage.backends.parallel import each
from assay.storage.backends.payload import OnBytes
from assay.storage.manifests import MANIFEST_START, TAG_PREFIX, Blob, decode_manifest, resolve
from assay.storage.store import Store, blob_key, measure
from assay.tasks.upload.batches import ByteProgress, Transfers
from assay.tasks.upload.results import Download, DownloadedFile, FileFailure


def download(
    reference: str,
    store: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    raw: bool = False,
    progress: ByteProgress | None = None,
) -> Download:
    """Write a blob as the file `out`, or the tree of a manifest or `tag:NAME` into the folder `out`.

    Every file is verified before it gets its name. With `raw`, a manifest too is written as a file.
    """
    opened, target = Store.open(os.fspath(store), create=False), Path(out)
    digest = resolve(opened, reference)
    if (entry := opened.backend.stat(blob_key(digest))) is None:
        raise opened.absent(digest)
    if not raw and (reference.startswith(TAG_PREFIX) or _starts_as_a_manifest(opened, entry)):
        files = decode_manifest(opened.read_blob(digest), digest).files
        if os.path.lexists(target) and not target.is_dir():
            raise UsageError(f"{shown(target)} is a file, and {reference} is a tree. Name a folder.")
    else:
        if target.is_dir() or os.fspath(out).endswith("/"):
            raise UsageError(f"{shown(target)} is a folder, and {reference} is one file. Name the file.")
        if target.exists() and not target.is_file():
            raise UsageError(f"{shown(target)} is not a regular file. Name a file to write.")
        files, target = {target.name: Blob(digest, entry.size)}, target.parent
    items, step = sorted(files.items()), partial(_restore_all, opened, Path(os.path.realpath(target)))
    outcomes = Transfers(progress).run("download", step, items, [blob.size for _, blob in items])
    done = list(zip(items, outcomes, strict=True))
    return Download(
        digest=digest,
        files=tuple(
            DownloadedFile(path=path, digest=blob.digest, size=blob.size, downloaded=outcome)
            for (path, blob), outcome in done
            if isinstance(outcome, bool)
        ),
        failures=tuple(
            FileFailure(path=path, message=str(outcome))
            for (path, _), outcome in done
            if isinstance(outcome, StorageError)
        ),
    )


def _starts_as_a_manifest(store: Store, blob: Entry) -> bool:
    return blob.size > 0 and store.backend.read_start(blob.key, len(MANIFEST_START)) == MANIFEST_START


def _restore_all(
    store: Store, folder: Path, files: list[tuple[str, Blob]], on_bytes: OnBytes
) -> list[bool | StorageError]:
    def restore(file: tuple[str, Blob]) -> bool:
        path, blob = path_under(folder, file[0]), file[1]
        if not is_digest(blob.digest):
            raise StorageError(f"The manifest gives {shown(file[0])} no valid digest. Upload the tree again.")
        if not Path(os.path.realpath(path.parent)).is_relative_to(folder):
            raise StorageError(
                f"A link on the way to {shown(path)} leads out of the folder. Remove the link."
            )
        with explained("write", path):
            is_like = not path.is_symlink() and path.is_file() and path.stat().st_size == blob.size
        if is_like and measure(path)[0] == blob.digest:
            return False
        store.save_blob(blob.digest, path, on_bytes)
        return True

    return each(restore, files)
