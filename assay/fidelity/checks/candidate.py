"""A candidate against a baseline, for `assay compare`. No history is there to judge a difference."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from assay.errors import AssayError, InvalidModelError, MissingValueError, RunError, UnsupportedModelError
from assay.fidelity.checks.own_examples import flaws_in_graph
from assay.fidelity.checks.variant import Judged, Pair, judge_pair
from assay.fidelity.cost.growth import growth, slower_for_its_bits
from assay.fidelity.cost.meter import measure_costs
from assay.fidelity.diffs import OutputDiff
from assay.fidelity.judge import Policy, judge
from assay.fidelity.locate.regression import side_for
from assay.fidelity.locate.search import locate
from assay.fidelity.metrics.tolerances import NO_LIMITS
from assay.fidelity.ports import example_for
from assay.fidelity.probe_limits import Chosen
from assay.fidelity.results import Measurement, Status, Verdict, worst
from assay.fidelity.side_by_side import Call, Compared, Role
from assay.formats.values import Example
from assay.runtime.models.base import Model
from assay.runtime.models.onnx import OnnxFile
from assay.runtime.sandbox.child import checkpoint
from assay.settings import ModelSettings


def check_candidate(
    models: dict[Role, Model],
    settings: ModelSettings,
    same_model: bool,
    scratch: Path | None,
    reproducer: Path | None,
    rows: Call | None,
    chosen: Chosen,
) -> Judged:
    """With a `scratch` folder, it also locates the difference. `rows` of a data set stand in for samples."""
    reading, warnings = Compared(), list[str]()
    calls = calls_of(models, reading, warnings, rows)
    for role, model in models.items():
        with reading.blaming(role):
            _ = model.precision  # It reads the file.
    if reading.problems:
        return Judged(faults=_problems_in(reading)[:1], warnings=warnings)
    if chosen.any and calls:
        calls += probes_of(models, calls[0], chosen, warnings)
    pair = Pair(models["baseline"], models["candidate"], "itself" if same_model else "variant", settings)
    judged = judge_pair(pair, calls)
    judged.warnings, diffs = [*warnings, *judged.warnings], judged.compared.diffs
    if diffs and chosen.any:
        judged.faults += new_flaws(models)
    if diffs and not judged.compared.problems:
        _add_costs(models, calls[0], settings, judged)
    if scratch:
        judged.doing = "Locating"
        checkpoint(judged)  # Nothing that happens from here on changes the verdict.
        _locate(models, _worst_call(calls, diffs, judged.policy), scratch, reproducer, judged)
    return judged


def verdict_of(judged: Judged) -> Verdict:
    return worst([*_problems_in(judged.compared), *judged.verdicts])


def rows_of(judged: Judged, *, has_limits: bool) -> Iterator[Measurement]:
    """A default tolerance is shown only where it decided."""
    for diff, verdict in judged.outputs:
        is_decided = (
            has_limits
            or not diff.is_breach
            or judge(diff, judged.policy).status in (Status.PASS, Status.FAIL)
        )
        yield from (diff if is_decided else replace(diff, tolerance=NO_LIMITS)).rows(
            excused=verdict.status is Status.PASS
        )
    yield from judged.measurements


def of_side(role: Role | None, verdict: Verdict) -> Verdict:
    return replace(verdict, message=f"The {role}: {verdict.message}") if role else verdict


def _problems_in(compared: Compared) -> list[Verdict]:
    return [of_side(role, verdict) for verdict, role in compared.problems.items()]


def calls_of(
    models: dict[Role, Model], reading: Compared, warnings: list[str], rows: Call | None
) -> list[Call]:
    """The baseline's samples, or else the candidate's, or else the rows, or else made-up inputs."""
    for role, model in models.items():
        with reading.blaming(role):
            if (samples := model.samples(warnings)) is not None:
                return [Call(example.name, example, role) for example in samples]
    if rows and not reading.problems:
        return [rows]
    if not reading.problems:
        with reading.blaming("baseline"):
            return [Call(example.name, example, "baseline") for example in models["baseline"].examples()]
    return []


def probes_of(models: dict[Role, Model], first: Call, chosen: Chosen, warnings: list[str]) -> list[Call]:
    """The baseline's, since they rest on what the model should do."""
    baseline, candidate, probes = models["baseline"], models["candidate"], list[Example]()
    if not (isinstance(baseline, OnnxFile) and isinstance(candidate, OnnxFile)):
        return []
    from assay.fidelity.checks.probes import run_probes  # It imports onnx-ir, which takes a while.

    search = None
    checkpoint(Compared(running="baseline"))
    with suppress(InvalidModelError, RunError, UnsupportedModelError):  # The comparison meets it again.
        own = (
            first.example if first.owner == "baseline" else example_for(baseline, first.example, candidate)[0]
        )
        if own:
            search = run_probes(
                baseline, [(own, baseline.run(own))], chosen, lambda one, _: probes.append(one)
            )
    lent = ((probe, example_for(candidate, probe, baseline)[0]) for probe in probes)
    if unfit := [probe.name for probe, ours in lent if ours and not candidate.has_shapes_for(ours)]:
        warnings.append(
            f"The candidate declares fewer extents than its baseline, and lacks those of {unfit[0]}."
        )
        probes += search.padded_as_own() if search else ()
    return [Call(probe.name, probe, "baseline") for probe in probes if probe.name in chosen]


