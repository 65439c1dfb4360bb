"""The stages of an upload, over what it knows of each path so far."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING

from assay.errors import AssayError, ChangedError, InvalidModelError, NotFoundError, OutageError, StorageError
from assay.protocol.bundle import REQUEST_FILE
from assay.protocol.hashing import digest_bytes
from assay.settings import Settings
from assay.storage.leases import Lease
from assay.storage.manifests import TAG_PREFIX, Blob, encode_manifest, record_upload
from assay.storage.revisions import claim, require_same_revision
from assay.storage.store import Store
from assay.tasks.upload.batches import Transfers
from assay.tasks.upload.results import FileFailure, Upload, UploadedBundle, UploadedFile
from assay.tasks.upload.scan import Scan, SourceFile
from assay.tasks.upload.transfer import Parcel, Spool, hash_files, on_disk, send_parcels
from assay.text import some

if TYPE_CHECKING:
    from assay.tasks.upload.bundles import PackedBundle


class Uploading:
    def __init__(
        self, found: Scan, store: Store | None, settings: Settings, transfers: Transfers, scratch: Path
    ) -> None:
        self._found, self._store, self._settings = found, store, settings
        self._transfers, self._scratch = transfers, scratch
        # These travel to the scheduler, where the other settings, and a webhook's secret, have no business.
        self._privacy = Settings(**settings.publishing)
        self._spool = None if transfers.on_worker else _spool_for(found, scratch, settings.cache_size)
        self._failures = {path: FileFailure(path=path, message=text) for path, text in found.faults.items()}
        self._parcels: dict[str, Parcel] = {}
        self._bundles: dict[str, PackedBundle] = {}
        self._outside_tree: set[str] = set()
        self._stored: set[str] = set()
        """Digests. The maps above and the sets below are of paths."""
        self._new: set[str] = set()
        self._uploaded: set[str] = set()
        self._bytes_sent = 0

    def hash_files(self) -> None:
        files = [*self._found.files.values()]
        sizes = [file.entry.size for file in files]
        digests = self._transfers.run("hash", partial(hash_files, self._spool, self._privacy), files, sizes)
        for (path, file), digest in zip(self._found.files.items(), digests, strict=True):
            if isinstance(digest, AssayError):
                self._fail(path, digest)
            else:
                self._parcels[path] = Parcel(digest, file.entry.size, file)

    def check_bundles(self) -> None:
        self._check_lone_objects()
        if not self._found.bundles:
            return
        from assay.tasks.upload.bundles import pack_bundle  # The rules take a second to import.

        origins = {parcel.digest: parcel.origin for parcel in self._parcels.values()}

        def lookup(stack: ExitStack, digest: str) -> Path | None:
            """A `stored` file may be one that this very upload brings."""
            if isinstance(origin := origins.get(digest), SourceFile):
                return stack.enter_context(on_disk(origin))
            return self._store.blob_file(digest, self._scratch) if self._store else None

        for path, files in self._found.bundles.items():
            with self._failing([path]), ExitStack() as stack:
                bundle = pack_bundle(files, self._store, partial(lookup, stack), self._settings)
                folder, self._bundles[path] = path.removesuffix(REQUEST_FILE), bundle
                self._parcels |= {folder + name: parcel for name, parcel in bundle.parcels.items()}
                self._outside_tree |= {folder + name for name in bundle.parcels.keys() - bundle.in_tree}
                if strays := some(bundle.strays):
                    self._found.warnings.append(f"Left behind, since {path} does not name it: {strays}.")

    def _check_lone_objects(self) -> None:
        paths_by_request: dict[str, list[str]] = {}
        for path, request in self._found.lone_objects.items():
            paths_by_request.setdefault(request.location, []).append(path)
        for paths in paths_by_request.values():
            from assay.tasks.upload.bundles import require_public_bundle

            with self._failing(paths):
                require_public_bundle(self._found.lone_objects[paths[0]], self._settings)

    @contextmanager
    def _failing(self, paths: list[str]) -> Iterator[None]:
        """An error in the block fails only these paths, unless the store or the source is down."""
        try:
            yield
        except OutageError:
            raise
        except AssayError as error:
            for path in paths:
                self._fail(path, error)

    def compare(self) -> None:
        digests = {parcel.digest for parcel in self._parcels.values()}
        sizes = self._store.blob_sizes(digests) if self._store else {}
        self._stored = set(sizes)
        for path, parcel in self._parcels.items():
            if sizes.get(parcel.digest, parcel.size) != parcel.size:
                self._parcels[path] = replace(parcel, heals=True)
                self._stored.discard(parcel.digest)
        self._new = set(self._one_for_each_missing_digest())

    def send(self, store: Store) -> None:
        """Where a file fails by its own fault, an equal one is tried in its place."""
        while paths := self._one_for_each_missing_digest():
            parcels = [self._parcels[path] for path in paths]
            step, sizes = partial(send_parcels, store, self._spool), [parcel.size for parcel in parcels]
            outcomes, given_up = self._transfers.run("send", step, parcels, sizes), dict[str, StorageError]()
            for path, parcel, sent in zip(paths, parcels, outcomes, strict=True):
                if isinstance(sent, ChangedError | NotFoundError):
                    self._fail(path, sent)
                elif isinstance(sent, StorageError):
                    given_up[parcel.digest] = sent
                else:
                    self._new.add(path)
                    self._stored.add(parcel.digest)
                    self._uploaded |= {path} if sent.created else set()
                    self._bytes_sent += sent.size
            for path, parcel in self._parcels.items():
                if parcel.digest in given_up:
                    self._fail(path, given_up[parcel.digest])

    def record(self, store: Store, lease: Lease, upload_id: str, tag: str | None) -> None:
        """A failed upload claims no version, so that its bundles can still be mended under the same one."""
        if self._failures:
            return
        manifest = store.put_blob(self._manifest())
        lease.confirm()
        for path, bundle in self._bundles.items():
            holder = claim(store, bundle.revision(store, TAG_PREFIX + tag if tag else manifest))
            try:
                require_same_revision(store, holder, bundle.request, bundle.revision_digest)
            except InvalidModelError as error:
                self._fail(path, error)
        if not self._failures:
            record_upload(store, upload_id, manifest, tag)

    def result(self, tag: str | None, *, dry_run: bool) -> Upload:
        files = (
            UploadedFile(
                path=path,
                digest=one.digest,
                size=one.size,
                new=path in self._new,
                uploaded=path in self._uploaded,
            )
            for path, one in sorted(self._parcels.items())
            if path not in self._failures
        )
        bundles = (
            UploadedBundle(
                path=path,
                name=bundle.request["name"],
                version=bundle.request["version"],
                workload=self._parcels[path].digest,
                revision_digest=bundle.revision_digest,
                contract_digest=bundle.contract_digest,
            )
            for path, bundle in self._bundles.items()
            if path not in self._failures
        )
        return Upload(
            files=tuple(files),
            bytes_sent=self._bytes_sent,
            manifest=None if self._failures else digest_bytes(self._manifest()),
            tag=None if self._failures else tag,
            bundles=tuple(bundles),
            failures=tuple(failure for _, failure in sorted(self._failures.items())),
            warnings=tuple(self._found.warnings),
            dry_run=dry_run,
        )

    def _manifest(self) -> bytes:
        tree = {
            path: Blob(parcel.digest, parcel.size)
            for path, parcel in self._parcels.items()
            if path not in self._outside_tree
        }
        return encode_manifest(tree, {digest for one in self._bundles.values() for digest in one.stored})

    def _one_for_each_missing_digest(self) -> list[str]:
        first: dict[str, str] = {}
        for path, parcel in self._parcels.items():
            if parcel.digest not in self._stored and path not in self._failures:
                first.setdefault(parcel.digest, path)
        return [*first.values()]

    def _fail(self, path: str, error: AssayError) -> None:
        failure = FileFailure(path=path, message=str(error), invalid=isinstance(error, InvalidModelError))
        self._failures.setdefault(path, failure)


def _spool_for(found: Scan, folder: Path, capacity: int) -> Spool | None:
    remote = [file.entry for file in found.files.values() if file.backend.location.startswith("s3://")]
    totals = accumulate(entry.size for entry in remote)
    admitted = frozenset(entry for entry, total in zip(remote, totals, strict=True) if total <= capacity)
    return Spool(folder, admitted) if admitted else None
