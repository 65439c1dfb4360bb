"""The gate on a fresh copy of 200 models with one broken, against an unchanged night; and on other releases.

    python benchmarks/gate.py

It installs releases of ONNX Runtime from your package index. Exits 1 when a target is missed.
"""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from fleets import small_fleet

from tests.fleets import files_of, save
from tests.gate.padding import NEGATIVE, padded_pool

ROUNDS, MOST_RATIO = 7, 2


def assay(*arguments: object) -> tuple[float, int, dict]:
    started = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-m", "assay", *map(str, arguments), "--json"], capture_output=True
    )
    if done.returncode > 1:
        sys.exit(done.stderr.decode())
    return time.perf_counter() - started, done.returncode, json.loads(done.stdout)


def broken_copy(fleet: Path, copy: Path) -> Path:
    path = shutil.copytree(fleet, copy, copy_function=shutil.copy) / "team-7/mlp-7/model.onnx"
    model = onnx.load(path)
    weight = model.graph.initializer[0]
    weight.CopyFrom(onnx.numpy_helper.from_array(np.flip(onnx.numpy_helper.to_array(weight)), weight.name))
    onnx.save(model, path)
    return copy


def main(scratch: Path) -> bool:
    fleet, store = small_fleet(scratch / "fleet", 199), ("--store", scratch / "store")
    save(fleet / "pool", padded_pool(), x=NEGATIVE)
    assay("nightly", fleet, *store)
    pairs, is_right = [], True
    for number in range(ROUNDS):
        night, before = assay("nightly", fleet, *store)[0], files_of(store[1])
        seconds, code, run = assay("gate", broken_copy(fleet, scratch / str(number)), *store)
        ran = sum(not model["cached"] for model in run["models"])
        is_right &= (code, ran) == (1, 1) and files_of(store[1]) == before
        pairs.append((seconds, night, seconds / night))
    gate, night, ratio = map(median, zip(*pairs, strict=True))
    print(f"The gate takes {gate:.2f} s and an unchanged night {night:.2f} s: {ratio:.2f} times.")
    print(f"It exits 1, runs one model and leaves the store as it was: {is_right}.")

    seconds, _, run = assay("gate", fleet, *store, "--runtime", "1.23.2")
    blamed = [(one["model"], one["cause"]) for one in run["regressions"]]
    print(f"--runtime 1.23.2 takes {seconds:.0f} s, and blames {blamed}.")
    releases = "--from", "1.18.1", "--to", "1.26.0"
    seconds, _, found = assay("bisect", fleet / "pool", *releases, "--reproducer", scratch / "reproducer")
    answer = found["first_changed"], found["optimization"]
    print(f"bisect takes {seconds:.0f} s and {len(found['tried']) + 1} releases, and answers {answer}.")
    is_right &= (blamed, answer) == ([("pool/model.onnx", "runtime")], ("1.20.0", "Pad_Fusion"))
    return is_right and ratio <= MOST_RATIO


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        sys.exit(not main(Path(folder)))
