"""How `assay run --record` notes each example's status in a bundle. Users' bundles hold this form."""

from assay.fidelity.verdicts import Status
from assay.protocol.model.knowledge import Evidence
from assay.protocol.workload import Workload

ENTRY = "assay_run"


def status_mark(example_digest: str, status: str) -> str:
    """The protocol's evidence has no field for one example's status, so this stands in its `procedure`."""
    return f"({example_digest}): {status}"


def has_passed(workload: Workload, example: str) -> bool:
    """Whether a recorded run passed this very example, with these values and references."""
    entry = workload.request.knowledge.get(ENTRY)
    if not isinstance(entry, Evidence) or workload.digests is None:
        return False
    return status_mark(workload.digests.examples[example], Status.PASS) in entry.procedure
