"""The kernels of `onnx.reference`: slow, and written apart from ONNX Runtime's, so a second opinion."""

import warnings

import numpy as np
import onnx
from onnx import helper
from onnx.reference import ReferenceEvaluator

from assay.errors import RunError, UnsupportedModelError
from assay.formats.values import Value
from assay.runtime.engines import Session
from assay.runtime.tracing.kernels import Kernels, Values
from assay.runtime.tracing.names import DEFAULT_DOMAIN, opsets_of
from assay.runtime.tracing.store import as_value

# Before this opset these flatten their input to a matrix, which onnx.reference overlooks.
_PER_AXIS_SINCE = 13
_FLATTENING = frozenset({"Hardmax", "LogSoftmax", "Softmax"})


class ReferenceKernels(Kernels):
    def start(self, model: onnx.ModelProto) -> Session:
        node = model.graph.node[0]
        if node.op_type in _FLATTENING and opsets_of(model).get(DEFAULT_DOMAIN, 0) < _PER_AXIS_SINCE:
            model = _flattening(model)
        try:
            return _Evaluator(ReferenceEvaluator(model))
        except Exception as error:
            raise UnsupportedModelError(
                f"onnx.reference has no kernel for it ({type(error).__name__}). Use ONNX Runtime's kernels."
            ) from None


class _Evaluator:
    def __init__(self, evaluator: ReferenceEvaluator) -> None:
        self._evaluator = evaluator

    def run(self, inputs: Values, *, private: bool = False) -> dict[str, Value]:
        try:
            with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
                results = self._evaluator.run(None, dict(inputs))
        except Exception as error:
            reason = "the reason is withheld" if private else " ".join(str(error).split())[:300]
            raise RunError(f"onnx.reference could not run it: {type(error).__name__}: {reason}") from None
        return dict(zip(self._evaluator.output_names, map(as_value, results), strict=True))


def _flattening(model: onnx.ModelProto) -> onnx.ModelProto:
    node = model.graph.node[0]
    axis = next((one.i for one in node.attribute if one.name == "axis"), 1)
    steps = [
        helper.make_node("Shape", node.input, ["shape"]),
        helper.make_node("Flatten", node.input, ["rows"], axis=axis),
        helper.make_node(node.op_type, ["rows"], ["result"], axis=-1),
        helper.make_node("Reshape", ["result", "shape"], node.output),
    ]
    graph = helper.make_graph(steps, "node", model.graph.input, model.graph.output)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", _PER_AXIS_SINCE)])
