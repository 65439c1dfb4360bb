"""Time `assay compare --locate` against Polygraphy's comparison with every output marked.

    python -m venv /tmp/polygraphy
    /tmp/polygraphy/bin/pip install polygraphy colored onnx onnxruntime  # the versions that Assay has
    python benchmarks/locate_speed.py MODEL.onnx --polygraphy /tmp/polygraphy/bin/polygraphy

The candidate is the model with one weight transposed. Both tools are whole commands, with warm bytecode, and
read the same inputs: those that Assay makes up. Polygraphy takes two commands for two models, one to save the
outputs and one to compare. Exits 1 unless Assay names the node in at most half the time.
"""

import argparse
import json
import os
import random
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from locate_faults import FAULTS

import assay
from assay.formats.onnx_file import open_model
from assay.runtime.inputs.examples import made_up_example

_LOADER = "import numpy\ndef load_data():\n    yield dict(numpy.load('baseline/samples.npz'))\n"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", type=Path)
    parser.add_argument("--polygraphy", required=True, type=Path, help="its executable")
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    marked = [str(arguments.polygraphy.absolute()), "run", "--onnxrt", "--onnx-outputs", "mark", "all"]
    marked += ["--data-loader-script", "loader.py"]
    compare = [sys.executable, "-m", "assay", "compare", "--locate", "--json"]
    tools = {
        "Assay": [[*compare, "baseline", "bad.onnx"]],
        "Assay, making the inputs up": [[*compare, "bare.onnx", "bad.onnx"]],
        "Polygraphy": [
            [*marked[:2], "baseline/model.onnx", *marked[2:], "--save-outputs", "outputs.json"],
            [*marked[:2], "bad.onnx", *marked[2:], "--load-outputs", "outputs.json"],
        ],
    }
    with tempfile.TemporaryDirectory(prefix="assay-locate-") as scratch:
        planted = prepare(arguments.model, Path(scratch))
        rounds = [
            {tool: timed(commands, Path(scratch)) for tool, commands in tools.items()}
            for _ in range(arguments.repeats + 1)
        ][1:]
    medians = {}
    for tool in tools:
        wall, cpu = medians[tool] = [statistics.median(one[tool][part] for one in rounds) for part in (0, 1)]
        print(f"{tool:28} {wall:6.2f} s, {cpu:6.2f} s of CPU, {len(rounds[0][tool][2].splitlines()):,} lines")
    if "Difference exceeds tolerance" not in rounds[0]["Polygraphy"][2]:
        raise SystemExit("Polygraphy did not get as far as comparing.")
    wall, cpu = (ours / theirs for ours, theirs in zip(medians["Assay"], medians["Polygraphy"], strict=True))
    named = json.loads(rounds[0]["Assay"][2])["located"]["node"]
    print(f"Assay takes {wall:.2f} of the time and {cpu:.2f} of the CPU. Planted {planted}, named {named}.")
    return int(wall > 0.5 or named != planted)


def prepare(model: Path, folder: Path) -> str:
    """The name of the node that reads the transposed weight."""
    (folder / "baseline").mkdir()
    shutil.copy(model, folder / "baseline" / "model.onnx")
    shutil.copy(model, folder / "bare.onnx")
    inputs = made_up_example(open_model(model), model.name, assay.Settings()).inputs
    print("Inputs:", {name: np.shape(value) for name, value in inputs.items()})
    np.savez(folder / "baseline" / "samples.npz", **inputs)
    (folder / "loader.py").write_text(_LOADER)
    proto = onnx.load(model)
    node = FAULTS["transposed"](proto.graph, random.Random(0))
    onnx.save(proto, folder / "bad.onnx")
    return node.name


def timed(commands: list[list[str]], folder: Path) -> tuple[float, float, str]:
    """Seconds, seconds of CPU, and what the last command printed."""
    environment = os.environ | {
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTHONPYCACHEPREFIX": str(folder / "bytecode"),
    }
    started, used = time.perf_counter(), cpu_seconds()
    for command in commands:
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    return time.perf_counter() - started, cpu_seconds() - used, done.stdout


def cpu_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


if __name__ == "__main__":
    raise SystemExit(main())
