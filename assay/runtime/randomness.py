"""The operators that can make two runs of one model differ, and their seeds."""

import onnx

from assay.formats.graph_index import GraphIndex
from assay.formats.onnx_file import OnnxModel
from assay.onnx_walk import SEEDED, all_nodes, within

# A seed does not make them comparable: ONNX leaves the generator to each runtime.
_RANDOM = SEEDED | {"BiasDropout", "BitmaskBiasDropout", "BitmaskDropout", "Sampling"}


def random_operators(model: onnx.ModelProto) -> list[str]:
    return sorted({node.op_type for node in all_nodes(model) if node.op_type in _RANDOM or _may_train(node)})


def seed_random_operators(model: OnnxModel, *, in_file_order: bool = False) -> list[tuple[str, float]]:
    """Add the missing seeds in place, so that two exports draw the same numbers. Each operator and its seed.

    ONNX Runtime derives a missing seed from the node's position, which any edit of the graph moves.
    """
    if SEEDED.isdisjoint(node.op_type for node in all_nodes(model.proto)):
        return []
    steps = GraphIndex(model).steps  # Stored tables of digests rest on this order.
    outermost = [
        step.node for step in (sorted(steps, key=lambda one: one.position) if in_file_order else steps)
    ]
    outermost += (node for function in model.proto.functions for node in function.node)
    seeds: list[tuple[str, float]] = []
    for node in (node for outer in outermost for node in within(outer) if node.op_type in SEEDED):
        if all(one.name != "seed" for one in node.attribute):
            node.attribute.append(onnx.helper.make_attribute("seed", len(seeds) + 1.0))
        seeds.append((node.op_type, next(one.f for one in node.attribute if one.name == "seed")))
    return seeds


def _may_train(node: onnx.NodeProto) -> bool:
    return node.op_type == "Dropout" and len(node.input) > 2 and bool(node.input[2])
