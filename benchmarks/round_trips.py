"""Import, check and export every ONNX model in some folders, and compare the outputs bit for bit.

    python benchmarks/round_trips.py FLEET...

A model counts when ONNX Runtime runs it, on its samples or on made-up inputs. Exits 1 on any miss.
These are the steps of `assay import` in one process: the command starts a sandbox for each model.
"""

import argparse
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import assay
from assay.fidelity.metrics.pairs import FormMismatchError, pair_tensors
from assay.formats.onnx_export import structural_difference
from assay.formats.onnx_file import OnnxModel, open_model
from assay.formats.onnx_import import convert_onnx
from assay.formats.onnx_import.outline import OUTLINE_FILE
from assay.formats.values import Array, Example, Value
from assay.protocol.bundle import PRIVATE_FOLDER
from assay.runtime.engines import load
from assay.runtime.inputs.examples import made_up_example
from assay.runtime.target import Target
from assay.storage.backends.locations import open_backend
from assay.tasks.ingest.discovery import discover
from assay.tasks.records import FleetModel

IDENTICAL, MISSED, NOT_RUN = "identical", "missed", "not run by ONNX Runtime"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("fleets", type=Path, nargs="+", metavar="FLEET")
    counts: Counter[str] = Counter()
    for fleet in parser.parse_args().fleets:
        models = discover(open_backend(str(fleet)).list("")).models
        counts.update(outcome_of(fleet / found.key, found) for found in models if found.kind == "onnx")
    print(", ".join(f"{counts[outcome]} {outcome}" for outcome in (IDENTICAL, MISSED, NOT_RUN)))
    return 1 if counts[MISSED] or not counts[IDENTICAL] else 0


def outcome_of(path: Path, found: FleetModel) -> str:
    try:
        model = open_model(path)
        examples = list(found.samples.examples(model, found.samples.uses_by(model), assay.ModelSettings()))
        examples = examples or [made_up_example(model, found.id, assay.Settings())]
        expected = outputs_of(path, examples)
    except assay.AssayError:
        return NOT_RUN
    try:
        with tempfile.TemporaryDirectory(prefix="assay-round-trip-") as scratch:
            miss = round_trip(model, examples, expected, Path(scratch))
    except assay.AssayError as error:
        miss = str(error)
    if miss:
        print(f"{path}: {miss}", flush=True)
    return MISSED if miss else IDENTICAL


def round_trip(model: OnnxModel, examples: Sequence[Example], expected: Value, scratch: Path) -> str | None:
    """What went wrong, if anything."""
    bundle, whole, bare = (scratch / name for name in ("bundle", "whole.onnx", "bare.onnx"))
    conversion = convert_onnx(model, name="model", examples=examples)
    if difference := structural_difference(model, conversion):
        return difference
    conversion.write(bundle)
    if not (report := assay.check(bundle)).valid:
        return " ".join(f"{one.code}: {one.message}" for one in report.findings if one.severity == "error")
    assay.export_model(bundle, whole)
    # The outline is close to a copy of the source. Without it, the documents must state everything.
    (bundle / PRIVATE_FOLDER / OUTLINE_FILE).unlink()
    assay.export_model(bundle, bare)
    for exported in (whole, bare):
        if not identical(outputs_of(exported, examples), expected):
            return f"The outputs of the {exported.stem} export differ."
    return None


def outputs_of(path: Path, examples: Sequence[Example]) -> Value:
    import onnxruntime  # Only after assay, which switches its telemetry off.

    onnxruntime.set_seed(0)  # Random operators then repeat in a new session.
    session = load(path, Target())
    return [session.run(example.inputs) for example in examples]


def identical(outputs: Value, expected: Value) -> bool:
    try:
        return all(bits(ours) == bits(theirs) for ours, theirs in pair_tensors(outputs, expected))
    except FormMismatchError:
        return False


def bits(tensor: Array) -> object:
    return tensor.tolist() if tensor.dtype.kind == "O" else tensor.tobytes()


if __name__ == "__main__":
    raise SystemExit(main())
