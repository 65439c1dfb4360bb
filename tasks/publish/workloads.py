"""Publish: store each workload with its files by digest, and claim its name and version."""

import threading
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

from msgspec.structs import replace

from assay.errors import AssayError, DamagedError, InvalidModelError, OutsideFaultError, RunError
from assay.outside_faults import as_outside_fault
from assay.protocol.canonical import canonical_json
from assay.protocol.hashing import digest_bytes
from assay.storage.backends.parallel import REQUESTS_AT_ONCE, all_of, each
from assay.storage.revisions import Revision, claim_all
from assay.storage.store import MARKER, Store
from assay.tasks.publish.fidelity_evidence import with_fidelity_evidence
from assay.tasks.publish.versions import claim_stated_version, version_for
from assay.tasks.publish.withheld_files import private_reference_files
from assay.tasks.records import Job, Outcome
from assay.tasks.worker.blobs import known_weights
from assay.tasks.worker.checkout import require_unchanged
from assay.tasks.worker.local_model import LocalModel


class Publisher:
    """Writes for one batch of models, so that small files share their flushes."""

    def __init__(self, job: Job, store: Store, *, has_history: bool) -> None:
        """`has_history` says that an earlier night has stored some of the models, and so their files."""
        self._job, self.store, self._is_local = job, store, store.backend.local_path(MARKER) is not None
        # Reading a blob back costs little on a disk, and a request on S3.
        self.blobs = store.batch(
            reread=job.full or self._is_local, mostly_new=not (has_history or self._is_local)
        )
        self._sender: threading.Thread | None = None
        self._may_send_ahead = not self._is_local
        self._unversioned: dict[str, tuple[dict[str, Any], str]] = {}

    def add(self, local: LocalModel, outcome: Outcome) -> Outcome:
        """Samples and outputs are not among these files: `execute` stores them while it has them at hand."""
        if not outcome.has_workload or (digest := outcome.result.revision_digest) is None:
            return outcome
        try:
            # Only a bundle's files are read from the source again.
            with require_unchanged(self._job, local.model) if local.model.kind == "bundle" else nullcontext():
                request, files = self._add_files(local, outcome)
        except (InvalidModelError, OutsideFaultError, RunError) as error:
            return outcome.transient(f"Its workload was not published. {error}")
        if local.model.kind != "bundle":
            self._unversioned[local.model.id] = request, digest
            return outcome.noting(files=files)
        try:
            revision, warnings = claim_stated_version(self._job, self.store, self.blobs, request, digest)
        except InvalidModelError as refusal:
            return outcome.transient().ended_by(refusal)
        except DamagedError as error:
            return outcome.transient(f"Its workload was not published. {error}")
        stored = revision.workload or digest_bytes(canonical_json(request))
        return self._named(outcome.noting(files=files).warned(*warnings), revision, request, stored)

    def send_ahead(self) -> None:
        """Let the blobs so far travel while the next model runs. `finish` meets any fault again."""

        def send() -> None:
            try:
                self.blobs.flush()
            except AssayError:
                self._may_send_ahead = False

        if self._may_send_ahead and not (self._sender and self._sender.is_alive()):
            self._sender = threading.Thread(target=send, name="assay-publish", daemon=True)
            self._sender.start()

    def finish(self, unnamed: Mapping[str, Outcome]) -> dict[str, Outcome]:
        """The outcomes by id, once the converted models have their versions and all is durable."""
        named, due = dict(unnamed), list(self._unversioned)
        while True:
            claims: dict[str, Revision] = {}
            versions = all_of(each(self._version_of, due, threads=1 if self._is_local else REQUESTS_AT_ONCE))
            for model, version in zip(due, versions, strict=True):
                named[model] = self._versioned(unnamed[model], version, claims)
            self.blobs.flush()  # No revision may name a blob that is not there.
            taken = claim_all(self.store, list(claims.values()))
            # Where another nightly took that version just now, the model tries again.
            if not (due := [model for model, is_ours in zip(claims, taken, strict=True) if not is_ours]):
                return named

    def _add_files(self, local: LocalModel, outcome: Outcome) -> tuple[dict[str, Any], dict[str, str]]:
        """The workload's request, and the digests of those of its files that may be stored."""
        workload = local.workload.workload()
        request, objects = workload.bundle.request, workload.bundle.objects
        known, stated = known_weights(local), request["files"]
        withheld = workload.withheld | {name for name in objects if stated[name].get("digest") in known}
        if local.model.kind == "bundle":
            withheld |= private_reference_files(request, outcome.result.examples)
        return request, {name: self.blobs.add(objects[name]) for name in objects if name not in withheld}

    def _version_of(self, model: str) -> tuple[Revision, bool] | OutsideFaultError:
        try:
            return version_for(self._job, self.store, *self._unversioned[model])
        except (AssayError, OSError) as error:
            return as_outside_fault(error)

    def _versioned(
        self,
        outcome: Outcome,
        version: tuple[Revision, bool] | OutsideFaultError,
        claims: dict[str, Revision],
    ) -> Outcome:
        """A version that is new joins `claims`."""
        if isinstance(version, OutsideFaultError):
            return outcome.ended_by(version)
        request, (revision, is_new) = self._unversioned[outcome.model.id][0], version
        claims |= {outcome.model.id: revision} if is_new else {}
        request = request | {"version": revision.version, "previous": revision.previous}
        return self._named(outcome, revision, request, self.blobs.add(canonical_json(request)))

    def _named(self, outcome: Outcome, revision: Revision, request: dict[str, Any], stored: str) -> Outcome:
        outcome = outcome.noting(
            name=revision.name,
            version=revision.version,
            revision_digest=revision.revision_digest,
            workload=stored,
        )
        baseline = outcome.result.baseline
        if baseline and (evidence := with_fidelity_evidence(self._job, outcome, request)):
            baseline = replace(baseline, evidence=self.blobs.add(canonical_json(evidence)))
        return outcome.noting(baseline=baseline)
