"""Run a bundle's examples and judge the outputs. All of this happens in the sandbox."""

from assay.errors import AssayError
from assay.fidelity.checks.bundle_reference import judge_bundle_example
from assay.fidelity.checks.reference import Phase, Trial, verdict_on_failure
from assay.fidelity.judge import Judgement, Outputs
from assay.formats.values import Example
from assay.runtime.models.bundle import BundleSubject
from assay.runtime.sandbox.child import checkpoint


def try_bundle(subject: BundleSubject, trial: Trial) -> Trial:
    checkpoint(Phase.LOADING)
    for name in subject.names:
        example = Example(name, {})
        outputs: Outputs = {}
        try:
            checkpoint(Phase.LOADING)
            loaded = subject.load(name)
            example = loaded.example
            checkpoint(Phase.RUNNING_MADE_UP if example.made_up else Phase.RUNNING)
            outputs = trial.timed(loaded.run)
            judgement = judge_bundle_example(loaded, outputs, subject.banned(example))
        except AssayError as error:
            judgement = Judgement(verdict_on_failure(example, error))
        trial.note(example, outputs, judgement, subject.privacy(example, outputs))
    return trial
