"""Run a bundle's examples and judge the outputs. All of this happens in the sandbox."""

from dataclasses import replace
from pathlib import Path

from assay.errors import AssayError, MissingValueError
from assay.fidelity.judging import Judgement, Outputs
from assay.formats.values import Example
from assay.protocol.bundle import read_bundle
from assay.runtime.sandbox_child import checkpoint
from assay.runtime.session import Target
from assay.runtime.workloads.examples import load_example
from assay.settings import Settings
from assay.tasks.bundle_judging import judge_bundle_example
from assay.tasks.bundle_program import open_program
from assay.tasks.drafts import WrittenBundle
from assay.tasks.onnx_trial import Phase, Trial, verdict_on_failure
from assay.tasks.outbox import Outbox


def try_bundle(
    bundle: WrittenBundle, scratch: Path, settings: Settings, target: Target, outbox: Outbox
) -> Trial:
    checkpoint(Phase.LOADING)
    program = open_program(read_bundle(bundle.request_file), bundle.lookup, settings, target, scratch)
    if not program.workload.request.examples:
        raise MissingValueError('The bundle has nothing to run. Add an entry to its "examples".')
    trial = Trial(outbox)
    for name in sorted(program.workload.request.examples):
        example = Example(name, {})
        outputs: Outputs = {}
        try:
            checkpoint(Phase.LOADING)
            loaded = load_example(program, name)
            if not settings.publish_samples:
                loaded = replace(loaded, call=replace(loaded.call, private=True))
            example = loaded.example
            checkpoint(Phase.RUNNING_MADE_UP if example.made_up else Phase.RUNNING)
            outputs = loaded.run()
            judgement = judge_bundle_example(loaded, outputs)
        except AssayError as error:
            judgement = Judgement(verdict_on_failure(example, error))
        trial.note(example, outputs, judgement, private=example.private or not settings.publish_samples)
    return trial
