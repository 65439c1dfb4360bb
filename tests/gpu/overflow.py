"""Small float16 graphs, as Assay says on the CPU that a GPU computes them, and as a device does.

`python -m tests.gpu.overflow` prints the findings for CUDA as JSON.
"""

import json

import numpy as np

from assay.fidelity.rounding.halves import BothWidths
from assay.formats.onnx_file import open_model
from assay.runtime.engines import load
from assay.runtime.engines.placement import watched
from assay.runtime.target import CUDA, Target
from assay.scratch import ScratchFolder
from tests.fleets import model, write

# The nodes, the inputs, and whether some value passes 65504, the greatest float16.
CASES = {
    "A square within range": ("s = Mul(x, x) y = Div(s, x)", [1, 20, 200, 255], False),
    "A square beyond it": ("s = Mul(x, x) y = Div(s, x)", [1, 20, 200, 300], True),
    "An exponential": ("e = Exp(x) y = Log(e)", [1, 5, 11, 12], True),
    "A sum": ("s = ReduceSum(x) y = Div(x, s)", [20000, 20000, 20000, 20000], True),
    "A mean of the same values": ("s = ReduceMean(x) y = Div(x, s)", [20000, 20000, 20000, 20000], False),
    "A matrix product": ("t = Transpose(x) p = MatMul(x, t) y = Sqrt(p)", [150, 150, 150, 150], True),
    "A variance, as in T5's layer normalization": (
        "s = Mul(x, x) v = ReduceMean(s) d = Sqrt(v) y = Div(x, d)",
        [1, -20, 200, 300],
        True,
    ),
    "A softmax of large values": ("y = Softmax(x)", [1, 20, 60000, 60000], False),
}


def on_cuda(path, inputs):
    """With no optimizer, since the account is of the nodes as the file states them."""
    session, log = watched(load, path, Target("cuda", optimizer="off"))
    fallen = [node.op_type for graph in log.graphs for node in graph if node.provider != CUDA]
    assert not fallen, f"{fallen} ran on the CPU"
    return session.run(inputs)["y"]


def findings(run):
    """For each case, whether the account names an overflow, and whether `run` gives the account's values."""
    found = {}
    with ScratchFolder("overflow") as scratch, np.errstate(all="ignore"):
        for name, (nodes, values, _) in CASES.items():
            proto = model(f"(float16[1,4] x) => (float16[1,N] y) {{ {nodes} }}")
            path, x = write(scratch / "model.onnx", proto), np.float16([values])
            widths = BothWidths(open_model(path), Target())
            account, actual = widths.run({"x": widths.given(x)})["y"], run(path, {"x": x})
            found[name] = {
                "overflows": bool(account.loss and account.loss.kind == "overflow"),
                "agrees": bool(np.allclose(actual, account.half, rtol=0.01, atol=0, equal_nan=True)),
                "account": " ".join(f"{one:.4g}" for one in account.half.flat),
                "device": " ".join(f"{one:.4g}" for one in actual.flat),
            }
    return found


def disagreements(found):
    return [
        name
        for name, (*_, overflows) in CASES.items()
        if not found[name]["agrees"] or found[name]["overflows"] != overflows
    ]


def rows_of(found):
    return [
        {"float16 graph": name, "The CPU's account": one["account"], "The GPU": one["device"]}
        for name, one in found.items()
    ]


if __name__ == "__main__":
    print(json.dumps(findings(on_cuda)))
