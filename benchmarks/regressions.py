"""Show on real models that the nightly is silent when nothing broke, and specific when something did.

    python benchmarks/regressions.py FLEET [--old-runtime 1.20.1]

FLEET has minilm/model.onnx and minilm/model_quantized.onnx, with no samples; docs/reference/history.md names
them. The fleet is only read. --old-runtime installs that ONNX Runtime into a temporary folder, with pip.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import assay  # noqa: F401  (switches ONNX Runtime's telemetry off)

# isort: split
import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
from onnx import numpy_helper

NIGHTS = 10

Regressions = list[dict[str, str]]


def night(fleet: Path, store: Path, *flags: str, runtime: Path | None = None) -> Regressions:
    command = [sys.executable, "-m", "assay", "nightly", str(fleet), "--store", str(store), "--json", *flags]
    environment = os.environ | ({"PYTHONPATH": str(runtime)} if runtime else {})
    done = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
    if done.returncode not in (0, 1):
        sys.exit(done.stderr)
    run = json.loads(done.stdout)
    for result in run["models"]:
        for text in filter(None, [result["message"], *result["warnings"]]) if not run["regressions"] else ():
            print(f"     {result['model']}: {text}")
    regressions: Regressions = run["regressions"]
    return regressions


def shown(label: str, regressions: Regressions, causes: list[str]) -> bool:
    is_right = [regression["cause"] for regression in regressions] == causes
    print(f"{'ok  ' if is_right else 'MISS'} {label}", flush=True)
    for one in regressions:
        print(f"     {one['model']}: {one['kind']}, cause {one['cause']}. {one['message']}")
    return is_right


def unchanged(fleet: Path, scratch: Path) -> bool:
    """The number of workers alternates, and with it ONNX Runtime's threads."""
    nights = [
        night(fleet, scratch / "unchanged", "--full", f"--workers={n % 2 + 1}") for n in range(NIGHTS + 1)
    ]
    return shown(f"{NIGHTS} forced nights after the first", [one for found in nights for one in found], [])


def saved_again(source: Path, target: Path) -> None:
    model = onnx.load(source)
    model.producer_name = "another exporter"
    onnx.save(model, target)


def renamed_inside(source: Path, target: Path) -> None:
    model = ir.load(source)
    ports = {*model.graph.inputs, *model.graph.outputs}
    for number, node in enumerate(model.graph.all_nodes()):
        node.name = f"node{number}"
        for index, value in enumerate(node.outputs):
            value.name = value.name if value in ports or not value.name else f"value{number}.{index}"
    ir.save(model, target)


def optimized(source: Path, target: Path) -> None:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath, options.log_severity_level = str(target), 3
    onnxruntime.InferenceSession(source, options)


def honest_changes(fleet: Path, scratch: Path) -> bool:
    """Each is held to the results that the unchanged fleet has left."""
    verdicts = []
    for change in (saved_again, renamed_inside, optimized):
        for source in fleet.rglob("*.onnx"):
            (target := scratch / "changed" / source.relative_to(fleet)).parent.mkdir(
                parents=True, exist_ok=True
            )
            change(source, target)
        label = f"every model {change.__name__.replace('_', ' ')}"
        verdicts.append(shown(label, night(scratch / "changed", scratch / "unchanged"), []))
    return all(verdicts)


def spoiled(
    source: Path, shape: tuple[int, ...], mark: str, change: Callable[[np.ndarray], np.ndarray]
) -> bytes:
    model = onnx.load(source)
    fitting = [one for one in model.graph.initializer if tuple(one.dims) == shape and mark in one.name]
    tensor = fitting[len(fitting) // 2]
    tensor.CopyFrom(numpy_helper.from_array(change(numpy_helper.to_array(tensor)), tensor.name))
    return model.SerializeToString()


def faults(minilm: Path, scratch: Path) -> bool:
    fleet, store, source = scratch / "minilm", scratch / "faults", minilm / "model.onnx"
    fleet.mkdir()
    uploads: dict[str, tuple[Callable[[], bytes], list[str]]] = {
        "the first night": (source.read_bytes, []),
        "a transposed weight": (lambda: spoiled(source, (384, 384), "", np.transpose), ["model"]),
        "a zeroed bias": (lambda: spoiled(source, (384,), "dense.bias", np.zeros_like), ["model"]),
        "a swap to the int8 file": ((minilm / "model_quantized.onnx").read_bytes, ["model"]),
        "the first file again": (source.read_bytes, []),
    }
    verdicts = []
    for label, (content, causes) in uploads.items():
        (fleet / "model.onnx").write_bytes(content())
        verdicts.append(shown(label, night(fleet, store), causes))
    return all(verdicts)


def upgrade(minilm: Path, scratch: Path, version: str) -> bool:
    old, fleet, store = scratch / "old-runtime", scratch / "both", scratch / "upgrade"
    install = ["install", "--quiet", "--no-deps", "--target", str(old), f"onnxruntime=={version}"]
    subprocess.run([sys.executable, "-m", "pip", "--disable-pip-version-check", *install], check=True)
    shutil.copytree(minilm, fleet)
    night(fleet, store, runtime=old)
    regressions = night(fleet, store)
    is_int8 = all(regression["model"] == "model_quantized.onnx" for regression in regressions)
    return shown(f"an upgrade from ONNX Runtime {version}", regressions, ["runtime"]) and is_int8


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("fleet", type=Path)
    parser.add_argument("--old-runtime", metavar="VERSION")
    arguments = parser.parse_args()
    with TemporaryDirectory() as name:
        scratch, minilm = Path(name), arguments.fleet / "minilm"
        verdicts = [faults(minilm, scratch)]
        if arguments.old_runtime:
            verdicts.append(upgrade(minilm, scratch, arguments.old_runtime))
        verdicts += unchanged(arguments.fleet, scratch), honest_changes(arguments.fleet, scratch)
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
