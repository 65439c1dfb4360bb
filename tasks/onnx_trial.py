"""Load one ONNX file, run its examples and judge the outputs. All of this happens in the sandbox."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial
from pathlib import Path

from assay.errors import AssayError, RunError
from assay.fidelity.judging import Judgement, Outputs, Randomness, judge_example
from assay.fidelity.verdicts import Measurement, Status, Verdict
from assay.formats.onnx_file import OnnxModel, read_structure
from assay.formats.values import Example
from assay.runtime.randomness import random_operators
from assay.runtime.sandbox_child import checkpoint
from assay.runtime.session import Session, Target
from assay.settings import Settings
from assay.storage.runs import ExampleResult
from assay.tasks.drafts import Draft
from assay.tasks.examples import made_up_example, sample_examples
from assay.tasks.outbox import Outbox
from assay.tasks.records import Case, verdict_for

ASK_FOR_SAMPLES = "The inputs may be at fault: add samples, or set their shapes and ranges."


class Phase(Enum):
    """How far a trial got, should it never return."""

    LOADING = auto()
    RUNNING = auto()
    RUNNING_MADE_UP = auto()


@dataclass
class Trial:
    outbox: Outbox
    examples: list[ExampleResult] = field(default_factory=list)
    measurements: list[Measurement] = field(default_factory=list)

    def note(self, example: Example, outputs: Outputs, judgement: Judgement, *, private: bool) -> None:
        result = ExampleResult(
            name=example.name,
            status=judgement.verdict.status,
            message=judgement.verdict.message,
            made_up=example.made_up,
            inputs=self.outbox.add_values(example.inputs, private=private),
            references=self.outbox.add_values(example.references, private=private),
            tolerances=dict(example.tolerances),
            outputs=self.outbox.add_values(outputs, private=private),
        )
        self.examples.append(result)
        self.measurements += judgement.measurements


def try_onnx(
    path: Path, case: Case, draft: Draft | None, settings: Settings, target: Target, outbox: Outbox
) -> Trial:
    checkpoint(Phase.LOADING)
    session = Session(path, target)
    checkpoint(Phase.RUNNING)
    model, trial = read_structure(path), Trial(outbox)
    contested = {use.samples.name for use in case.uses if use.contested}
    operators = ", ".join(random_operators(model.proto))
    for example in _examples(model, case, draft, settings):
        private = example.private or not settings.publish_samples
        run = partial(session.run, example.inputs, private=private)
        outputs: Outputs = {}
        try:
            if example.made_up:
                checkpoint(Phase.RUNNING_MADE_UP)
            outputs = run()
            judgement = judge_example(example, outputs, Randomness(operators, run) if operators else None)
        except AssayError as error:
            judgement = Judgement(verdict_on_failure(example, error))
        if example.name in contested and judgement.verdict.status is Status.FAIL:
            judgement = _without_blame(example, outputs, judgement)
        trial.note(example, outputs, judgement, private=private)
    return trial


def _examples(model: OnnxModel, case: Case, draft: Draft | None, settings: Settings) -> Iterable[Example]:
    if any(use.inputs for use in case.uses):
        return sample_examples(model, case.found, case.uses, settings.for_model(case.found.id))
    return [(draft and draft.made_up()) or made_up_example(model, case.found.id, settings)]


def verdict_on_failure(example: Example, error: AssayError) -> Verdict:
    if example.made_up and isinstance(error, RunError):
        return Verdict(Status.SKIPPED, f"On made-up inputs, {error} {ASK_FOR_SAMPLES}")
    verdict = verdict_for(error)
    return Verdict(verdict.status, f"{example.name}: {verdict.message}")


def _without_blame(example: Example, outputs: Outputs, judgement: Judgement) -> Judgement:
    """References that may be another model's cannot fail this one. Its own NaN still can."""
    if judge_example(Example(example.name, example.inputs), outputs).verdict.status is Status.FAIL:
        return judgement
    message = (
        f"{example.name}: the outputs differ from references that fit several models in this folder. "
        "Name the model that they belong to model.onnx, or give each model a folder of its own."
    )
    return Judgement(Verdict(Status.INCONCLUSIVE, message), judgement.measurements)
