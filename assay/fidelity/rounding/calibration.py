"""The range that a static quantizer was calibrated for, where made-up inputs do not suit it."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from assay.fidelity.rounding.codes import code_range, code_type
from assay.fidelity.rounding.gaps import Gap, power
from assay.fidelity.rounding.lowering import QUANTIZE, lowered
from assay.fidelity.rounding.records import REARRANGING
from assay.formats.onnx_file import OnnxModel
from assay.formats.values import Array, Example

IN_RANGE = "probe(in the calibrated range)"

_SUITED_DB = 20.0


def in_calibrated_range(model: OnnxModel, example: Example) -> Example | None:
    """The example, stretched to the range of each input's quantizer. None if they suit it as it is."""
    moved, graph = {}, model.proto.graph
    stored = {one.name for one in graph.initializer}
    nodes = (one for node in graph.node for one in lowered(node))
    quantizers = sum(one.op_type == QUANTIZE and one.input[0] not in stored for one in nodes)
    for name, least, most, step in (ranges := list(_input_ranges(model))):
        value = example.inputs.get(name)
        if not (isinstance(value, np.ndarray) and value.dtype.kind == "f" and value.size and np.ptp(value)):
            continue
        lost = power(value - np.clip(value, least, most))
        # A coarse step may be the fault. It is believed for pixels, or if later quantizers can bear it out.
        if least == 0 or quantizers > len(ranges):
            lost += value.size * step**2 / 12
        if Gap(power(value), lost).sqnr_db < _SUITED_DB:
            ends = (least, most) if least == 0 else (least / 2, most / 2)  # Signed values are mostly small.
            moved[name] = np.interp(value, (value.min(), value.max()), ends).astype(value.dtype)
    if not moved:
        return None
    return replace(example, name=IN_RANGE, inputs={**example.inputs, **moved}, probe="range")


def _input_ranges(model: OnnxModel) -> Iterator[tuple[str, float, float, float]]:
    """An input's name, its least and greatest value, and its step."""
    graph = model.proto.graph
    tensors, sources = (
        {one.name: one for one in graph.initializer},
        {one.name: one.name for one in graph.input},
    )
    for node in (one for one in graph.node if one.input and one.input[0] in sources):
        if node.op_type in REARRANGING:
            sources[node.output[0]] = sources[node.input[0]]
        elif node.op_type == QUANTIZE and all(name in tensors for name in node.input[1:]):
            operands: list[Array] = [model.array(tensors[name]) for name in node.input[1:]]
            if all(one.size == 1 for one in operands):
                step, zero = [*(float(one.item()) for one in operands), 0.0][:2]
                least, most = code_range(code_type(node, [None, *operands]))
                if 0 < step < np.inf:
                    yield sources[node.input[0]], (least - zero) * step, (most - zero) * step, step
