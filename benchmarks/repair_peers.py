"""Make the models and rows of repair.py, and let NNCF and onnxconverter-common repair them.

    python repair_peers.py FOLDER [CASE...]

Each case gets a folder with the baseline, its rows, the candidates that the tools start from, each peer's
result, and peers.json. It needs nncf, onnxconverter-common, torch, scikit-learn and tokenizers, and not
Assay. MiniLM comes from Hugging Face. The digits are E. Alpaydin's and C. Kaynak's, from scikit-learn.
"""

# ruff: noqa: E402
import os
import sys

# The libraries read these when they are imported.
os.environ.update(NNCF_CI="1", DO_NOT_TRACK="1", ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")
# NNCF imports OpenVINO, which reports to its telemetry unless that package cannot be imported.
sys.modules["openvino_telemetry"] = None

import inspect
import io
import json
import time
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout
from copy import deepcopy
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import nncf
import numpy as np
import onnx
import onnxruntime
import torch
from huggingface_hub import hf_hub_download
from onnx import ModelProto, helper, numpy_helper, version_converter
from onnxconverter_common import auto_mixed_precision, float16
from onnxruntime import quantization
from repair_cases import CASES, Case, Columns, batches_of, feed_of, output_of
from sklearn.datasets import load_digits
from tokenizers import Tokenizer

MINILM = "Xenova/all-MiniLM-L6-v2"
MODULES = "argparse collections csv email inspect json logging pathlib shutil statistics"
Made = tuple[ModelProto, Columns]
"""A baseline, and rows of which the tools get the first half."""


def model_of(nodes: list[onnx.NodeProto], weights: Columns, shape: list[int], outputs: int) -> ModelProto:
    ports = [("x", ["rows", *shape]), (nodes[-1].output[0], ["rows", outputs])]
    x, y = ([helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, dims)] for name, dims in ports)
    tensors = [numpy_helper.from_array(np.float32(one), name) for name, one in weights.items()]
    graph = helper.make_graph(nodes, "network", x, y, tensors)
    return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])


def scale_up(weights: Columns, layer: int, units: Iterable[int], factor: float) -> None:
    """The next layer undoes it, so the network computes what it did."""
    for unit in units:
        weights[f"w{layer}"][:, unit] *= factor
        weights[f"b{layer}"][unit] *= factor
        weights[f"w{layer + 1}"][unit] /= factor


def deep(factor: float) -> Made:
    random, width, depth = np.random.default_rng(0), 64, 12
    nodes, weights, value = [], {}, "x"
    for layer in range(depth):
        weights[f"w{layer}"] = random.normal(0, (2 / width) ** 0.5, (width, width))
        weights[f"b{layer}"] = random.normal(0, 0.05, width)
        operands = [value, f"w{layer}", f"b{layer}"]
        nodes.append(helper.make_node("Gemm", operands, [value := f"sum{layer}"], f"fc{layer}"))
        if layer < depth - 1:
            nodes.append(helper.make_node("Relu", [value], [value := f"h{layer}"], f"relu{layer}"))
    for layer in (2, 7):
        scale_up(weights, layer, range(4), factor)
    return model_of(nodes, weights, [width], width), {"x": np.float32(random.normal(0, 1, (1024, width)))}


