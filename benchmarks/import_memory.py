"""Measure the peak memory of `assay import` on a 2.5 GB model with external data.

    python benchmarks/import_memory.py

It needs 5 GB in the temporary folder. Exits 1 when the peak is 600 MB or more.
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import psutil
from onnx import TensorProto, helper

LIMIT = 600 * 10**6
WIDTH = 5000
ROWS = [50_000] + 15 * [WIDTH]
"""An embedding of 1 GB, which alone would break the limit, and fifteen layers of 100 MB."""


def build(folder: Path) -> Path:
    block = np.linspace(-1, 1, 1000 * WIDTH, dtype="<f4").tobytes()
    weights = []
    with (folder / "weights.bin").open("wb") as file:
        for index, rows in enumerate(ROWS):
            weight = TensorProto(name=f"w{index}", data_type=TensorProto.FLOAT, dims=[rows, WIDTH])
            weight.data_location = TensorProto.EXTERNAL
            where = {"location": "weights.bin", "offset": file.tell(), "length": 4 * rows * WIDTH}
            for key, value in where.items():
                weight.external_data.add(key=key, value=str(value))
            file.writelines([block] * (rows // 1000))
            weights.append(weight)
    nodes = [helper.make_node("Gather", ["w0", "ids"], ["h0"])]
    nodes += [helper.make_node("MatMul", [f"h{n - 1}", f"w{n}"], [f"h{n}"]) for n in range(1, len(ROWS))]
    ids = helper.make_tensor_value_info("ids", TensorProto.INT64, ["tokens"])
    last = helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, ["tokens", WIDTH])
    graph = helper.make_graph(nodes, "large", [ids], [last], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]), folder / "model.onnx")
    return folder / "model.onnx"


def peak_of(command: list[str | Path]) -> int:
    """The most that a command and its children held together, or that any one of them held."""
    together = 0
    with psutil.Popen(command) as process:
        while process.poll() is None:
            try:
                family = [process, *process.children(recursive=True)]
                together = max(together, sum(member.memory_info().rss for member in family))
            except psutil.NoSuchProcess:
                pass
            time.sleep(0.02)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    # Sampling can miss a short peak, which the kernel's own record does not.
    alone = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return max(together, alone)


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def main() -> int:
    with tempfile.TemporaryDirectory(prefix="assay-import-memory-") as scratch:
        source, bundle = Path(scratch) / "source", Path(scratch) / "bundle"
        source.mkdir()
        model = build(source)
        started = time.perf_counter()
        peak = peak_of([sys.executable, "-m", "assay", "import", model, "--out", bundle])
        seconds = time.perf_counter() - started
        print(f"Model {size_of(source) / 1e9:.2f} GB, bundle {size_of(bundle) / 1e9:.2f} GB, {seconds:.1f} s")
    print(f"Peak memory {peak / 1e6:.0f} MB; the limit is {LIMIT / 1e6:.0f} MB")
    return 0 if peak < LIMIT else 1


if __name__ == "__main__":
    raise SystemExit(main())
