"""Import, check and export every ONNX model in some folders, and compare the outputs bit for bit.

    python benchmarks/round_trips.py FLEET...

A model counts when ONNX Runtime runs it, on its samples or on made-up inputs. Exits 1 on any miss.
"""

import argparse
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import assay
from assay.errors import AssayError
from assay.fidelity.pairing import FormMismatchError, pair_tensors
from assay.formats.onnx_file import open_model
from assay.formats.onnx_import.outline import OUTLINE_FILE
from assay.formats.samples import is_data_set_file, is_sample_npz, read_example, sample_sets
from assay.formats.values import Array, Value
from assay.protocol.bundle import PRIVATE_FOLDER
from assay.runtime.made_up import make_up_inputs
from assay.runtime.session import Session, Target

Inputs = Sequence[dict[str, Value]]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("fleets", type=Path, nargs="+", metavar="FLEET")
    counts: Counter[str] = Counter()
    for fleet in parser.parse_args().fleets:
        for path in sorted(fleet.rglob("*.onnx")):
            try:
                inputs = inputs_of(path)
                expected = outputs_of(path, inputs)
            except AssayError:
                counts["not run by ONNX Runtime"] += 1
                continue
            try:
                miss = round_trip(path, inputs, expected)
            except AssayError as error:
                miss = str(error)
            counts["missed" if miss else "identical"] += 1
            if miss:
                print(f"{path}: {miss}", flush=True)
    print(", ".join(f"{counts[key]} {key}" for key in ("identical", "missed", "not run by ONNX Runtime")))
    return 1 if counts["missed"] or not counts["identical"] else 0


def inputs_of(path: Path) -> Inputs:
    model, folder = open_model(path), path.parent
    files = [file.name for file in folder.iterdir() if is_sample_npz(file.name)]
    files += [
        f"{file.parent.name}/{file.name}"
        for file in folder.glob("*/*")
        if is_data_set_file(file.parent.name, file.name)
    ]
    examples = [read_example(model, samples, references=False) for samples in sample_sets(files)]
    return [dict(example.inputs) for example in examples] or [make_up_inputs(model).values]


def outputs_of(path: Path, inputs: Inputs) -> list[Value]:
    import onnxruntime  # Only after assay, which switches its telemetry off.

    onnxruntime.set_seed(0)  # Random operators then repeat in a new session.
    session = Session(path, Target())
    return [session.run(values) for values in inputs]


def round_trip(path: Path, inputs: Inputs, expected: list[Value]) -> str | None:
    """What went wrong, if anything."""
    with tempfile.TemporaryDirectory(prefix="assay-round-trip-") as scratch:
        bundle, whole, bare = (Path(scratch) / name for name in ("bundle", "whole.onnx", "bare.onnx"))
        imported = assay.import_model(path, bundle)
        if not imported.valid:
            return "; ".join(f"{f.code} {f.message}" for f in imported.findings if f.severity == "error")
        assay.export_model(bundle, whole)
        # The outline is close to a copy of the source. Without it, the documents must state everything.
        (bundle / PRIVATE_FOLDER / OUTLINE_FILE).unlink()
        assay.export_model(bundle, bare)
        for exported in (whole, bare):
            if not identical(outputs_of(exported, inputs), expected):
                return f"The outputs of the {exported.stem} export differ."
    return None


def identical(outputs: Value, expected: Value) -> bool:
    try:
        return all(bits(ours) == bits(theirs) for ours, theirs in pair_tensors(outputs, expected))
    except FormMismatchError:
        return False


def bits(tensor: Array) -> object:
    return tensor.tolist() if tensor.dtype.kind == "O" else tensor.tobytes()


if __name__ == "__main__":
    raise SystemExit(main())
