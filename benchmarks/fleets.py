"""Fleets for the benchmarks to time."""

import json
import os
import shutil
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def small_fleet(root: Path, count: int) -> Path:
    """Perceptrons of two to four layers, 16 to 64 wide, each with its own weights and one set of samples."""
    for number in range(count):
        random = np.random.default_rng(number)
        widths = random.integers(16, 65, random.integers(3, 6)).tolist()
        x = y = random.normal(0, 1, (4, widths[0])).astype(np.float32)
        nodes, weights, value = [], [], "x"
        for layer, shape in enumerate(pairwise(widths)):
            w, b = (random.normal(0, 0.2, size).astype(np.float32) for size in (shape, shape[1]))
            weights += [numpy_helper.from_array(w, f"w{layer}"), numpy_helper.from_array(b, f"b{layer}")]
            nodes.append(helper.make_node("Gemm", [value, f"w{layer}", f"b{layer}"], [f"sum{layer}"]))
            nodes.append(helper.make_node("Relu", [f"sum{layer}"], [value := f"h{layer}"]))
            y = np.maximum(y @ w + b, 0)
        folder = root / f"team-{number % 20}" / f"mlp-{number}"
        save_model(folder / "model.onnx", model_of(nodes, weights, widths[0], widths[-1]))
        np.savez(folder / "samples.npz", allow_pickle=False, **{"x": x, value: y})
    return root


def flat_fleet(root: Path, count: int) -> Path:
    """The same models side by side in one folder, each with samples that are named for it."""
    for number, model in enumerate(sorted(small_fleet(root, count).rglob("model.onnx"))):
        model.rename(root / f"mlp{number}.onnx")
        model.with_name("samples.npz").rename(root / f"mlp{number}_io.npz")
        os.removedirs(model.parent)
    return root


def long_chain(path: Path, count: int) -> Path:
    """One model with that many nodes."""
    kinds = [("Relu", []), ("Add", ["x"]), ("Tanh", []), ("Mul", ["x"])]
    nodes, value = [], "x"
    for number in range(count):
        kind, more = kinds[number % len(kinds)]
        nodes.append(helper.make_node(kind, [value, *more], [value := f"v{number}"], f"n{number}"))
    return save_model(path, model_of(nodes, [], 8, 8))


def with_samples(source: Path, root: Path) -> Path:
    """Each model of `source` in a folder of its own, with made-up inputs and its outputs as samples."""
    import onnxruntime

    from assay.formats.onnx_file import open_model
    from assay.runtime.inputs.examples import made_up_example
    from assay.settings import Settings

    for path in sorted(source.rglob("*.onnx")):
        folder = root / f"{path.parent.name}-{path.stem}"
        folder.mkdir(parents=True)
        shutil.copyfile(path, folder / "model.onnx")
        inputs = dict(made_up_example(open_model(path), path.name, Settings()).inputs)
        if "scales" in inputs:  # A Piper voice repeats itself with its two noises at 0.
            inputs["scales"] = np.float32([0, 1, 0])
        session = onnxruntime.InferenceSession(path)
        names = [output.name for output in session.get_outputs()]
        outputs = dict(zip(names, session.run(None, inputs), strict=True))
        np.savez(folder / "samples.npz", allow_pickle=False, **inputs, **outputs)
    return root


def operator_cases(root: Path) -> Path:
    """The test cases that the onnx package generates for its operators, in the model zoo's layout."""
    from onnx.backend.test.case.node import collect_testcases

    from assay.formats.tensor_protos import proto_from_value

    with np.errstate(all="ignore"):
        cases = collect_testcases()
    for case in cases:
        save_model(root / case.name / "model.onnx", case.model)
        (root / case.name / "data.json").write_text(json.dumps({"rtol": case.rtol, "atol": case.atol}))
        for number, sides in enumerate(case.data_sets):
            (folder := root / case.name / f"test_data_set_{number}").mkdir(exist_ok=True)
            ports = case.model.graph.input, case.model.graph.output
            for side, values, declared in zip(("input", "output"), sides, ports, strict=True):
                for index, (value, port) in enumerate(zip(values, declared, strict=False)):
                    value = np.asarray(value) if np.isscalar(value) else value
                    if port.type.HasField("optional_type"):
                        value = numpy_helper.from_optional(value)
                    is_message = hasattr(value, "SerializeToString")
                    message = value if is_message else proto_from_value(value)
                    (folder / f"{side}_{index}.pb").write_bytes(message.SerializeToString())
    return root


def model_of(
    nodes: list[onnx.NodeProto], weights: list[TensorProto], first: int, last: int
) -> onnx.ModelProto:
    ends = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", width])]
        for name, width in (("x", first), (nodes[-1].output[0], last))
    ]
    graph = helper.make_graph(nodes, "model", *ends, weights)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])


def save_model(path: Path, model: onnx.ModelProto) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(model.SerializeToString())
    return path
