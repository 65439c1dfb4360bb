"""TensorRT has no option for TF32. Only NVIDIA_TF32_OVERRIDE=0 switches it off, and that variable counts for
a whole process from its first session on, for CUDA's sessions too."""

from assay.errors import UsageError
from assay.runtime.engines.device_use import ask_for_new_process, is_tf32_forbidden
from assay.runtime.engines.ort.native import Runtime
from assay.runtime.target import CUDA, Target

TF32_CONFLICT = (
    "TF32 is switched off for a whole process by NVIDIA_TF32_OVERRIDE=0, which TensorRT needs for "
    "`tf32 = false`. One process cannot have sessions both ways. Give both the same `tf32`, or hold each to "
    "the CPU."
)


def settle_tf32(runtime: Runtime, target: Target) -> bool:
    """Before a session is made. Whether the runtime's process can give the target the precision it states."""
    if target.device != "cuda":
        return True
    if target.provider_name == CUDA and not target.uses_tf32:  # Its own option does that in any process.
        runtime.settle_tf32(is_tf32_forbidden() or None)
        return True
    return runtime.settle_tf32(not target.uses_tf32) != target.uses_tf32


def require_stated_tf32(runtime: Runtime, target: Target) -> None:
    if not settle_tf32(runtime, target):
        ask_for_new_process(UsageError(TF32_CONFLICT), forbids_tf32=not target.uses_tf32)
