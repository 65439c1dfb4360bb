"""The pieces of work that a repair sends to the sandbox. Each takes and gives plain records."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from assay.errors import MissingValueError
from assay.fidelity.cost.meter import measure_costs
from assay.fidelity.evaluation.feeding import MASKS
from assay.fidelity.evaluation.scores import mean_pooled
from assay.fidelity.locate.stepwise import Side
from assay.fidelity.ports import example_for, paired_names, paired_outputs
from assay.fidelity.repair.cuts import Cuts
from assay.fidelity.repair.dividing import divide
from assay.fidelity.repair.effects import View, measure_effects
from assay.fidelity.repair.files import write_trial
from assay.fidelity.repair.goal import Goal
from assay.fidelity.repair.graphs import Graphs, graphs_of
from assay.fidelity.repair.inputs import Inputs, Models
from assay.fidelity.repair.pairing import paired_values
from assay.fidelity.repair.parts import Chosen, Division, Effect
from assay.fidelity.repair.splicing import spliced
from assay.fidelity.results import Cost
from assay.fidelity.rounding.measure import Trial
from assay.fidelity.side_by_side import Call
from assay.formats.onnx_file import open_model
from assay.formats.values import Example, Value, is_float, tensors_of
from assay.runtime.models.onnx import OnnxFile


@dataclass(frozen=True)
class Divided:
    graphs: Graphs
    division: Division


def data_files_of(path: Path) -> list[str]:
    return list(open_model(path).data_files)


def divided(models: Models, call: Call) -> Divided:
    baseline, candidate = models["baseline"], models["candidate"]
    theirs, ours = (_example(models, one, call) for one in (baseline, candidate))
    outputs = paired_outputs(baseline.run(theirs), baseline, candidate.run(ours), candidate, theirs)
    for model in models.values():
        model.release()
    graphs = graphs_of(baseline.structure, candidate.structure)

    def is_same(name: str, other: str) -> bool:
        own, value = ours.inputs[name], theirs.inputs[other]
        return (
            isinstance(own, np.ndarray)
            and isinstance(value, np.ndarray)
            and np.array_equal(own, value.astype(own.dtype))
        )

    pairs = paired_values(graphs.baseline, graphs.candidate, Trial(theirs, ours, outputs), candidate.target)
    pairs |= paired_names(list(ours.inputs), list(theirs.inputs), is_same)
    pairs |= {own: name for name, own in outputs.items()}
    return Divided(graphs, divide(Cuts(*_sides(models, graphs, call), pairs), graphs.labels))


def effects_on(models: Models, found: Divided, goal: Goal, inputs: Inputs, call: Call) -> list[Effect]:
    view = _view_for(goal, inputs, _example(models, models["baseline"], call), found)
    return measure_effects(*_sides(models, found.graphs, call), found.division, view)


def write_choice(found: Divided, chosen: Chosen, path: Path) -> None:
    write_trial(found.graphs, spliced(found.graphs, found.division, chosen), path)


def costs_of(models: Mapping[str, OnnxFile], owners: Models, call: Call) -> dict[str, Cost]:
    return measure_costs({key: (one, _example(owners, one, call)) for key, one in models.items()})


def _example(models: Models, model: OnnxFile, call: Call) -> Example:
    if (example := example_for(model, call.example, models[call.owner])[0]) is None:
        raise MissingValueError("The two could not be given the same inputs.")
    return example


def _sides(models: Models, graphs: Graphs, call: Call) -> tuple[Side, Side]:
    """Of copies, since a side seeds its random operators."""
    theirs, ours = (
        Side.of(deepcopy(graph), _example(models, model, call).inputs, model.target)
        for graph, model in ((graphs.baseline, models["baseline"]), (graphs.candidate, models["candidate"]))
    )
    return theirs, ours


def _view_for(goal: Goal, inputs: Inputs, example: Example, found: Divided) -> View:
    """Where only a data set's metric has a limit, only the output that it measures counts."""
    plans = [one.plan for one in inputs.rows if goal.on_data and not goal.on_outputs]
    names = {name for one in plans for name in one.outputs}
    names |= {found.division.pairs.get(name, name) for name in names}
    is_pooled = any(one.task == "embedding" for one in plans)
    mask = next((np.asarray(example.inputs[name]) != 0 for name in MASKS if name in example.inputs), None)

    def view(name: str, value: Value) -> Value:
        # Labels change too seldom on a few rows to tell small errors apart.
        if (names and name not in names) or not any(is_float(one.dtype) for one in tensors_of(value)):
            return None
        if is_pooled and isinstance(value, np.ndarray) and value.ndim > 1:
            return mean_pooled(value, mask)
        return example.visible(name, value)

    return view
