"""Publish: store each workload with its files by digest, and claim its name and version."""

from dataclasses import replace
from typing import Any

import msgspec

from assay.errors import InvalidModelError, RunError
from assay.protocol.canonical import canonical_json
from assay.protocol.workload import stated_digests
from assay.storage.revisions import (
    Revision,
    claim,
    find_revision,
    number_of,
    require_same_revision,
    revisions_of,
)
from assay.storage.store import Store
from assay.tasks.drafts import Workload, workload_of
from assay.tasks.fidelity_evidence import with_fidelity_evidence
from assay.tasks.records import Case, Job, Spread, advance
from assay.text import storable


def publish(job: Job, spread: Spread, cases: list[Case]) -> list[Case]:
    """Samples and outputs are not among these files: `execute` stores them while it has them at hand."""
    return advance(spread, _publish_workload, job, cases, lambda case: case.converted)


def _publish_workload(job: Job, case: Case) -> Case:
    if job.store is None or case.revision_digest is None:
        return case
    store, source, digest = job.store, storable(job.source.location), case.revision_digest
    try:
        with workload_of(job, case) as handle:
            workload = handle.workload()
            files = _store_files(store, workload)
    except (InvalidModelError, RunError) as error:
        return case.shaken(f"Its workload was not published. {error}")
    request = workload.bundle.request
    if case.found.kind != "bundle":
        revision = _next_version(store, request, source, digest)
    else:
        case = case.warned(*_chain_warnings(store, request))
        revision = _claim(store, request, source, digest)
        try:
            require_same_revision(store, revision, request, digest)
        except InvalidModelError as refusal:
            return case.shaken().ended_by(refusal)
    case = replace(
        case,
        name=revision.name,
        version=revision.version,
        revision_digest=revision.revision_digest,
        workload=revision.workload,
        files=tuple(files.items()),
    )
    published = request | {"version": revision.version, "previous": revision.previous}
    if case.baseline and (evidence := with_fidelity_evidence(job, case, published)):
        stored = store.put_blob(canonical_json(evidence))
        case = replace(case, baseline=msgspec.structs.replace(case.baseline, evidence=stored))
    return case


def _store_files(store: Store, workload: Workload) -> dict[str, str]:
    objects = workload.bundle.objects
    return {name: store.put_blob(objects[name]) for name in objects if name not in workload.withheld}


def _claim(
    store: Store, request: dict[str, Any], source: str, digest: str, unversioned: str | None = None
) -> Revision:
    """The request is stored first, so that a revision never names a blob that is not there."""
    revision = Revision(
        name=request["name"],
        version=request["version"],
        revision_digest=digest,
        previous=request["previous"],
        workload=store.put_blob(canonical_json(request)),
        source=source,
        unversioned_digest=unversioned,
    )
    return claim(store, revision)


def _next_version(store: Store, request: dict[str, Any], source: str, unversioned: str) -> Revision:
    """A converted model keeps its version for as long as it is unchanged."""
    while True:
        # Two fleets can each have a model at this path. Only a fleet's own last version says what it had.
        seen: list[Revision] = []
        for revision in revisions_of(store, request["name"]):
            seen.append(revision)
            if revision.source == source:
                break
        if same := next((one for one in seen if one.unversioned_digest == unversioned), None):
            # A blob that was deleted for being damaged is stored again.
            store.put_blob(canonical_json(request | {"version": same.version, "previous": same.previous}))
            return same
        replaced = next((one for one in seen if one.source == source), seen[0] if seen else None)
        versioned = request | {
            "version": f"r{number_of(seen[0].version) + 1 if seen else 1}",
            "previous": replaced and replaced.revision_digest,
        }
        digests = stated_digests(versioned) if seen else None
        holder = _claim(store, versioned, source, digests.revision if digests else unversioned, unversioned)
        if holder.unversioned_digest == unversioned:  # Otherwise another nightly took that version just now.
            return holder


def _chain_warnings(store: Store, request: dict[str, Any]) -> list[str]:
    """A store may well lack the start of a chain, so a gap in it is no refusal."""
    if find_revision(store, request["name"], request["version"]):
        return []
    stored = list(revisions_of(store, request["name"]))
    replaced = {revision.previous for revision in stored}
    if not stored or request["previous"] in {revision.revision_digest for revision in stored}:
        return []
    last = next((one for one in stored if one.revision_digest not in replaced), stored[0])
    return [
        f'Its "previous" names no stored version of {last.name}. '
        f'To follow {last.version}, write "{last.revision_digest}".'
    ]