def new_flaws(models: dict[Role, Model]) -> list[Verdict]:
    """Those that the candidate's graph shows and the baseline's does not, whatever their outputs are."""
    baseline, candidate = models["baseline"], models["candidate"]
    if not (isinstance(candidate, OnnxFile) and (flaws := list(flaws_in_graph(candidate.structure)))):
        return []
    known = {one.key for one in flaws_in_graph(baseline.structure)} if isinstance(baseline, OnnxFile) else ()
    return [of_side("candidate", Verdict(Status.FAIL, one.message)) for one in flaws if one.key not in known]


def _add_costs(models: dict[Role, Model], call: Call, settings: ModelSettings, judged: Judged) -> None:
    """Only a limit that the user has set makes a cost a fault."""
    lent = {role: example_for(one, call.example, models[call.owner])[0] for role, one in models.items()}
    calls = {
        role: (one, example)
        for role, one in models.items()
        if isinstance(one, OnnxFile) and (example := lent[role])
    }
    if len(calls) < len(models):
        return
    checkpoint(replace(judged, doing="Timing the two"))
    with suppress(RunError):  # A random model may refuse what it took before.
        judged.costs = measure_costs(calls)
        theirs, ours = judged.costs["baseline"], judged.costs["candidate"]
        judged.warnings += slower_for_its_bits(theirs, ours) if judged.is_narrower else ()
        slowdown, memory = settings.max_slowdown or math.inf, settings.max_memory_growth or math.inf
        stated = ModelSettings(max_slowdown=slowdown, max_memory_growth=memory)
        judged.faults += (Verdict(Status.FAIL, one) for one in growth(theirs, ours, stated))


def _worst_call(calls: list[Call], diffs: list[OutputDiff], policy: Policy) -> Call | None:
    def badness(call: Call) -> tuple[int, bool, float]:
        own = [diff for diff in diffs if diff.example == call.label]
        rank = min(
            (judge(diff, policy).status.rank for diff in own), default=len(Status) * bool(call.example.probe)
        )
        return rank, bool(call.example.probe), min((diff.sqnr_db for diff in own), default=0.0)

    return min(calls, key=badness, default=None)


def _locate(
    models: dict[Role, Model], call: Call | None, scratch: Path, reproducer: Path | None, judged: Judged
) -> None:
    differ = verdict_of(judged).status is not Status.PASS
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
