"""A candidate against a baseline, for `assay compare`. No history is there to judge a difference."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from assay.errors import AssayError, RunError
from assay.fidelity.diffs import OutputDiff
from assay.fidelity.execution import verdict_on_failure
from assay.fidelity.judge import Policy, judge
from assay.fidelity.locate.regression import side_for
from assay.fidelity.locate.search import locate
from assay.fidelity.measurements import rows_of
from assay.fidelity.messages import precision_note, verdict_on, verdicts_on_inputs
from assay.fidelity.metrics.tolerances import NO_LIMITS
from assay.fidelity.results import Located
from assay.fidelity.side_by_side import Call, Compared, Failure, Role, Terms, side_by_side
from assay.fidelity.verdicts import Measurement, Status, Verdict, verdict_for, worst
from assay.runtime.models.base import Model
from assay.runtime.sandbox.child import checkpoint
from assay.settings import ModelSettings


@dataclass(frozen=True)
class Request:
    settings: ModelSettings
    same_model: bool
    scratch: Path | None
    """Where to work on locating the difference, if that is wanted."""
    reproducer: Path | None


@dataclass
class Judged:
    verdicts: list[Verdict] = field(default_factory=list)
    measurements: list[Measurement] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    located: Located | None = None


def check_candidate(baseline: Model, candidate: Model, request: Request) -> Judged:
    models: dict[Role, Model] = {"baseline": baseline, "candidate": candidate}
    judged, reading, settings = Judged(), Compared(), request.settings
    calls = _calls(models, reading, judged.warnings)
    precisions = {}
    for role, model in models.items():
        with reading.blaming(role):
            precisions[role] = model.precision
    if reading.failures:
        return replace(judged, verdicts=list(map(_verdict_on_failure, reading.failures[:1])))
    policy, theirs, ours = Policy(), precisions["baseline"], precisions["candidate"]
    if not settings.fidelity:
        status = Status.MEASURED if ours - theirs else Status.FAIL  # No fixed limit suits a narrower model.
        policy = Policy(
            "any noise" if request.same_model else "slight noise", on_slight=status, on_loud=status
        )
    compared = side_by_side(
        baseline, candidate, calls, Terms("baseline", settings.fidelity, policy, settings.stated_closeness)
    )
    judged.verdicts += [
        *map(_verdict_on_failure, compared.failures),
        *verdicts_on_inputs(compared.unpaired_inputs),
    ]
    judged.warnings += (f"Only the candidate has the output {name!r}." for name in compared.extra_outputs)
    for diff in compared.diffs:
        diff = replace(diff, output=compared.baseline_names.get(diff.output, diff.output))
        judged.verdicts.append(verdict := verdict_on(diff, policy, note=precision_note(ours, theirs)))
        is_decided = settings.fidelity or not diff.is_breach or verdict.status is Status.FAIL
        judged.measurements += rows_of(diff if is_decided else replace(diff, tolerance=NO_LIMITS))
    if request.scratch:
        checkpoint(judged)  # Nothing that happens from here on changes the verdict.
        _locate(
            models, _worst_call(calls, compared.diffs, policy), request.scratch, request.reproducer, judged
        )
    return judged


def _calls(models: dict[Role, Model], reading: Compared, warnings: list[str]) -> list[Call]:
    """The baseline's samples, or else the candidate's, or else made-up inputs."""
    for role, model in models.items():
        with reading.blaming(role):
            if (samples := model.samples(warnings)) is not None:
                return [Call(example.name, example, role) for example in samples]
    if not reading.failures:
        with reading.blaming("baseline"):
            return [Call(example.name, example, "baseline") for example in models["baseline"].examples()]
    return []


def _verdict_on_failure(failure: Failure) -> Verdict:
    # Once the baseline has run on some inputs, made up or not, they excuse no error of the candidate.
    if failure.role == "baseline" and failure.example and isinstance(failure.error, RunError):
        verdict = verdict_on_failure(failure.example, failure.error)
    else:
        verdict = verdict_for(failure.error)
    return Verdict(verdict.status, f"The {failure.role}: {verdict.message}")


def _worst_call(calls: list[Call], diffs: list[OutputDiff], policy: Policy) -> Call | None:
    def badness(call: Call) -> tuple[int, float]:
        own = [diff for diff in diffs if diff.example == call.label]
        rank = min((judge(diff, policy).status.rank for diff in own), default=0)
        return rank, min((diff.sqnr_db for diff in own), default=0.0)

    return min((call for call in calls if len(call.examples) == 2), key=badness, default=None)


def _locate(
    models: dict[Role, Model], call: Call | None, scratch: Path, reproducer: Path | None, judged: Judged
) -> None:
    if call is None:
        judged.warnings.append("Nothing was located, since the two could not be given the same inputs.")
        return
    differ = worst(judged.verdicts).status is not Status.PASS
    try:
        theirs, ours = (
            side_for(model, call.examples[role], scratch / role) for role, model in models.items()
        )
        judged.located = locate(theirs, ours, scratch, outputs_differ=differ, reproducer=reproducer)
    except AssayError as error:
        judged.warnings.append(f"Nothing was located. {error}")
    else:
        if differ and judged.located is None:
            judged.warnings.append("No node was found that adds more than a rounding error.")
