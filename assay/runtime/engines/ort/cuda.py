"""Ask NVIDIA's libraries what this process would run on. Call it in a sandbox: a broken driver can crash."""

import ctypes
from contextlib import suppress
from dataclasses import dataclass

INSTALL = "Run `assay doctor --install cuda`."
_DRIVER = "libcuda.so.1"
_NO_DEVICE = 100


@dataclass(frozen=True)
class CudaFacts:
    """What could not be found is empty."""

    gpu: str = ""
    driver: str = ""
    cuda: str = ""
    cudnn: str = ""
    obstacles: tuple[tuple[str, str], ...] = ()
    """Each with its repair."""

    def __str__(self) -> str:
        versions = {"driver": self.driver, "CUDA": self.cuda, "cuDNN": self.cudnn}
        stated = [f"{name} {version or 'unknown'}" for name, version in versions.items()]
        return ", ".join([self.gpu or "an unknown GPU", *stated])


def cuda_facts() -> CudaFacts:
    from assay.runtime.engines.ort.native import preload  # A coordinator does without ONNX Runtime.

    preload()
    obstacles: list[tuple[str, str]] = []
    major = _major_of_build()
    gpu, cuda, cudnn = _gpu(major, obstacles), _cuda_version(major), _cudnn_version()
    libraries = {f"CUDA {major}" if major else "CUDA": cuda, "cuDNN": cudnn}
    if lacking := [name for name, version in libraries.items() if not version]:
        obstacles.append((f"The libraries of {' and '.join(lacking)} are not found.", INSTALL))
    return CudaFacts(gpu, _driver_version(), cuda, cudnn, tuple(obstacles))


def _major_of_build() -> int:
    with suppress(ImportError, ValueError):
        from onnxruntime.capi.build_and_package_info import cuda_version

        return int(cuda_version.partition(".")[0])
    return 0


def _gpu(major: int, obstacles: list[tuple[str, str]]) -> str:
    """The first that CUDA_VISIBLE_DEVICES leaves, which nvidia-smi would not heed."""
    try:
        driver = ctypes.CDLL(_DRIVER)
    except OSError:
        repair = "Install NVIDIA's driver, or start the container with --gpus."
        obstacles.append((f"There is no NVIDIA driver ({_DRIVER}).", repair))
        return ""
    device, newest, name = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(256)
    if code := driver.cuInit(0) or driver.cuDeviceGet(ctypes.pointer(device), 0):
        cause = "sees no GPU" if code == _NO_DEVICE else f"does not start (CUDA error {code})"
        obstacles.append((f"The NVIDIA driver {cause}.", "Check nvidia-smi and CUDA_VISIBLE_DEVICES."))
        return ""
    if not driver.cuDriverGetVersion(ctypes.pointer(newest)) and newest.value // 1000 < major:
        cause = f"The NVIDIA driver stops at CUDA {_dotted(newest.value)}, and ONNX Runtime needs {major}."
        obstacles.append((cause, "Upgrade the driver."))
    driver.cuDeviceGetName(name, len(name), device)
    return name.value.decode(errors="replace")


def _driver_version() -> str:
    version = ctypes.create_string_buffer(96)
    with suppress(OSError, AttributeError):
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
        if not nvml.nvmlInit_v2():
            nvml.nvmlSystemGetDriverVersion(version, len(version))
            nvml.nvmlShutdown()
    return version.value.decode(errors="replace")


def _cuda_version(major: int) -> str:
    version = ctypes.c_int()
    try:
        runtime = ctypes.CDLL(f"libcudart.so.{major}" if major else "libcudart.so")
    except OSError:
        return ""
    # With no driver, some releases do not tell their version.
    return str(major) if runtime.cudaRuntimeGetVersion(ctypes.pointer(version)) else _dotted(version.value)


def _cudnn_version() -> str:
    with suppress(OSError, AttributeError):
        number = ctypes.CDLL("libcudnn.so.9").cudnnGetVersion()
        return f"{number // 10000}.{number // 100 % 100}.{number % 100}"
    return ""


def _dotted(version: int) -> str:
    return f"{version // 1000}.{version % 1000 // 10}"
