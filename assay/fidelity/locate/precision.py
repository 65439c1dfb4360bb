"""Tell where a few nodes compute in fewer bits than 32."""

from collections.abc import Iterable

from assay.formats.graph_index import GraphIndex, Step, tensor_of
from assay.onnx_walk import within
from assay.runtime.models.precision import narrow_forms_in


def narrow_forms_of(index: GraphIndex, steps: Iterable[Step]) -> set[str]:
    """Of some steps and their weights. A step that only passes 16-bit values on does not show it."""
    listed = list(steps)
    weights = (index.weights[name] for step in listed for name in step.reads if name in index.weights)
    elements = [tensor.data_type for tensor in map(tensor_of, weights) if tensor is not None]
    return narrow_forms_in((node for step in listed for node in within(step.node)), elements)
