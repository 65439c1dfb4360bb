"""Which stored results and files are known to hold private values."""

from collections.abc import Mapping, Sequence
from typing import Any

from assay.fidelity.history.accepted import Accepted
from assay.fidelity.history.twins import has_private_inputs
from assay.fidelity.results import ExampleResult
from assay.protocol.workload import has_local_weights
from assay.settings import Settings


def known_weights(accepted: Accepted | None, settings: Settings) -> frozenset[str]:
    """The digests of the references that held the accepted model's weights. They outlast that model."""
    examples = accepted.result.examples if accepted and not settings.publish_weights else ()
    references = (
        value for one in examples if not has_private_inputs(one) for value in one.references.values()
    )
    return frozenset(value.digest for value in references if value.private)


def private_reference_files(request: Mapping[str, Any], results: Sequence[ExampleResult]) -> set[str]:
    """A bundle's files of references that are private, or that its private weights may have shaped unseen."""
    public = {
        (result.name, port)
        for result in results
        for port, value in result.references.items()
        if not value.private
    }
    ran = {result.name for result in results if result.references}
    return {
        binding["source"]["file"]
        for name, example in request["examples"].items()
        if name in ran or has_local_weights(example)
        for port, binding in (example.get("outputs") or {}).items()
        if binding["source"]["kind"] == "file" and (name, port) not in public
    }
