"""State a comparison with a baseline as the protocol's `baseline_fidelity` evidence."""

import math
from collections.abc import Iterator
from typing import Any

from assay._version import __version__
from assay.fidelity.results import BaselineResult, Measurement
from assay.protocol.bundle import Bundle
from assay.protocol.canonical import canonical_json
from assay.protocol.hashing import PREFIX, digest_bytes
from assay.protocol.tolerances import METRICS, parse_tolerance
from assay.protocol.workload import inspect_workload
from assay.tasks.records import Job, Outcome

_UNITS = {"sqnr_db": "dB"}


def with_fidelity_evidence(job: Job, outcome: Outcome, request: dict[str, Any]) -> dict[str, Any] | None:
    """The revision that follows `request`, or None while no limit applies.

    It is a revision of its own so that a night's figures never make the model itself a new version.
    """
    result, baseline = outcome.result, outcome.result.baseline
    rows = [
        row
        for row in outcome.measurements
        if row.comparison == "baseline" and row.limit is not None and row.metric in METRICS
    ]
    limits = (
        job.settings.for_model(result.model)
        .split_limits(any(one.has_errors for one in outcome.trials))[0]
        .fidelity
    )
    metrics, interface = list(_metrics(rows, limits)), _interface(request, baseline)
    if not (baseline and baseline.contract_digest and metrics and interface):
        return None
    examples = {row.example for row in rows}
    failed = {row.example for row in rows if not row.passed}
    if not failed and any(one and one.status.is_bad for one in (baseline.fault, baseline.without_limits)):
        return None  # It fails by another check than these limits, so they support nothing.
    evidence = {
        "kind": "tested",
        "purpose": "baseline_fidelity",
        "subjects": [f"/entrypoints/{interface['current_entrypoint']}"],
        "outcome": "refutes" if failed else "supports",
        "tool": {"name": "assay", "version": __version__},
        "claim": f"Its outputs stay within the limits of those of {baseline.model}.",
        "procedure": f"Both ran on the same inputs, with limits from {'the user' if limits else 'history'}.",
        "contract_digest": result.contract_digest,
        "cases": len(examples),
        "passed": len(examples - failed),
        "fidelity": {
            "current_contract": result.contract_digest,
            "baseline_contract": baseline.contract_digest,
            "current_checkpoint": result.provenance.model,
            "baseline_checkpoint": baseline.model_digest,
            "evaluation_data": digest_bytes(
                canonical_json(sorted({one.inputs for one in baseline.agreements}))
            ),
            "runtime": {
                "name": "onnxruntime",
                "version": job.runtime_version,
                "device": result.provenance.device,
            },
            "interfaces": [interface],
            "metrics": metrics,
        },
    }
    mark = digest_bytes(canonical_json([result.revision_digest, evidence])).removeprefix(PREFIX)
    link = {"contract": baseline.contract_digest, "revision": None, "title": baseline.model[-200:]}
    return request | {
        "version": f"{request['version'][:100]}-fidelity-{mark[:16]}",
        "previous": result.revision_digest,
        "baseline": request.get("baseline") if _names(request, baseline) else link,
        "knowledge": request.get("knowledge", {}) | {f"baseline_fidelity-{mark[:16]}": evidence},
    }


def _names(request: dict[str, Any], baseline: BaselineResult) -> bool:
    return bool(request.get("baseline")) and request["baseline"]["contract"] == baseline.contract_digest


def _metrics(rows: list[Measurement], limits: str | None) -> Iterator[dict[str, Any]]:
    at_most = (
        {(one.metric, one.bound): one.at_most for one in parse_tolerance(limits).limits} if limits else {}
    )
    for row in rows:
        metric, value, limit = row.metric, row.value, row.limit or 0.0
        is_ceiling = at_most.get((metric, limit), metric != "sqnr_db")
        if metric == "sqnr_db" and value == math.inf:  # JSON has no infinity, so the same is said as a ratio.
            metric, value, limit, is_ceiling = "relative_rmse", 0.0, 10 ** (-limit / 20), not is_ceiling
        if math.isfinite(value):
            yield {
                "name": f"{metric} of {row.output} on {row.example}",
                "value": value,
                "comparison": "at_most" if is_ceiling else "at_least",
                "limit": limit,
                "unit": _UNITS.get(metric, ""),
            }


def _interface(request: dict[str, Any], baseline: BaselineResult | None) -> dict[str, Any] | None:
    """The protocol's interface holds only tensors of known rank."""
    workload, _ = inspect_workload(Bundle(request))
    if workload is None or baseline is None:
        return None
    typed = workload.request
    compared = (
        typed.examples[one.example].entrypoint for one in baseline.agreements if one.example in typed.examples
    )
    name = next(compared, min(typed.entrypoints))
    function = typed.functions[typed.entrypoints[name].function]
    inputs = {port: declared.type for port, declared in function.inputs.items()}
    return {
        "current_entrypoint": name,
        "baseline_entrypoint": name,
        "inputs": {port: kind for port, kind in inputs.items() if isinstance(kind, str)},
        "outputs": {port: kind for port, kind in function.outputs.items() if isinstance(kind, str)},
    }
