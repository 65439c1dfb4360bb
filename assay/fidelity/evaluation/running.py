"""Run one or two models over some rows of a data set."""

from collections.abc import Mapping

from assay.errors import InvalidModelError, RunError
from assay.fidelity.evaluation.feeding import Batch, Feeder, alike_rows, has_default
from assay.fidelity.evaluation.functions import scored_by
from assay.fidelity.evaluation.plans import Plan
from assay.fidelity.evaluation.scores import Answered, scores_of
from assay.fidelity.evaluation.tallies import Tally
from assay.fidelity.ports import paired_names
from assay.fidelity.side_by_side import Role
from assay.formats.data_sets.files import DataFile
from assay.runtime.models.onnx import OnnxFile

_OUTPUT_BYTES = 16 * 2**20


def tally_of(models: Mapping[Role, OnnxFile], owner: Role, data: DataFile, plan: Plan, rows: range) -> Tally:
    runner, tally = Runner(models, owner, data.name, plan), Tally()
    for chunk in data.chunks(plan.columns, rows, plan.chunk):
        for alike in alike_rows(chunk, plan.inputs.values()):
            size = runner.rows_at_once(alike)
            for batch in (alike.part(slice(at, at + size)) for at in range(0, len(alike.rows), size)):
                tally.add(plan, batch, scores_of(plan, runner.answered(batch)))
    if plan.function:  # It has all the rows, and only its figures leave the sandbox.
        return Tally(sums=tally.sums | scored_by(plan.function, tally.kept, list(models)))
    return tally


class Runner:
    def __init__(self, models: Mapping[Role, OnnxFile], owner: Role, file: str, plan: Plan) -> None:
        self._file, self._plan, self._owner = file, plan, owner
        self._feeders = {role: Feeder(one, _columns_for(one, plan), file) for role, one in models.items()}
        declared = {
            role: [port.name for port in one.structure.proto.graph.output] for role, one in models.items()
        }
        self._names = {
            role: paired_names(declared[owner], own, lambda *_: False) for role, own in declared.items()
        }
        self._output_bytes: float | None = None
        """Of one row, for each element of its inputs."""

    def rows_at_once(self, batch: Batch) -> int:
        """Logits over a vocabulary are far larger than their inputs."""
        suitable = [feeder.suitable_rows(batch) for feeder in self._feeders.values()]
        if self._plan.function:  # Only then is any output, such as a list of boxes, known to be that row's.
            return 1
        elements = max(
            1, max(getattr(batch.columns[name][0], "size", 1) for name in self._plan.inputs.values())
        )
        if self._output_bytes is None:
            outputs, _ = self._feeders[self._owner].run(batch.part(slice(1)))
            self._output_bytes = max(1, sum(one.nbytes for one in outputs.values())) / elements
        fitting = int(_OUTPUT_BYTES / (self._output_bytes * elements))
        fixed = [one for feeder in self._feeders.values() if (one := feeder.fixed_rows(batch))]
        return max(1, *fixed, min(fitting, max(suitable)))

    def answered(self, batch: Batch) -> Answered:
        outputs, masks = {}, {}
        for role, feeder in self._feeders.items():
            try:
                own, masks[role] = feeder.run(batch)
            except RunError as error:
                raise RunError(f"The {role}: {error}" if len(self._feeders) > 1 else str(error)) from None
            outputs[role] = {name: own[theirs] for name, theirs in self._names[role].items() if theirs in own}
            for name in filter(None, (self._plan.scores, self._plan.answer)):
                if name not in outputs[role]:
                    raise RunError(f"{self._file}: the {role} gives no output {name!r} for each row.")
        return Answered(self._file, batch, outputs, masks[self._owner])


def _columns_for(model: OnnxFile, plan: Plan) -> dict[str, str]:
    ports = [one for one in model.input_types() if one in plan.inputs or not has_default(one)]
    offered = [one for one in plan.inputs if one in ports or not has_default(one)]
    pairs = paired_names(ports, offered, lambda *_: False)
    for port in (one for one in ports if one not in pairs):
        raise InvalidModelError(f"The data set has no column for the input {port!r} of {model.model_id}.")
    return {port: plan.inputs[theirs] for port, theirs in pairs.items()}
