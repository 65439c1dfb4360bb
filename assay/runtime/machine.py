"""What this machine is, as far as results can depend on it, and how much memory a piece of work took."""

import platform
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from assay.runtime.engines.gauge import Gauge
from assay.runtime.engines.ort.cuda import CudaFacts, cuda_facts
from assay.runtime.sandbox.parent import Limits, Sandbox, SandboxError

Result = TypeVar("Result")

_ASKING = Limits(seconds=60, memory=8 * 2**30)
# The features by which ONNX Runtime picks its kernels.
_KERNEL_FEATURE = re.compile(
    r"sse4_1|avx|avx2|fma|f16c|avx512(f|bw|_vnni|_bf16|_fp16)|avx_vnni\w*|amx_(int8|bf16)"
    r"|asimd(dp|hp)?|sve2?|sme2?|i8mm|bf16"
)


@cache
def describe_device(device: str) -> str:
    features = sorted(filter(_KERNEL_FEATURE.fullmatch, _cpu_flags()))
    cpu = " ".join([platform.machine(), *features])
    return f"cuda ({_gpu()}; {cpu})" if device == "cuda" else f"cpu ({cpu})"


def with_peak_memory(function: Callable[..., Result], *arguments: Any) -> tuple[Result, int]:
    """The result, and this process's greatest resident size meanwhile."""
    (gauge := Gauge()).forget_peak()
    return function(*arguments), gauge.resident_bytes()[1]


def _cpu_flags() -> list[str]:
    with suppress(OSError):
        if found := re.search(
            r"^(?:flags|Features)\s*:(.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE
        ):
            return found[1].split()
    return []


def _gpu() -> CudaFacts:
    with suppress(SandboxError), Sandbox() as sandbox:
        return sandbox.call(_ASKING, cuda_facts)
    return CudaFacts()
