"""Hold a model's time and memory to its accepted ones. What seems to have grown is measured again first."""

from dataclasses import replace

from msgspec import structs

from assay.errors import AssayError, UnsupportedModelError
from assay.fidelity.cost.growth import could_differ, growth, is_comparable, is_measurable, slowdown
from assay.fidelity.cost.meter import measure_costs
from assay.fidelity.results import Cost, inputs_key
from assay.outside_faults import raise_if_outside_fault
from assay.runtime.models.onnx import OnnxFile
from assay.runtime.target import Target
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
    if not (accepted and old) or result.status.is_bad:
        return outcome
    # Two runtimes on one machine can take turns, which needs no accepted figure from a machine like it.
    is_by_turns = bool(local.job.target.python) and old.provenance.model == cost.provenance.model
    if not (is_by_turns or is_comparable(old, cost)):
        return outcome
    if not all(could_differ(one, cost.provenance) for one in (old.provenance, accepted.last_good)):
        return outcome
    try:
        if is_by_turns and is_measurable(cost):
            old, cost = _by_turns(local, old, cost)
        for _ in range(_CONFIRMATIONS):
            if not any(growth(old, cost, settings)):
                break
            local.log("cost")
            target = replace(local.job.target, threads=old.threads)
            cost = _least(cost, _as(cost, *local.run(_measured, local.open(), [target])))
    except AssayError as error:
        raise_if_outside_fault(error)
        return outcome.transient("Its cost could not be measured again, so it was not compared.")
    increase = " ".join(growth(old, cost, settings))
    ratio = round(slowdown(old, cost), 2) if is_measurable(cost) else None
    return outcome.noting(cost=structs.replace(cost, increase=increase, slowdown=ratio))


def _by_turns(local: LocalModel, old: Cost, new: Cost) -> tuple[Cost, Cost]:
    """On Assay's own runtime, and on the job's."""
    local.log("cost")
    targets = [replace(local.job.target, python=None), local.job.target]
    try:
        own, other = local.run(_measured, local.open(), targets, runs=len(targets))
    except UnsupportedModelError:  # Only the other runtime runs it.
        return old, new
    return _as(old, own), _as(new, other)


def _measured(model: OnnxFile, targets: list[Target]) -> list[Cost]:
    example = next(iter(model.examples()))
    return [*measure_costs({target: (model.on(target), example) for target in targets}).values()]


def _as(cost: Cost, again: Cost) -> Cost:
    return structs.replace(again, provenance=cost.provenance, inputs=cost.inputs)


def _least(first: Cost, second: Cost) -> Cost:
    """Noise only ever adds."""
    faster = min(first, second, key=lambda one: one.busy_seconds)
    return structs.replace(faster, memory_bytes=min(first.memory_bytes, second.memory_bytes))
