"""Make up a tiny model's inputs, and let ONNX Runtime judge them."""

from pathlib import Path

import numpy as np

from assay.formats.onnx_file import OnnxModel
from assay.formats.values import tensors_of
from assay.runtime.engines import load
from assay.runtime.inputs.made_up import make_up_inputs
from assay.runtime.target import Target
from tests import fleets

TREE = """ai.onnx.ml.TreeEnsembleRegressor<
    n_targets = 1, nodes_treeids = [0, 0, 0], nodes_nodeids = [0, 1, 2], nodes_featureids = [1, 0, 0],
    nodes_modes = ["BRANCH_LEQ", "LEAF", "LEAF"], nodes_values = [5000.0, 0.0, 0.0],
    nodes_truenodeids = [1, 0, 0], nodes_falsenodeids = [2, 0, 0], target_treeids = [0, 0],
    target_nodeids = [1, 2], target_ids = [0, 0], target_weights = [1.0, 2.0]>"""


def weights(*shape):
    return np.sin(np.arange(np.prod(shape)) ** 2).astype(np.float32).reshape(shape)


def model(text, *, opset=21, **stored):
    """Stored lists and integers become int64 tensors, and floats float32."""
    arrays = {name: np.array(v, np.float32 if isinstance(v, float) else None) for name, v in stored.items()}
    return fleets.model(
        text, opset=opset, imports=', "com.microsoft": 1, "ai.onnx.ml": 3, "local": 1', **arrays
    )


def made_up(proto, **settings):
    return make_up_inputs(OnnxModel(Path("model.onnx"), proto), **settings).values


def outputs(proto, inputs):
    return load(proto.SerializeToString(), Target()).run(inputs)


def accepted(proto, **settings):
    """The made-up inputs, once the model has given finite outputs for them, none of them empty."""
    inputs = made_up(proto, **settings)
    for output in outputs(proto, inputs).values():
        for tensor in tensors_of(output):
            assert tensor.size
            assert tensor.dtype.kind == "O" or np.isfinite(tensor.astype(float)).all()
    return inputs


def shapes(inputs):
    return {name: value.shape for name, value in inputs.items()}
