"""Make each choice of parts into a model, and run it in the sandbox."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from assay.errors import AssayError, RunError, UnsupportedModelError
from assay.fidelity.repair.files import write_alone
from assay.fidelity.repair.goal import Assessment, Goal, assess, sqnr_of, verify
from assay.fidelity.repair.inputs import Inputs, Models
from assay.fidelity.repair.parts import Chosen
from assay.fidelity.repair.work import Divided, write_choice
from assay.fidelity.results import Status, Verdict, verdict_for
from assay.fidelity.side_by_side import RUNS, Call
from assay.graph.queries import GraphError
from assay.runtime.models.onnx import OnnxFile
from assay.runtime.sandbox.parent import SandboxError
from assay.tasks.worker.local_model import LocalModel
from assay.tasks.worker.workspace import limits_for

Result = TypeVar("Result")

Progress = Callable[[str], None]

# A data set may take this many times as long as its first rows promise.
_SLACK = 8


@dataclass
class Trials:
    local: LocalModel
    """The candidate, whose limits on time and memory apply."""
    models: Models
    goal: Goal
    folder: Path
    result: Path
    """Where the model that was verified last lies."""
    evaluations: int = 0
    """How many models have been held to the goal, each verification included."""
    _written: Chosen | None = field(default=None, init=False)
    _has_faults: bool = field(default=False, init=False)
    """Until some model has a fault, trials under a limit are spared the checks that look for one."""

    def run(self, work: Callable[..., Result], *arguments: Any, inputs: Inputs | None = None) -> Result:
        rows = inputs.rows if inputs else ()
        seconds = _SLACK * sum(one.plan.seconds_per_row * one.plan.rows for one in rows)
        runs = RUNS + 2 + math.ceil(seconds / limits_for(self.local.own_settings).seconds)
        return self.local.run(work, *arguments, runs=runs)

    def first(self, inputs: Inputs) -> Assessment:
        """Of the candidate as it is."""
        return self._counted(lambda: self.run(verify, self.goal, self.models, inputs, False, inputs=inputs))

    def assess(self, found: Divided, chosen: Chosen, inputs: Inputs) -> Assessment:
        def work() -> Assessment:
            models, is_thorough = self._trial(found, chosen), self._has_faults or not self.goal.has_limits
            return self.run(assess, self.goal, models, inputs, is_thorough, inputs=inputs)

        return self._counted(work)

    def verify(self, found: Divided, chosen: Chosen, inputs: Inputs) -> Assessment:
        """Of the very file that is to be handed over."""

        def work() -> Assessment:
            self.write_result(self._trial(found, chosen)["candidate"].path)
            return self.run(verify, self.goal, self._with(self.result), inputs, True, inputs=inputs)

        return self._counted(work)

    def sqnr(self, found: Divided, chosen: Chosen, call: Call) -> float | None:
        return self.run(sqnr_of, self._trial(found, chosen) if chosen else self.models, call)

    def write_result(self, source: Path) -> None:
        for stale in self.result.parent.iterdir():
            stale.unlink()
        self.run(write_alone, source, self.result)

    def model_at(self, path: Path) -> OnnxFile:
        return replace(self.models["candidate"], path=path)

    def _trial(self, found: Divided, chosen: Chosen) -> Models:
        path = self.folder / "trial.onnx"
        if chosen != self._written:
            self._written = None
            self.run(write_choice, found, chosen, path)
            self._written = chosen
        return self._with(path)

    def _with(self, path: Path) -> Models:
        return {**self.models, "candidate": self.model_at(path)}

    def _counted(self, work: Callable[[], Assessment]) -> Assessment:
        """A model that crashes or does not run has missed the goal."""
        self.evaluations += 1
        try:
            assessment = work()
        except SandboxError as fault:
            if fault.is_bug:
                raise AssayError(f"The repair {fault}. {fault.advice}") from None
            verdict = Verdict(Status.ERROR, f"Running it {fault}. {fault.advice}")
        except (RunError, UnsupportedModelError, GraphError) as error:
            verdict = verdict_for(error)
        else:
            self._has_faults |= assessment.has_faults
            return assessment
        return Assessment(verdict, is_comparable=False)
