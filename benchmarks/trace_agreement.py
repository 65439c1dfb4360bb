"""Compare the tracer with a whole-graph run of ONNX Runtime, on each model of a fleet that passes.

    python benchmarks/trace_agreement.py FLEET

FLEET holds folders with a model.onnx and test_data_set_N, as ONNX's operator cases do. A model counts when
its whole-graph run agrees with its references. Exits 1 when the tracer then disagrees with that run.
"""

import argparse
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

from assay.api.one_model import one_model
from assay.errors import AssayError
from assay.fidelity.checks.reference import compare_references, verdict_of
from assay.fidelity.results import Status
from assay.formats.onnx_file import open_model
from assay.formats.values import tensors_of
from assay.runtime.engines import load
from assay.runtime.sandbox.parent import Limits, Sandbox
from assay.runtime.target import Target
from assay.settings import ModelSettings, Settings
from assay.tasks.records import FleetModel
from assay.tracing import RuntimeContext

LIMITS = Limits(seconds=120, memory=3 * 10**9)


def compare(path: Path, found: FleetModel) -> tuple[str, str]:
    """The outcome, and the reason for a disagreement."""
    try:
        model, session = open_model(path), load(path, Target())
        examples = list(found.samples.examples(model, found.samples.uses_by(model), ModelSettings()))
        wholes = [session.run(example.inputs) for example in examples]
    except AssayError:
        return "not passed by ONNX Runtime", ""
    verdicts = [verdict_of(compare_references(*pair)) for pair in zip(examples, wholes, strict=True)]
    if not verdicts or any(verdict.status is not Status.PASS for verdict in verdicts):
        return "not passed by ONNX Runtime", ""
    context, identical = RuntimeContext(path, release_intermediates=True, record_events=True), True
    for example, whole in zip(examples, wholes, strict=True):
        try:
            traced = context.run(example.inputs)
        except AssayError as error:
            return "disagree", str(error)
        verdict = verdict_of(compare_references(replace(example, references=whole), traced))
        if verdict.status is not Status.PASS:
            return "disagree", verdict.message
        identical &= bits(traced) == bits(whole)
    return "agree bit for bit" if identical else "agree within the case's tolerance", ""


def bits(outputs: dict) -> list:
    return [one.tolist() if one.dtype == object else one.tobytes() for one in tensors_of(outputs)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("fleet", type=Path)
    parser.add_argument("--only", default="*", help="a glob on the names of the folders")
    parser.add_argument("--list", action="store_true", help="print the outcome of every model")
    arguments = parser.parse_args()
    # The sandbox finds a function by its module, which cannot be __main__.
    from trace_agreement import compare

    counts: Counter[str] = Counter()
    with Sandbox() as sandbox:
        for path in sorted(arguments.fleet.glob(f"**/{arguments.only}/model.onnx")):
            with one_model(str(path), Settings()) as one:
                try:
                    outcome, reason = sandbox.call(LIMITS, compare, path, one.model)
                except AssayError as fault:
                    outcome, reason = "disagree", f"It {fault}."
            counts[outcome] += 1
            if reason or arguments.list:
                print(f"{path.parent.relative_to(arguments.fleet)}: {outcome}. {reason}", flush=True)
    print(", ".join(f"{count:,} {outcome}" for outcome, count in counts.most_common()) or "No model found")
    return 1 if counts["disagree"] or not counts else 0


if __name__ == "__main__":
    sys.exit(main())
