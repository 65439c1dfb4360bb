"""Other forms of a model, in which more of what it does can be seen."""

from pathlib import Path

import onnx
from onnx import helper

from assay.fidelity.locate.stepwise import Side
from assay.formats.onnx_file import OnnxModel, read_structure
from assay.formats.onnx_import.tensor_data import load_external
from assay.onnx_walk import all_tensors
from assay.runtime.engines import load
from assay.runtime.randomness import seed_random_operators
from assay.settings import ONNX_RUNTIME

# The place of the output's scale among an operator's inputs. Its zero point comes next.
_OUTPUT_SCALES = {
    **dict.fromkeys(("QLinearConv", "QLinearMatMul", "QLinearAdd", "QLinearMul"), 6),
    **dict.fromkeys(("QLinearSigmoid", "QLinearLeakyRelu", "QLinearSoftmax", "QLinearReduceMean"), 3),
    **dict.fromkeys(("QLinearAveragePool", "QLinearGlobalAveragePool"), 3),
    "QGemm": 7,
    "QLinearConcat": 0,
}


def with_floats_shown(model: OnnxModel) -> OnnxModel:
    """Integer operators hand codes to one another. A lossless detour through floats gives values to pair."""
    graph = model.proto.graph
    if all(node.op_type not in _OUTPUT_SCALES for node in graph.node):
        return model
    proto = onnx.ModelProto()
    proto.CopyFrom(model.proto)
    names = {name for node in graph.node for name in (*node.input, *node.output)}
    for node in list(proto.graph.node):
        place = _OUTPUT_SCALES.get(node.op_type, len(node.input))
        parameters = node.input[place : place + 2]
        if len(parameters) == 2 and all(parameters):
            codes = node.output[0]
            # ONNX Runtime's quantizer adds this suffix to the name of the float value.
            floats = plain if (plain := codes.removesuffix("_quantized")) not in names else f"{codes}#float"
            node.output[0] = f"{codes}#codes"
            proto.graph.node.append(
                helper.make_node("DequantizeLinear", [node.output[0], *parameters], [floats])
            )
            proto.graph.node.append(helper.make_node("QuantizeLinear", [floats, *parameters], [codes]))
    return OnnxModel(model.path, proto)


def optimized(side: Side, folder: Path) -> Side:
    """The graph that ONNX Runtime really runs. Asking for inner values would stop it from fusing them."""
    if side.target.optimizer == "off" or side.target.engine != ONNX_RUNTIME:
        return side
    folder.mkdir(parents=True)
    load(_file_to_optimize(side, folder), side.target, optimized_copy=folder / "model.onnx")
    return Side.of(read_structure(folder / "model.onnx"), side.inputs, side.target)


def _file_to_optimize(side: Side, folder: Path) -> Path:
    """Older releases let an optimized copy refer to the external data of the original, as if beside it."""
    model = side.index.model
    if not (seed_random_operators(model) or (side.target.python and model.data_files)):
        return model.path
    save_model(model, model.proto, folder / "whole.onnx")
    return folder / "whole.onnx"


def save_model(model: OnnxModel, proto: onnx.ModelProto, path: Path) -> None:
    """Write `proto`, whose external data is that of `model`, so that it stands alone."""
    whole, size = onnx.ModelProto(), 0
    whole.CopyFrom(proto)
    for tensor in all_tensors(whole):
        load_external(model, tensor)
        size += len(tensor.raw_data)
    onnx.save(whole, path, save_as_external_data=size > 2**30, location=f"{path.name}.data")
