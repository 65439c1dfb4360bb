"""The cases of repair.py, and how any tool's result is measured. It needs no Assay and no peer."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx.reference import ReferenceEvaluator

Columns = dict[str, np.ndarray]

PRODUCTS = ("MatMul", "Gemm", "Conv")
KEEP_CODES = ("Flatten", "MaxPool", "Reshape", "Transpose")
BATCH = 32


@dataclass(frozen=True)
class Case:
    """Its folder holds model.onnx, and in rows/ the data.npz that the tools get, and fresh.npz."""

    precision: str
    metric: str
    bound: float
    most_seconds: float | None = None
    is_smoothed: bool = True
    """NNCF applies SmoothQuant to a transformer first, as it does by default."""

    @property
    def limit(self) -> str:
        return f"{self.metric} {'<=' if self.metric == 'accuracy_drop' else '>='} {self.bound}"

    @property
    def most_drop(self) -> float:
        return self.bound if self.metric == "accuracy_drop" else 1 - self.bound

    def scores(self, output: np.ndarray, expected: np.ndarray, rows: Columns) -> np.ndarray:
        """One for each row. Their mean may fall by `most_drop` from the baseline's."""
        if self.metric == "accuracy_drop":
            return np.float64(output.argmax(axis=1) == rows["labels"])
        sides = [np.float64(output), np.float64(expected)]
        if "attention_mask" in rows:
            sides = [(one * rows["attention_mask"][..., None]).sum(axis=1) for one in sides]
        with np.errstate(all="ignore"):
            norms = np.prod([np.linalg.norm(one, axis=1) for one in sides], axis=0)
            return np.nan_to_num((sides[0] * sides[1]).sum(axis=1) / norms)

    def figure(self, model: onnx.ModelProto, baseline: onnx.ModelProto, rows: Columns) -> float:
        expected = output_of(baseline, rows)
        output = output_of(model, rows, as_a_gpu=self.precision == "float16")
        own, theirs = (self.scores(one, expected, rows).mean() for one in (output, expected))
        return float(theirs - own if self.metric == "accuracy_drop" else own)

    def allows(self, figure: float) -> bool:
        return figure <= self.bound if self.metric == "accuracy_drop" else figure >= self.bound


CASES = {
    "deep-int8": Case("int8", "pooled_cosine", 0.99),
    "deep-float16": Case("float16", "pooled_cosine", 0.999),
    "cnn-int8": Case("int8", "accuracy_drop", 0.01),
    "minilm-int8": Case("int8", "pooled_cosine", 0.99, most_seconds=60),
    # NNCF's own quantization of MiniLM meets the limit above, so only this one makes it search.
    "minilm-unsmoothed": Case("int8", "pooled_cosine", 0.995, is_smoothed=False),
}


def rows_in(path: Path) -> Columns:
    with np.load(path) as file:
        return dict(file)


def batches_of(rows: Columns) -> list[Columns]:
    count = len(next(iter(rows.values())))
    return [{name: one[at : at + BATCH] for name, one in rows.items()} for at in range(0, count, BATCH)]


def feed_of(rows: Columns) -> Columns:
    return {name: one for name, one in rows.items() if name != "labels"}


def output_of(model: onnx.ModelProto, rows: Columns, *, as_a_gpu: bool = False) -> np.ndarray:
    """ONNX Runtime's CPU provider computes float16 in float32. onnx.reference rounds each node's result."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = (
        ReferenceEvaluator(model)
        if as_a_gpu
        else onnxruntime.InferenceSession(model.SerializeToString(), options)
    )
    with np.errstate(all="ignore"):
        return np.concatenate([session.run(None, feed_of(one))[0] for one in batches_of(rows)])


def narrow_layers(model: onnx.ModelProto) -> int:
    """How many products have both operands in int8, or a weight in float16."""
    producers = {name: node for node in model.graph.node for name in node.output}
    halves = {one.name for one in model.graph.initializer if one.data_type == onnx.TensorProto.FLOAT16}

    def is_decoded(name: str) -> bool:
        while (node := producers.get(name)) and node.op_type in KEEP_CODES:
            name = node.input[0]
        return node is not None and node.op_type == "DequantizeLinear"

    products = (node for node in model.graph.node if node.op_type in PRODUCTS)
    return sum(node.input[1] in halves or all(map(is_decoded, node.input[:2])) for node in products)