def cnn() -> Made:
    torch.manual_seed(0)
    pixels, labels = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(labels))
    x, labels = np.float32(pixels[order] / 16).reshape(-1, 1, 8, 8), labels[order]
    nn, taught = torch.nn, 597
    layers = [nn.Conv2d(1, 16, 3, padding=1), nn.Conv2d(16, 32, 3, padding=1)]
    layers += [nn.Linear(512, 64), nn.Linear(64, 10)]
    hidden = nn.Sequential(
        layers[0], nn.ReLU(), layers[1], nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), layers[2], nn.ReLU()
    )
    network = nn.Sequential(hidden, layers[3])
    optimizer, inputs = torch.optim.Adam(network.parameters(), 0.005), torch.from_numpy(x[:taught])
    for _ in range(120):
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(inputs), torch.from_numpy(labels[:taught])).backward()
        optimizer.step()
    weights = {}
    for place, layer in enumerate(layers):
        weight = layer.weight.detach().numpy().copy()
        weights |= {f"w{place}": weight.T if place > 1 else weight, f"b{place}": layer.bias.detach().numpy()}
    scale_up(weights, 2, [int(hidden(inputs).amax(0).argmax())], 300)
    nodes = [
        helper.make_node("Conv", ["x", "w0", "b0"], ["c0"], "conv0", pads=[1] * 4),
        helper.make_node("Relu", ["c0"], ["r0"], "relu0"),
        helper.make_node("Conv", ["r0", "w1", "b1"], ["c1"], "conv1", pads=[1] * 4),
        helper.make_node("Relu", ["c1"], ["r1"], "relu1"),
        helper.make_node("MaxPool", ["r1"], ["p"], "pool", kernel_shape=[2, 2], strides=[2, 2]),
        helper.make_node("Flatten", ["p"], ["f"], "flatten"),
        helper.make_node("Gemm", ["f", "w2", "b2"], ["g"], "fc0"),
        helper.make_node("Relu", ["g"], ["h"], "relu2"),
        helper.make_node("Gemm", ["h", "w3", "b3"], ["logits"], "fc1"),
    ]
    return model_of(nodes, weights, [1, 8, 8], 10), {"x": x[taught:], "labels": labels[taught:]}


def minilm() -> Made:
    """The sentences are the first lines of docstrings of Python's standard library."""
    members = (one for name in MODULES.split() for one in vars(import_module(name)).values())
    lines = {(inspect.getdoc(one) or "").partition("\n")[0] for one in members}
    sentences = np.random.default_rng(0).permutation(sorted(one for one in lines if len(one.split()) > 3))
    tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json"))
    tokenizer.enable_padding()
    encoded = tokenizer.encode_batch(sentences.tolist())
    parts = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    rows = {name: np.array([getattr(one, part) for one in encoded]) for name, part in parts.items()}
    # NNCF's scales by channel need opset 13.
    return version_converter.convert_version(onnx.load(hf_hub_download(MINILM, "onnx/model.onnx")), 13), rows


MAKERS: dict[str, Callable[[], Made]] = {
    "deep-int8": lambda: deep(300),
    "deep-float16": lambda: deep(1e5),
    "cnn-int8": cnn,
    "minilm-int8": minilm,
    "minilm-unsmoothed": minilm,
}


class Reader(quantization.CalibrationDataReader):
    def __init__(self, rows: Columns) -> None:
        self.feeds = map(feed_of, batches_of(rows))

    def get_next(self) -> Columns | None:
        return next(self.feeds, None)


def with_nncf(case: Case, folder: Path, baseline: ModelProto, rows: Columns) -> list[dict[str, object]]:
    """It can repair only its own quantization. ONNX Runtime's is made for Assay alone."""
    is_transformer = "attention_mask" in rows
    # A quantizer on the masked attention scores would spend its whole range on the mask.
    kinds = ["MatMul"] if is_transformer else None
    quantization.quantize_static(
        folder / "model.onnx", folder / "by-ort.onnx", Reader(rows), op_types_to_quantize=kinds
    )
    items = [(one, output_of(baseline, one)) for one in batches_of(rows)]
    calibration, validation = (nncf.Dataset(items, lambda item: feed_of(item[0])) for _ in range(2))
    options = {"model_type": nncf.ModelType.TRANSFORMER if is_transformer else None}
    advanced = nncf.AdvancedQuantizationParameters()
    if not case.is_smoothed:
        advanced.smooth_quant_alphas = nncf.AdvancedSmoothQuantParameters(convolution=-1, matmul=-1)
    start = nncf.quantize(deepcopy(baseline), calibration, advanced_parameters=deepcopy(advanced), **options)
    onnx.save(start, folder / "by-nncf.onnx")
    options |= {"max_drop": case.most_drop, "advanced_quantization_parameters": advanced}
    calls = 0

    def validate(model: ModelProto, chosen: Iterable[tuple[Columns, np.ndarray]]) -> tuple[float, list]:
        nonlocal calls
        calls += any(node.op_type == "QuantizeLinear" for node in model.graph.node)
        session = onnxruntime.InferenceSession(model.SerializeToString())
        scores = [case.scores(session.run(None, feed_of(one))[0], theirs, one) for one, theirs in chosen]
        return float(np.concatenate(scores).mean()), [float(one.mean()) for one in scores]

    started = time.perf_counter(), time.process_time()
    result = nncf.quantize_with_accuracy_control(
        deepcopy(baseline), calibration, validation, validate, **options
    )
    return [kept(folder, "NNCF", "by-nncf.onnx", result, calls, started)]


