"""Measure the memory of tracing a chain of 100 nodes whose tensors have 4 MiB each.

    python benchmarks/trace_memory.py

Each figure is a new process's peak, less its size once Assay is imported. Linux only.
Exits 1 when tracing with events, and with values freed, takes 50 MiB or more.
"""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper

from assay.tracing import RuntimeContext

LIMIT_MIB = 50
NODES, ELEMENTS = 100, 2**20


def mebibytes(field: str) -> float:
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def above_idle(*, release: bool) -> float:
    idle = mebibytes("VmRSS")
    # No two nodes are alike, so each has a session of its own.
    nodes = [helper.make_node("LeakyRelu", [f"v{n}"], [f"v{n + 1}"], alpha=1 - n / 1e4) for n in range(NODES)]
    first, last = (helper.make_tensor_value_info(f"v{n}", TensorProto.FLOAT, [ELEMENTS]) for n in (0, NODES))
    graph = helper.make_graph(nodes, "chain", [first], [last])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    context = RuntimeContext(model, release_intermediates=release, record_events=True, record_values=True)
    context.run({"v0": np.full(ELEMENTS, -1, np.float32)})
    return mebibytes("VmHWM") - idle


def main() -> int:
    if len(sys.argv) > 1:
        print(above_idle(release=sys.argv[1] == "freed"))
        return 0
    freed, kept = (
        float(subprocess.check_output([sys.executable, __file__, way])) for way in ("freed", "kept")
    )
    print(f"Above the idle process: {freed:.1f} MiB with values freed, {kept:.1f} MiB with all kept")
    print(f"The limit is {LIMIT_MIB} MiB")
    return 0 if freed < LIMIT_MIB else 1


if __name__ == "__main__":
    sys.exit(main())
