"""Show on real models that the nightly is silent when nothing broke, and specific when something did.

    python benchmarks/regressions.py FLEET [--old-runtime 1.20.1]

FLEET has minilm/model.onnx and minilm/model_quantized.onnx, with no samples; docs/history.md names them. The
fleet is only read. --old-runtime installs that ONNX Runtime into a temporary folder, with pip.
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

import numpy as np
import onnx
from onnx import numpy_helper

NIGHTS = 10

Regressions = list[dict[str, str]]


def night(fleet: Path, store: Path, *flags: str, runtime: Path | None = None) -> Regressions:
    command = [sys.executable, "-m", "assay", "nightly", str(fleet), "--store", str(store), "--json", *flags]
    environment = os.environ | ({"PYTHONPATH": str(runtime)} if runtime else {})
    done = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
    if done.returncode not in (0, 1):
        sys.exit(done.stderr)
    regressions: Regressions = json.loads(done.stdout)["regressions"]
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
        verdicts.append(unchanged(arguments.fleet, scratch))
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
