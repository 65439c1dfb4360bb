"""Publish: store each workload with its files by digest, and claim its name and version."""

from dataclasses import replace
from typing import Any

import msgspec

from assay.errors import DamagedError, InvalidModelError, OutsideFaultError, RunError
from assay.fidelity.privacy import known_weights, private_reference_files
from assay.protocol.canonical import canonical_json
from assay.protocol.hashing import digest_bytes
from assay.protocol.workload import stated_digests
from assay.storage.revisions import (
    Revision,
    claim,
    claim_all,
    find_revision,
    require_same_revision,
    restore,
    revisions_of,
)
from assay.storage.store import Store
from assay.tasks.cache.resume import blobs_of
from assay.tasks.convert.drafts import workload_of
from assay.tasks.publish.fidelity_evidence import with_fidelity_evidence
from assay.tasks.records import Case, Job, Spread, advance
from assay.text import storable


def publish(job: Job, spread: Spread, cases: list[Case]) -> list[Case]:
    """Samples and outputs are not among these files: `execute` stores them while it has them at hand."""
    due = {case.found.id for case in cases if case.converted and case.revision_digest}
    while due and job.store:
        tried = advance(spread, _publish_workload, job, cases, lambda case: case.found.id in due)  # noqa: B023
        # The requests are stored by now, so no revision names a blob that is not there.
        claims = {case.found.id: case.claim for case in tried if case.claim and case.found.id in due}
        taken = claim_all(job.store, list(claims.values()))
        # Where another nightly took that version just now, the model tries again.
        due = {model for model, is_ours in zip(claims, taken, strict=True) if not is_ours}
        cases = [old if old.found.id in due else new for old, new in zip(cases, tried, strict=True)]
    return cases


def _publish_workload(job: Job, case: Case) -> Case:
    if job.store is None or case.revision_digest is None:
        return case
    store, blobs, digest = job.store, blobs_of(job, job.store), case.revision_digest
    try:
        with workload_of(job, case) as handle:
            workload = handle.workload()
            objects = workload.bundle.objects
            known, stated = known_weights(case.accepted, job.settings), workload.bundle.request["files"]
            withheld = {
                *workload.withheld,
                *(name for name in objects if stated[name].get("digest") in known),
            }
            if case.found.kind == "bundle":
                withheld |= private_reference_files(workload.bundle.request, case.examples)
            files = {name: blobs.add(objects[name]) for name in objects if name not in withheld}
    except (InvalidModelError, OutsideFaultError, RunError) as error:
        return case.shaken(f"Its workload was not published. {error}")
    request = workload.bundle.request
    if case.found.kind != "bundle":
        revision, is_new = _version_for(job, store, request, digest)
        request = request | {"version": revision.version, "previous": revision.previous}
        case = replace(case, claim=revision if is_new else None)
        stored = blobs.add(canonical_json(request))
    else:
        try:
            case, revision = _claim_for_bundle(job, store, case, request, digest)
        except InvalidModelError as refusal:
            return case.shaken().ended_by(refusal)
        except DamagedError as error:
            return case.shaken(f"Its workload was not published. {error}")
        stored = revision.workload or digest_bytes(canonical_json(request))
    case = replace(
        case,
        name=revision.name,
        version=revision.version,
        revision_digest=revision.revision_digest,
        workload=stored,
        files=tuple(files.items()),
    )
    if case.baseline and (evidence := with_fidelity_evidence(job, case, request)):
        baseline = msgspec.structs.replace(case.baseline, evidence=blobs.add(canonical_json(evidence)))
        case = replace(case, baseline=baseline)
    return case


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


def _claim_for_bundle(
    job: Job, store: Store, case: Case, request: dict[str, Any], digest: str
) -> tuple[Case, Revision]:
    own, blobs = _revision(job, request, digest), blobs_of(job, store)
    try:
        holder = find_revision(store, own.name, own.version)
    except DamagedError:
        if not restore(store, holder := own):
            raise
    if holder is None:
        case = case.warned(*_chain_warnings(store, request))
    else:  # A refused request is not stored, so a stored one shows that it once held its pair.
        require_same_revision(store, holder, request, digest)
    blobs.add(canonical_json(request))
    blobs.flush()
    if holder is None:
        require_same_revision(store, holder := claim(store, own), request, digest)
    return case, holder


def _version_for(job: Job, store: Store, request: dict[str, Any], unversioned: str) -> tuple[Revision, bool]:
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
