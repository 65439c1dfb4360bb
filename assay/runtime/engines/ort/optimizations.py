"""The names by which ONNX Runtime's graph optimizations can be switched off, one by one."""

import re
from pathlib import Path

from assay.runtime.engines.ort.environment import runtime_with_libraries
from assay.runtime.target import Target

# Its log names only the transformer that applies these. A release ignores a name that it does not know.
_REWRITE_RULES = (
    *("EliminateIdentity", "EliminateSlice", "UnsqueezeElimination", "EliminateDropout", "ExpandElimination"),
    *("CastElimination", "CastChainElimination", "PreShapeNodeElimination", "NoopElimination"),
    *("DivMulFusion", "FuseReluClip", "GemmSumFusion", "GemmTransposeFusion", "NotWhereFusion"),
    *("ConvAddFusion", "ConvMulFusion", "ConvBNFusion", "Pad_Fusion", "MatMul_BatchNormalization_Fusion"),
    *("LabelEncoderFusion", "ClipQuantRewrite", "ReluQuantRewrite"),
)
_CLEAN_UP = re.compile("Eliminat|Constant")


def optimizations_of(model: Path, target: Target) -> list[str]:
    """Those that may apply to the model, the likeliest cause of a fault first.

    Switching one off also stops those that it opens the way for. So the later come before the earlier,
    clean-ups after all that rewrite a computation, and the transformers that hold the rules last.
    """
    names = [*_REWRITE_RULES, *runtime_with_libraries(target).transformers(str(model), target.provider_name)]
    names.reverse()
    return sorted(names, key=lambda name: ("RuleBased" in name, bool(_CLEAN_UP.search(name))))
