"""A candidate against a baseline, for `assay compare`. No history is there to judge a difference."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from assay.errors import AssayError, MissingValueError
from assay.fidelity.diffs import OutputDiff
from assay.fidelity.judge import Policy, judge
from assay.fidelity.locate.regression import side_for
from assay.fidelity.locate.search import locate
from assay.fidelity.messages import precision_note, verdict_on
from assay.fidelity.metrics.tolerances import NO_LIMITS
from assay.fidelity.ports import example_for
from assay.fidelity.results import Located, Measurement, Status, Verdict, worst
from assay.fidelity.side_by_side import Call, Compared, Role, Terms, side_by_side
from assay.runtime.models.base import Model
from assay.runtime.sandbox.child import checkpoint
from assay.settings import ModelSettings


@dataclass
class Judged:
    verdicts: list[Verdict] = field(default_factory=list)
    measurements: list[Measurement] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    located: Located | None = None


def check_candidate(
    models: dict[Role, Model],
    settings: ModelSettings,
    same_model: bool,
    scratch: Path | None,
    reproducer: Path | None,
) -> Judged:
    """With a `scratch` folder to work in, it also locates the difference."""
    judged, reading, precision = Judged(), Compared(), dict[Role, set[str]]()
    calls = _calls(models, reading, judged.warnings)
    for role, model in models.items():
        with reading.blaming(role):
            precision[role] = model.precision
    if reading.problems:
        return replace(judged, verdicts=_problems_in(reading)[:1])
    policy, theirs, ours = Policy(), precision["baseline"], precision["candidate"]
    if not settings.fidelity:
        status = Status.MEASURED if ours - theirs else Status.FAIL  # No fixed limit suits a narrower model.
        policy = Policy("any noise" if same_model else "slight noise", on_slight=status, on_loud=status)
    terms = Terms("baseline", settings.fidelity, policy, settings.stated_closeness)
    compared = side_by_side(models["baseline"], models["candidate"], calls, terms)
    judged.verdicts, names = _problems_in(compared), compared.baseline_names
    judged.warnings += (f"Only the candidate has the output {name!r}." for name in names if not names[name])
    for diff in (replace(one, output=names.get(one.output) or one.output) for one in compared.diffs):
        judged.verdicts.append(verdict := verdict_on(diff, policy, note=precision_note(ours, theirs)))
        is_decided = settings.fidelity or not diff.is_breach or verdict.status is Status.FAIL
        judged.measurements += (diff if is_decided else replace(diff, tolerance=NO_LIMITS)).rows()
    if scratch:
        checkpoint(judged)  # Nothing that happens from here on changes the verdict.
        _locate(models, _worst_call(calls, compared.diffs, policy), scratch, reproducer, judged)
    return judged


def of_side(role: Role | None, verdict: Verdict) -> Verdict:
    return replace(verdict, message=f"The {role}: {verdict.message}") if role else verdict


def _problems_in(compared: Compared) -> list[Verdict]:
    return [of_side(role, verdict) for verdict, role in compared.problems.items()]


def _calls(models: dict[Role, Model], reading: Compared, warnings: list[str]) -> list[Call]:
    """The baseline's samples, or else the candidate's, or else made-up inputs."""
    for role, model in models.items():
        with reading.blaming(role):
            if (samples := model.samples(warnings)) is not None:
                return [Call(example.name, example, role) for example in samples]
    if not reading.problems:
        with reading.blaming("baseline"):
            return [Call(example.name, example, "baseline") for example in models["baseline"].examples()]
    return []


def _worst_call(calls: list[Call], diffs: list[OutputDiff], policy: Policy) -> Call | None:
    def badness(call: Call) -> tuple[int, float]:
        own = [diff for diff in diffs if diff.example == call.label]
        rank = min((judge(diff, policy).status.rank for diff in own), default=0)
        return rank, min((diff.sqnr_db for diff in own), default=0.0)

    return min(calls, key=badness, default=None)


def _locate(
    models: dict[Role, Model], call: Call | None, scratch: Path, reproducer: Path | None, judged: Judged
) -> None:
    differ = worst(judged.verdicts).status is not Status.PASS
    try:
        sides = []
        for role, model in models.items():
            if not (call and (example := example_for(model, call.example, models[call.owner])[0])):
                raise MissingValueError("The two could not be given the same inputs.")
            sides.append(side_for(model, example, scratch / role))
        theirs, ours = sides
        judged.located = locate(theirs, ours, scratch, outputs_differ=differ, reproducer=reproducer)
    except AssayError as error:
        judged.warnings.append(f"Nothing was located. {error}")
    else:
        if differ and judged.located is None:
            judged.warnings.append("No node was found that adds more than a rounding error.")
