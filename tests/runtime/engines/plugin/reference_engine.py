"""An engine as another package would add it. The folder beside this file holds its entry points."""

import onnx
from onnx.reference import ReferenceEvaluator


class Reference:
    version = onnx.__version__

    def load(self, model, *, threads, options):
        proto = onnx.load(model)
        for node in proto.graph.node:  # So that a test can give it a wrong kernel.
            node.op_type = options.get(node.op_type, node.op_type)
        return Session(ReferenceEvaluator(proto))


class Session:
    precision = "float32"

    def __init__(self, evaluator):
        self._evaluator = evaluator

    def run(self, inputs):
        return dict(zip(self._evaluator.output_names, self._evaluator.run(None, dict(inputs)), strict=True))
