"""Count `cost` regressions on nights when files are only saved again, and on one when a model does more work.

    python benchmarks/cost_alarms.py [--nights 30]

Three chains of matrix products take about 0.5, 2 and 10 ms a call. After a quiet first night, each is saved
again every night with other bytes, while a process for each core multiplies matrices. On the last night, with
those still running, each model computes its chain five times and gives the same outputs. Exits 1 unless the
first nights give no regression, and the last gives one of the kind `cost` for each model.
"""

import argparse
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from fleets import model_of, save_model
from onnx import helper, numpy_helper

import assay

WIDTH, ROWS = 512, {"small": 32, "medium": 160, "large": 800}
BUSY = "import numpy\nm = numpy.ones((1024, 1024), 'f')\nwhile True: m @ m"


def write(fleet: Path, night: int, copies: int = 1) -> None:
    weight = np.random.default_rng(0).normal(0, WIDTH**-0.5, (WIDTH, WIDTH)).astype(np.float32)
    nodes, ends = [], []
    for copy in range(copies):
        value = "x"
        for step in range(2 * copy):  # The optimizer would merge equal chains.
            nodes.append(helper.make_node("Neg", [value], [value := f"n{copy}_{step}"]))
        for layer in range(6):
            nodes.append(helper.make_node("MatMul", [value, "w"], [value := f"h{copy}_{layer}"]))
        ends.append(value)
    nodes.append(helper.make_node("Max", ends, ["y"]))
    model = model_of(nodes, [numpy_helper.from_array(weight, "w")], WIDTH, WIDTH)
    model.doc_string = f"Saved on night {night}."
    for name, rows in ROWS.items():
        save_model(fleet / name / "model.onnx", model)
        if not night:
            np.savez(
                fleet / name / "samples.npz", x=np.random.default_rng(1).random((rows, WIDTH), np.float32)
            )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--nights", type=int, default=30)
    nights, alarms = parser.parse_args().nights, 0
    with TemporaryDirectory(prefix="assay-cost-") as scratch, ExitStack() as stack:
        fleet, store = Path(scratch, "fleet"), Path(scratch, "store")
        write(fleet, 0)
        times = {one.model: [one.cost] for one in assay.nightly(fleet, store).models}
        for _ in range(os.cpu_count() or 1):
            busy = subprocess.Popen(
                [sys.executable, "-c", BUSY], env=os.environ | {"OPENBLAS_NUM_THREADS": "1"}
            )
            stack.enter_context(busy)
            stack.callback(busy.kill)
        for night in range(1, nights + 1):
            write(fleet, night)
            alarms += len((run := assay.nightly(fleet, store)).regressions)
            for one in run.models:
                times[one.model].append(one.cost)
        write(fleet, nights + 1, copies=5)
        found = [one for one in assay.nightly(fleet, store).regressions if one.kind == "cost"]
    for model, (first, *later) in times.items():
        wall, busy_time = (
            max(getattr(one, key) / getattr(first, key) for one in later)
            for key in ("warm_seconds", "busy_seconds")
        )
        print(f"{model}: at worst {wall:.1f} times its first latency, and {busy_time:.1f} its CPU time.")
    print(*(f"{one.model}: {one.message}" for one in found), sep="\n")
    print(
        f"{alarms} regressions in {nights} nights; {len(found)} of {len(ROWS)} found at five times the work."
    )
    return int(alarms > 0 or len(found) < len(ROWS))


if __name__ == "__main__":
    sys.exit(main())
