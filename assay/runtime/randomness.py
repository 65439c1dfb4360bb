"""The operators that can make two runs of one model differ."""

import onnx

from assay.onnx_walk import all_nodes

SEEDED = frozenset(
    {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
)
"""Those that take a float `seed` attribute."""

# A seed does not make them comparable: ONNX leaves the generator to each runtime.
_RANDOM = SEEDED | {"BiasDropout", "BitmaskBiasDropout", "BitmaskDropout", "Sampling"}


def random_operators(model: onnx.ModelProto) -> list[str]:
    return sorted({node.op_type for node in all_nodes(model) if node.op_type in _RANDOM or _may_train(node)})


def _may_train(node: onnx.NodeProto) -> bool:
    return node.op_type == "Dropout" and len(node.input) > 2 and bool(node.input[2])
