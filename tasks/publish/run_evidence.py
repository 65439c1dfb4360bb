"""Write the outcome of a bundle's run into a new revision of it, as `tested` knowledge."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from assay._version import __version__
from assay.errors import ChangedError, UsageError
from assay.fidelity.checks.bundle_reference import ENTRY, status_mark
from assay.fidelity.results import Status
from assay.protocol.bundle import is_envelope, readable_json
from assay.protocol.strict_json import parse_json
from assay.protocol.workload import stated_digests
from assay.storage.backends.disk import explained, replacing
from assay.tasks.records import FleetModel, Job, Outcome

_LONGEST_ID = 128


def file_to_record(job: Job, model: FleetModel) -> Path:
    if model.kind != "bundle":
        raise UsageError(f"{model.id} is no bundle, so it has no revisions. `assay import` makes one of it.")
    if model.archive or (path := job.source.local_path(model.key)) is None:
        raise UsageError("A run is recorded in the bundle itself. Copy the bundle to a folder first.")
    return path


def record_run(request_file: Path, run: Outcome, runtime: str) -> str:
    """Rewrite the file in place, and return its new version. The entry of an earlier run is replaced."""
    with explained("read", request_file):
        document = parse_json(request_file.read_bytes())
    request = document["request"] if is_envelope(document) else document
    digests = stated_digests(request)
    if digests is None or digests.revision != run.result.revision_digest:
        raise ChangedError(f"{request_file} changed during the run. Run it again once it is at rest.")
    request["knowledge"] = request.get("knowledge", {}) | {ENTRY: _evidence(run, digests.examples, runtime)}
    request |= {"version": next_version(request["version"]), "previous": digests.revision}
    with replacing(request_file) as file:
        file.write(readable_json(document).encode() + b"\n")
    return str(request["version"])


def next_version(version: str) -> str:
    """r2 after r1, and final.2 after final."""
    stem, number = re.split(r"(?=[0-9]*$)", version, maxsplit=1)
    ending = str(int(number) + 1).zfill(len(number)) if number else ".2"
    return stem[: max(_LONGEST_ID - len(ending), 1)] + ending


def _evidence(run: Outcome, example_digests: Mapping[str, str], runtime: str) -> dict[str, Any]:
    """An example is a case when a reference judged it or it broke. One that only ran shows nothing."""
    rows = [row for row in run.measurements if row.comparison == "reference"]
    compared = {row.example for row in rows}
    passed = [one for one in run.result.examples if one.status is Status.PASS and one.name in compared]
    failed = [one for one in run.result.examples if one.status.is_bad]
    outcome = "refutes" if failed else "supports" if passed else "inconclusive"
    results = []
    for example in run.result.examples:
        largest = [row.value for row in rows if (row.example, row.metric) == (example.name, "max_abs")]
        status = (
            "ran, with no reference"
            if example.status is Status.PASS and example not in passed
            else example.status
        )
        measured = f", max_abs {max(largest):.3g}" if largest else ""
        results.append(f"{example.name} {status_mark(example_digests[example.name], status)}{measured}.")
    judged = passed + failed
    tolerances = sorted({text for example in judged for text in example.tolerances.values()})
    return {
        "kind": "tested",
        # A request that is refuted as its source's equal is invalid, and could not be run again.
        "purpose": "source_equivalence" if outcome == "supports" else "other",
        "subjects": sorted(f"/examples/{example.name}" for example in judged or run.result.examples),
        "outcome": outcome,
        "tool": {"name": "assay", "version": __version__},
        "claim": "On these examples, each output agrees with its reference within its tolerance.",
        "procedure": f"`assay run` ran the examples (ONNX graphs with {runtime}). {' '.join(results)}",
        "contract_digest": run.result.contract_digest,
        "cases": len(judged),
        "passed": len(passed),
        "tolerance": "; ".join(tolerances) or None,
    }
