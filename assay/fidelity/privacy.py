"""Which values of an example stay out of the store, and what may be said of them."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from assay.fidelity.history.accepted import Accepted
from assay.fidelity.history.twins import has_private_inputs
from assay.fidelity.metrics.tensors import ERROR_SIZES
from assay.fidelity.results import ExampleResult
from assay.fidelity.verdicts import Measurement
from assay.protocol.workload import has_local_weights
from assay.settings import Settings


@dataclass(frozen=True)
class Privacy:
    everything: bool = False
    inputs: frozenset[str] = frozenset()
    """Those that stand in for a weight."""
    outputs: frozenset[str] = frozenset()
    """Those that hold private values whoever has the inputs, and their references."""
    stated: Mapping[str, float] = field(default_factory=dict)
    """The user's rtol and atol, which a sketch is made to suit."""


def known_weights(accepted: Accepted | None, settings: Settings) -> frozenset[str]:
    """The digests of the references that held the accepted model's weights. They outlast that model."""
    examples = accepted.result.examples if accepted and not settings.publish_weights else ()
    references = (
        value for one in examples if not has_private_inputs(one) for value in one.references.values()
    )
    return frozenset(value.digest for value in references if value.private)


def without_exact_sizes(rows: Iterable[Measurement], private: Collection[str]) -> list[Measurement]:
    """Where one side is zero, an error is the other side's element, so these keep only three digits."""
    return [
        replace(row, value=_rounded(row.value))
        if row.output in private and row.metric in ERROR_SIZES
        else row
        for row in rows
    ]


def _rounded(number: float) -> float:
    return float(f"{number:.3g}") if math.isfinite(number) else number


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
