"""Which name and version a workload is stored under."""

from typing import Any

from assay.errors import DamagedError
from assay.protocol.canonical import canonical_json
from assay.protocol.hashing import digest_bytes
from assay.protocol.workload import stated_digests
from assay.storage.revisions import (
    Revision,
    claim,
    find_revision,
    require_same_revision,
    restore,
    revisions_of,
)
from assay.storage.store import BlobBatch, Store
from assay.tasks.records import Job
from assay.text import storable


def version_for(job: Job, store: Store, request: dict[str, Any], unversioned: str) -> tuple[Revision, bool]:
    """A converted model's revision, and whether it is new. It keeps its version while it is unchanged."""
    # Two fleets can each have a model at this path. Only a fleet's own last version says what it had.
    seen, damaged, highest = list[Revision](), list[int](), 0
    for number, revision in revisions_of(store, request["name"]):
        highest = max(highest, number)
        if revision is None:
            damaged.append(number)
            continue
        seen.append(revision)
        if revision.is_of(job.fleet):
            break
    replaced = next((one for one in seen if one.is_of(job.fleet)), seen[0] if seen else None)

    def as_version(number: int) -> Revision:
        versioned = request | {"version": f"r{number}", "previous": replaced and replaced.revision_digest}
        digests = stated_digests(versioned) if highest or replaced else None
        return _revision(
            job, versioned, digests.revision if digests else unversioned, unversioned=unversioned
        )

    for revision in map(as_version, filter(None, damaged)):
        if restore(store, revision):
            return revision, False
    if same := next((one for one in seen if one.unversioned_digest == unversioned), None):
        return same, False
    return as_version(highest + 1), True


def claim_stated_version(
    job: Job, store: Store, blobs: BlobBatch, request: dict[str, Any], digest: str
) -> tuple[Revision, list[str]]:
    """A bundle's revision, and warnings. Raises `InvalidModelError` if its version stands for another."""
    own, warnings = _revision(job, request, digest), []
    try:
        holder = find_revision(store, own.name, own.version)
    except DamagedError:
        if not restore(store, holder := own):
            raise
    if holder is None:
        warnings = _chain_warnings(store, request)
    else:  # A refused request is not stored, so a stored one shows that it once held its pair.
        require_same_revision(store, holder, request, digest)
    blobs.add(canonical_json(request))
    blobs.flush()
    if holder is None:
        require_same_revision(store, holder := claim(store, own), request, digest)
    return holder, warnings


def _revision(job: Job, request: dict[str, Any], digest: str, *, unversioned: str | None = None) -> Revision:
    return Revision(
        name=request["name"],
        version=request["version"],
        revision_digest=digest,
        previous=request["previous"],
        workload=digest_bytes(canonical_json(request)),
        source=storable(job.source.location),
        unversioned_digest=unversioned,
        fleet=job.fleet,
    )


def _chain_warnings(store: Store, request: dict[str, Any]) -> list[str]:
    """A store may well lack the start of a chain, so a gap in it is no refusal."""
    stored = [revision for _, revision in revisions_of(store, request["name"]) if revision]
    replaced = {revision.previous for revision in stored}
    if not stored or request["previous"] in {revision.revision_digest for revision in stored}:
        return []
    last = next((one for one in stored if one.revision_digest not in replaced), stored[0])
    return [
        f'Its "previous" names no stored version of {last.name}. '
        f'To follow {last.version}, write "{last.revision_digest}".'
    ]
