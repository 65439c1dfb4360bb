"""Float16 on the CPU, as a whole-graph run computes it.

ONNX Runtime runs an operator that has no float16 kernel in float32, and does not round between two such
nodes. So each of their float16 results has a float32 twin here, which the next such node reads instead.
"""

import weakref

import numpy as np
import onnx
from onnx import TensorProto

from assay.formats.onnx_file import OnnxModel
from assay.formats.values import Array, Value
from assay.runtime.engines import Session, load
from assay.runtime.target import Target
from assay.runtime.tracing.kernels import Kernels, Values
from assay.scratch import ScratchFolder


class WideningKernels(Kernels):
    def __init__(self, model: onnx.ModelProto | OnnxModel, target: Target) -> None:
        super().__init__(model, target)
        self._twins: dict[int, Array] = {}

    def start(self, model: onnx.ModelProto) -> Session:
        halves = [info for info in model.graph.input if _is_half(info)]
        if not halves:
            return super().start(model)
        with ScratchFolder("node") as scratch:
            path = scratch / "node.onnx"
            session = load(model.SerializeToString(), self.target, arena=False, optimized_copy=path)
            planned = onnx.load(path, load_external_data=False).graph
        if not _is_widened(model.graph.node[0], planned):
            return session
        for info in halves:
            info.type.tensor_type.elem_type = TensorProto.FLOAT
        narrow = {info.name for info in planned.output if _is_half(info)}
        return _Widened(super().start(model), narrow, self._twins)


def _is_half(info: onnx.ValueInfoProto) -> bool:
    return info.type.tensor_type.elem_type == TensorProto.FLOAT16


def _is_widened(node: onnx.NodeProto, planned: onnx.GraphProto) -> bool:
    """Whether the runtime put casts around the node, or would merge it with such a cast."""
    if node.op_type == "Cast":
        return any(one.name == "to" and one.i == TensorProto.FLOAT for one in node.attribute)
    others = [one.op_type for one in planned.node if one.op_type != "Cast"]
    return others == [node.op_type] and len(planned.node) > 1


class _Widened:
    def __init__(self, session: Session, narrow: set[str], twins: dict[int, Array]) -> None:
        self._session, self._narrow, self._twins = session, narrow, twins

    def run(self, inputs: Values, *, private: bool = False) -> dict[str, Value]:
        results = self._session.run({name: self._wide(one) for name, one in inputs.items()}, private=private)
        return results | {name: self._rounded(np.asarray(results[name])) for name in self._narrow}

    def _wide(self, value: Value) -> Value:
        if not isinstance(value, np.ndarray) or value.dtype != np.float16:
            return value
        return self._twins[id(value)] if id(value) in self._twins else value.astype(np.float32)

    def _rounded(self, wide: Array) -> Array:
        with np.errstate(over="ignore"):
            half = wide.astype(np.float16)
        half.flags.writeable = False  # A change in place would not reach its twin.
        self._twins[id(half)] = wide.astype(np.float32, copy=False)
        weakref.finalize(half, self._twins.pop, id(half))
        return half
