"""Load one ONNX file, run its examples and judge the outputs. All of this happens in the sandbox."""

from functools import partial

from assay.errors import AssayError
from assay.fidelity.checks.reference import Phase, Trial, verdict_on_failure
from assay.fidelity.judge import BannedShare, Judgement, Outputs, judge_example
from assay.fidelity.verdicts import Status, Verdict
from assay.formats.values import Example
from assay.runtime.models.onnx import OnnxSubject
from assay.runtime.sandbox.child import checkpoint


def try_onnx(subject: OnnxSubject, trial: Trial) -> Trial:
    checkpoint(Phase.LOADING)
    subject.load()
    checkpoint(Phase.RUNNING)
    contested = {use.samples.name for use in subject.case.uses if use.contested}
    for example in subject.examples():
        outputs: Outputs = {}
        try:
            subject.load()
            if example.made_up:
                checkpoint(Phase.RUNNING_MADE_UP)
            outputs = trial.timed(partial(subject.draw, example))
            judgement = judge_example(
                example, outputs, subject.randomness(example), banned=subject.banned(example)
            )
        except AssayError as error:
            judgement = Judgement(verdict_on_failure(example, error))
        if example.name in contested and judgement.verdict.status is Status.FAIL:
            judgement = _without_blame(example, outputs, judgement, subject.banned(example))
        trial.note(example, outputs, judgement, subject.privacy(example, outputs))
    return trial


def _without_blame(
    example: Example, outputs: Outputs, judgement: Judgement, banned: BannedShare
) -> Judgement:
    """References that may be another model's cannot fail this one. Its own NaN still can."""
    if (
        judge_example(Example(example.name, example.inputs), outputs, banned=banned).verdict.status
        is Status.FAIL
    ):
        return judgement
    message = (
        f"{example.name}: the outputs differ from references that fit several models in this folder. "
        "Name the model that they belong to model.onnx, or give each model a folder of its own."
    )
    return Judgement(Verdict(Status.INCONCLUSIVE, message), judgement.measurements)
