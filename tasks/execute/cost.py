"""Hold a model's time and memory to its accepted ones. What seems to have grown is measured again first."""

from dataclasses import replace

from msgspec import structs

from assay.errors import AssayError
from assay.fidelity.cost.growth import could_differ, growth, is_comparable
from assay.fidelity.cost.meter import measure_costs
from assay.fidelity.results import Cost, inputs_key
from assay.outside_faults import raise_if_outside_fault
from assay.runtime.models.onnx import OnnxFile
from assay.tasks.records import Outcome
from assay.tasks.worker.local_model import LocalModel

_CONFIRMATIONS = 2


def compare_cost(local: LocalModel, outcome: Outcome) -> Outcome:
    result, accepted, settings = outcome.result, local.model.accepted, local.own_settings
    if result.cost is None:
        return outcome
    cost = structs.replace(
        result.cost, provenance=result.provenance, inputs=inputs_key(result.examples[0].inputs)
    )
    outcome, old = outcome.noting(cost=cost), accepted.result.cost if accepted else None
    if not (accepted and old and is_comparable(old, cost)) or result.status.is_bad:
        return outcome
    if not all(could_differ(one, cost.provenance) for one in (old.provenance, accepted.last_good)):
        return outcome
    for _ in range(_CONFIRMATIONS):
        if not any(growth(old, cost, settings)):
            return outcome.noting(cost=cost)
        local.log("cost")
        try:
            again = local.run(
                _measured_again, local.open().on(replace(local.job.target, threads=old.threads))
            )
        except AssayError as error:
            raise_if_outside_fault(error)
            return outcome.transient("Its cost seems to have grown, and could not be measured again.")
        cost = _least(cost, structs.replace(again, provenance=cost.provenance, inputs=cost.inputs))
    return outcome.noting(cost=structs.replace(cost, increase=" ".join(growth(old, cost, settings))))


def _measured_again(model: OnnxFile) -> Cost:
    return measure_costs({"": (model, next(iter(model.examples())))})[""]


def _least(first: Cost, second: Cost) -> Cost:
    """Noise only ever adds."""
    faster = min(first, second, key=lambda one: one.busy_seconds)
    return structs.replace(faster, memory_bytes=min(first.memory_bytes, second.memory_bytes))
