"""Run a model's own examples, and hold the outputs to their references."""

from functools import partial

from assay.errors import AssayError
from assay.fidelity.checks.bundle_reference import run_bundle_examples
from assay.fidelity.checks.own_examples import check_own_examples
from assay.fidelity.execution import Execution, verdict_on_crash
from assay.fidelity.history.targets import placement_of, placement_warnings
from assay.fidelity.judge import QUIET_DB
from assay.fidelity.messages import near_miss_warning, verdicts_on_latency
from assay.fidelity.noise import on_other_threads
from assay.fidelity.probe_limits import Chosen, within_limits
from assay.fidelity.results import Status, Verdict
from assay.formats.values import Example
from assay.runtime.engines.placement import PlacementLog, watched
from assay.runtime.machine import describe_device, with_peak_memory
from assay.runtime.models.onnx import OnnxFile
from assay.runtime.sandbox.parent import SandboxError
from assay.runtime.target import Target
from assay.tasks.records import Outcome
from assay.tasks.worker.blobs import deliver, empty_outbox
from assay.tasks.worker.local_model import LocalModel
from assay.text import storable


def execute(local: LocalModel, outcome: Outcome) -> Outcome:
    """The first attempt stands, unless it misses by little and one on other threads does not miss at all.

    The number of threads is Assay's own choice, and a deep model can turn it into more than its tolerance.
    """
    if outcome.is_judged:
        return outcome
    local.log("execute")
    job, device = local.job, describe_device(local.job.target.device)
    outcome = outcome.with_provenance(runtime=f"ONNX Runtime {job.runtime_version}", device=device)
    first, local.probes = _attempt(local, outcome, job.target)
    if job.target.device != "cpu" or not (missed := _near_misses(first)):
        return first
    for target in on_other_threads(job.target):
        again, probes = _attempt(local, outcome, target)
        passed = {example.name for example in again.result.examples if example.status is Status.PASS}
        if missed <= passed and not any(one.status.is_bad for one in again.result.examples):
            local.probes = probes
            return again.warned(near_miss_warning(min(missed), target.threads))
        if again.is_transient:
            first = first.transient()
    return first


def _attempt(local: LocalModel, outcome: Outcome, target: Target) -> tuple[Outcome, tuple[Example, ...]]:
    """With the probes that ran."""

    def run(chosen: Chosen) -> tuple[tuple[Execution, int], PlacementLog]:
        is_bundle, model = local.model.kind == "bundle", local.open().on(target)
        if local.draft and isinstance(model, OnnxFile):
            model.read_samples = local.draft.read_samples
        work = run_bundle_examples if is_bundle else partial(check_own_examples, chosen=chosen)
        execution = Execution(empty_outbox(local), local.own_settings.max_latency)
        return local.run(watched, with_peak_memory, work, model, execution)

    try:
        ((execution, peak), seen), chosen = within_limits(run, local.job.settings.has_probes(local.model.id))
    except SandboxError as fault:
        return outcome.transient().judged(verdict_on_crash(fault)), ()
    except AssayError as error:
        return outcome.ended_by(error), ()
    deliver(local, execution.outbox)
    placement = placement_of(seen, target.provider_name)
    meant = {flaw.key: storable(flaw.message) for flaw in execution.flaws if not flaw.is_wrong}
    outcome = outcome.noting(
        examples=tuple(execution.examples),
        compared=any(row.comparison == "reference" for row in execution.measurements),
        latency_seconds=execution.latency,
        peak_memory_bytes=peak,
        cost=execution.cost,
        placement=placement,
        probes_left_out=execution.left_out | dict.fromkeys(chosen.left_out, "limit"),
        properties=meant if execution.was_probed else None,
    )
    verdicts = [Verdict(Status.FAIL, flaw.message) for flaw in execution.flaws if flaw.is_wrong]
    verdicts += (Verdict(example.status, example.message) for example in execution.examples)
    slow = verdicts_on_latency(execution.latency, execution.max_latency)
    may_download = local.job.settings.fetch_urls and any(one.status is Status.SKIPPED for one in verdicts)
    outcome = outcome.transient() if slow or seen.has_faulted or may_download else outcome
    outcome = outcome.measured(execution.measurements).warned(*placement_warnings(placement))
    return outcome.warned(*meant.values(), *chosen.left_out.values()).judged(*verdicts, *slow), tuple(
        execution.probes
    )


def _near_misses(outcome: Outcome) -> set[str]:
    """The examples that miss their references, if rounding could be all that is wrong with the model."""
    rows = [row for row in outcome.measurements if row.comparison == "reference"]
    broken = {(row.example, row.output) for row in rows if row.passed is False}
    near = {(row.example, row.output) for row in rows if row.metric == "sqnr_db" and row.value >= QUIET_DB}
    missed = {example for example, _ in broken}
    failed = {example.name for example in outcome.result.examples if example.status.is_bad}
    return missed if broken <= near and failed <= missed and not outcome.is_transient else set()
