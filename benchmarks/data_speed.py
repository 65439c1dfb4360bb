"""Time `assay compare --data` on 100,000 rows against a bare batched loop over the same two models.

    python benchmarks/data_speed.py [--rows 100000] [--pairs 3]

The models are a perceptron of 784, 2048, 2048 and 10 units and its dynamic int8 form. The loop loads the
whole npz file, runs both on 512 rows at a time, and counts the right answers. Both sides are whole commands
with default settings, taken in turn. Memory is the peak of all of a command's processes together. Exits 1
unless the median ratio is at most 1.3, and the memory is within 20% of that for a tenth of the rows.
"""

import argparse
import statistics
import subprocess
import sys
import time
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
from fleets import model_of, save_model
from onnx import helper, numpy_helper
from onnxruntime.quantization import quantize_dynamic

WIDTHS = (784, 2048, 2048, 10)
LOOP = """
import sys, numpy, onnxruntime
data = numpy.load(sys.argv[3])
x, labels = data["x"], data["labels"]
for session in [onnxruntime.InferenceSession(path) for path in sys.argv[1:3]]:
    answers = [session.run(None, {"x": x[at : at + 512]})[0].argmax(1) for at in range(0, len(x), 512)]
    print((numpy.concatenate(answers) == labels).mean())
"""


def write_models(folder: Path, random: np.random.Generator) -> list[Path]:
    nodes, weights, value = [], [], "x"
    for layer, shape in enumerate(pairwise(WIDTHS)):
        weight = random.normal(0, shape[0] ** -0.5, shape).astype(np.float32)
        weights.append(numpy_helper.from_array(weight, f"w{layer}"))
        nodes.append(helper.make_node("MatMul", [value, f"w{layer}"], [f"sum{layer}"]))
        nodes.append(helper.make_node("Tanh", [f"sum{layer}"], [value := f"h{layer}"]))
    baseline = save_model(folder / "model.onnx", model_of(nodes, weights, WIDTHS[0], WIDTHS[-1]))
    quantize_dynamic(baseline, folder / "model_int8.onnx")
    return [baseline, folder / "model_int8.onnx"]


def measured(*command: object) -> tuple[float, int]:
    """Its seconds and its peak bytes."""
    started, peak = time.perf_counter(), 0
    process = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    while True:
        with suppress(psutil.NoSuchProcess):
            peak = max(peak, sum(one.memory_info().rss for one in (process, *process.children(True))))
        with suppress(psutil.TimeoutExpired):
            if process.wait(0.05) not in (0, 1):
                sys.exit(f"{command[0]} failed.")
            return time.perf_counter() - started, peak


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--pairs", type=int, default=3)
    arguments, random = parser.parse_args(), np.random.default_rng(0)
    with TemporaryDirectory(prefix="assay-data-") as scratch:
        models, files = write_models(Path(scratch, "models"), random), []
        for rows in (arguments.rows, arguments.rows // 10):
            x = random.standard_normal((rows, WIDTHS[0]), np.float32)
            files.append(Path(scratch, f"{rows}.npz"))
            np.savez(files[-1], x=x, labels=random.integers(0, WIDTHS[-1], rows))
        compare = Path(sys.executable).with_name("assay"), "compare", *models, "--data"
        loop = sys.executable, "-c", LOOP, *models
        pairs = [(measured(*compare, files[0]), measured(*loop, files[0])) for _ in range(arguments.pairs)]
        tenth = measured(*compare, files[1])[1]
    ratios = sorted(ours[0] / theirs[0] for ours, theirs in pairs)
    for name, side in zip(("assay compare", "The loop"), zip(*pairs, strict=True), strict=True):
        seconds, peak = (statistics.median(figures) for figures in zip(*side, strict=True))
        print(f"{name}: {seconds:.1f} s, {peak / 1e6:.0f} MB")
    growth = max(ours[1] for ours, _ in pairs) / tenth
    print(f"Time: {statistics.median(ratios):.2f} times the loop's ({ratios[0]:.2f} to {ratios[-1]:.2f}).")
    print(f"Memory: {growth:.2f} times the {tenth / 1e6:.0f} MB of a tenth of the rows.")
    return int(statistics.median(ratios) > 1.3 or abs(growth - 1) > 0.2)


if __name__ == "__main__":
    sys.exit(main())
