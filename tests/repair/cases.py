"""Small networks with planted sensitive places, and the checks of a repaired file that use no Assay."""

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import assay
from tests.fleets import save
from tests.variants.networks import FORMS

WIDTH = 32
NO_PROBES = assay.Settings(probes=False)


def rows(count, seed):
    return np.random.default_rng(seed).normal(0, 1, (count, WIDTH)).astype(np.float32)


def deep(factor=300.0, places=(1,), depth=5, seed=0, output="y"):
    """At each place two units are scaled up, and the next layer undoes that."""
    random, nodes, value = np.random.default_rng(seed), [], "x"
    weights = [random.normal(0, (2 / WIDTH) ** 0.5, (WIDTH, WIDTH)) for _ in range(depth)]
    for place in places:
        weights[place][:, :2] *= factor
        weights[place + 1][:2] /= factor
    for layer in range(depth):
        result = output if layer == depth - 1 else f"sum{layer}"
        nodes.append(helper.make_node("MatMul", [value, f"w{layer}"], [result], f"fc{layer}"))
        if layer < depth - 1:
            nodes.append(helper.make_node("Relu", [result], [value := f"h{layer}"], f"relu{layer}"))
    x, y = ([helper.make_tensor_value_info(one, TensorProto.FLOAT, ["N", WIDTH])] for one in ("x", output))
    tensors = [numpy_helper.from_array(np.float32(one), f"w{layer}") for layer, one in enumerate(weights)]
    graph = helper.make_graph(nodes, "deep", x, y, tensors)
    return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])


def variant_of(baseline, form):
    return FORMS[form](onnx.load_from_string(baseline.SerializeToString()), {"x": rows(256, 1)})


def saved(folder, baseline, candidate, *, samples=True):
    given = {"x": rows(64, 2)} if samples else {}
    return save(folder, baseline, **given), save(folder, candidate, name="variant.onnx")


def repaired(folder, baseline, candidate, *, samples=True, **options):
    options.setdefault("settings", NO_PROBES)
    return assay.repair(
        *saved(folder, baseline, candidate, samples=samples), folder / "out/new.onnx", **options
    )


def output_of(model, inputs, *, as_a_gpu=False):
    """`model` is a path or a proto. onnx.reference rounds each float16 result, as a GPU does."""
    is_proto = isinstance(model, onnx.ModelProto)
    if as_a_gpu:
        session = ReferenceEvaluator(model if is_proto else onnx.load(model))
    else:
        session = onnxruntime.InferenceSession(model.SerializeToString() if is_proto else model)
    with np.errstate(all="ignore"):
        return np.float64(session.run(None, inputs)[0])


def sqnr_db(model, baseline, inputs=None, **options):
    """On fresh rows, unless others are given."""
    inputs = inputs or {"x": rows(256, 99)}
    expected = output_of(baseline, inputs)
    error = np.nan_to_num(output_of(model, inputs, **options) - expected, nan=1e30, posinf=1e30, neginf=1e30)
    return 10 * np.log10(np.sum(expected**2) / max(np.sum(error**2), 1e-30))


def layers_of(result):
    return [name for name in result.restored if name.startswith("fc")]
