"""One model through the nightly's stages, with no cluster and no store."""

import os
from contextlib import ExitStack
from dataclasses import dataclass, replace

from assay.api.given import Inputs, ModelLike, example_of, location_of
from assay.api.one_model import one_model, require_no_outside_fault
from assay.fidelity.results import Cost, Evaluation, Measurement, Placement, Status, TargetResult
from assay.runtime.target import Target
from assay.settings import Settings
from assay.storage.store import Store
from assay.tasks.evaluate.concluding import evaluate_all
from assay.tasks.ingest.baselines import baseline_ids, baselines_of
from assay.tasks.pipeline import checking_stages, run_stages
from assay.tasks.publish.run_evidence import file_to_record, record_run
from assay.tasks.spread import here
from assay.tasks.validate import validate
from assay.tasks.worker.devices import probe_device, probe_targets


@dataclass(frozen=True, kw_only=True)
class ModelRun:
    model: str
    status: Status
    message: str
    compared: bool
    warnings: tuple[str, ...]
    device: str
    runtime_version: str
    metrics: tuple[Measurement, ...]
    recorded: str | None = None
    """The version that `record` wrote."""
    device_reason: str = ""
    placement: Placement | None = None
    targets: tuple[TargetResult, ...] = ()
    evaluations: tuple[Evaluation, ...] = ()
    cost: Cost | None = None


def run(
    path: ModelLike,
    *,
    inputs: Inputs | None = None,
    settings: Settings | None = None,
    record: bool = False,
    store: str | os.PathLike[str] | None = None,
) -> ModelRun:
    """Run one model on `inputs`, or else on the samples beside it, or on made-up inputs. Nothing is stored.

    `path` is a model, a bundle, or a folder or archive that holds one model. It may be an s3:// URL, or a
    `ModelProto`.
    `record` writes the result into a new revision of a bundle, in place. `store` has its `stored` files.
    """
    history = None if store is None else Store.open(os.fspath(store), create=False)
    with ExitStack() as stack:
        location = location_of(path, stack)
        one = stack.enter_context(
            one_model(location, settings or Settings(), judges_references=inputs is None)
        )
        one = one if inputs is None else one.without_samples()
        job, model = one.job, one.model
        request_file = file_to_record(job, model) if record else None
        device, runtime_version, reason = probe_device(job.run_id, job.settings.device)
        target = Target.of(job.settings, device, threads=0)
        job = replace(job, target=target, runtime_version=runtime_version, history=history)
        probe_targets(job.run_id, job.settings)
        local, outcome = one.converted(job, validate)
        local.given = None if inputs is None else example_of(inputs)
        (baseline,) = baselines_of(job, [(outcome, baseline_ids(job.settings, [model.id])[model.id])], {})
        outcome = run_stages(local, outcome, *checking_stages(baseline))
        outcome = evaluate_all(job, here, {model.id: outcome}, {}, is_cut=False).get(model.id, outcome)
        require_no_outside_fault(outcome)
    recorded = None
    if request_file and outcome.result.examples:
        recorded = record_run(request_file, outcome, f"ONNX Runtime {runtime_version} on {device}")
    elif request_file:
        outcome = outcome.warned("Nothing was recorded, since no example ran to a verdict.")
    result = outcome.result
    return ModelRun(
        model=result.model,
        status=result.status,
        message=result.message,
        compared=result.compared,
        warnings=result.warnings,
        device=device,
        runtime_version=runtime_version,
        metrics=outcome.measurements,
        recorded=recorded,
        device_reason=reason,
        placement=result.placement,
        targets=result.targets,
        evaluations=result.evaluations,
        cost=result.cost,
    )