def with_converter(case: Case, folder: Path, baseline: ModelProto, rows: Columns) -> list[dict[str, object]]:
    """Once as it comes, and once with its trials run as a GPU computes them."""
    onnx.save(float16.convert_float_to_float16(deepcopy(baseline), keep_io_types=True), folder / "half.onnx")
    results, as_it_comes, calls = [], auto_mixed_precision.get_tensor_values_using_ort, 0

    def validate(expected: list[np.ndarray], outputs: list[np.ndarray]) -> bool:
        nonlocal calls
        calls += outputs is not expected
        own, theirs = (case.scores(one[0], expected[0], rows).mean() for one in (outputs, expected))
        return bool(theirs - own <= case.most_drop)

    def as_a_gpu(model: ModelProto, feed: Columns, names: list[str] | None = None) -> list[np.ndarray]:
        return as_it_comes(model, feed, names) if names else [output_of(in_order(model), feed, as_a_gpu=True)]

    for name, run in {"auto_mixed_precision": as_it_comes, "auto_mixed_precision as a GPU": as_a_gpu}.items():
        calls, started = 0, (time.perf_counter(), time.process_time())
        with patch.object(auto_mixed_precision, as_it_comes.__name__, run), redirect_stdout(io.StringIO()):
            result = auto_mixed_precision.auto_convert_mixed_precision(
                deepcopy(baseline), feed_of(rows), validate, keep_io_types=True
            )
        results.append(kept(folder, name, "half.onnx", in_order(result), calls, started))
    return results


def in_order(model: ModelProto) -> ModelProto:
    (sorting := quantization.onnx_model.ONNXModel(deepcopy(model))).topological_sort()
    return sorting.model


def kept(
    folder: Path, tool: str, start: str, result: ModelProto, calls: int, started: tuple[float, float]
) -> dict[str, object]:
    seconds = {"seconds": time.perf_counter() - started[0], "cpu_seconds": time.process_time() - started[1]}
    onnx.save(result, folder / (file := f"{tool} from {start}"))
    return {"tool": tool, "start": start, "file": file, "evaluations": calls, **seconds}


def main() -> None:
    for name in sys.argv[2:] or CASES:
        (folder := Path(sys.argv[1], name)).mkdir(parents=True, exist_ok=True)
        (baseline, rows), case = MAKERS[name](), CASES[name]
        given, fresh = ({key: np.array_split(one, 2)[half] for key, one in rows.items()} for half in (0, 1))
        onnx.save(baseline, folder / "model.onnx")
        # Beside a model, Assay would take the fresh rows for a data set of its own.
        (folder / "rows").mkdir(exist_ok=True)
        np.savez(folder / "rows/data.npz", allow_pickle=False, **given)
        np.savez(folder / "rows/fresh.npz", allow_pickle=False, **fresh)
        peer = with_converter if case.precision == "float16" else with_nncf
        (folder / "peers.json").write_text(json.dumps(peer(case, folder, baseline, given)))


if __name__ == "__main__":
    main()
