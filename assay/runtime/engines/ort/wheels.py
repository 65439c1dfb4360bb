"""Which of ONNX Runtime's wheels are installed, and how to have only one. They overwrite each other's files.

This module does not import ONNX Runtime, so it can mend an installation in which that fails.
"""

import importlib
import importlib.util
import platform
import shutil
import subprocess
import sys
from importlib import metadata
from typing import Literal

from assay.errors import UsageError

WHEELS = {"cpu": "onnxruntime", "cuda": "onnxruntime-gpu"}
_RIVALS = {
    *WHEELS.values(),
    *(f"onnxruntime-{one}" for one in ("directml", "migraphx", "openvino", "qnn", "rocm", "training")),
}


def installed_version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def installed_wheels() -> dict[str, str]:
    """Their versions, by name."""
    importlib.invalidate_caches()
    return {name: version for name in sorted(_RIVALS) if (version := installed_version(name))}


def install_runtime(device: Literal["cpu", "cuda"]) -> None:
    """Make ONNX Runtime's CPU or GPU build the only one in this Python environment, at the same version.

    The GPU build comes with the CUDA and cuDNN libraries. Processes that are running keep the old build.
    """
    if device not in WHEELS:
        raise UsageError(f"The builds are cpu and cuda, not {device!r}.")
    if device == "cuda" and platform.system() != "Linux":
        raise UsageError("Assay runs on CUDA only under Linux.")
    wanted, present = WHEELS[device], installed_wheels()
    version = present.get(wanted) or next(iter(present.values()), None)
    pin = f"=={version}" if version else ""
    # First, so that a download that fails leaves the old build working.
    _pip("install", f"{wanted}{'[cuda,cudnn]' if device == 'cuda' else ''}{pin}")
    if rivals := sorted(present.keys() - {wanted}):
        _pip("uninstall", *rivals)
    # Removing a rival also removes the files that the two share.
    _pip("install", "--force-reinstall", "--no-deps", f"{wanted}=={installed_wheels()[wanted]}")


def _pip(verb: str, *arguments: str) -> None:
    if importlib.util.find_spec("pip"):
        command = [sys.executable, "-m", "pip", "--disable-pip-version-check", verb]
        command += ["--yes"] if verb == "uninstall" else []
    elif uv := shutil.which("uv"):
        command = [uv, "pip", verb, "--python", sys.executable]
    else:
        raise UsageError("This environment has neither pip nor uv. Run `python -m ensurepip` first.")
    # Standard output is kept for the command's own result.
    if code := subprocess.run([*command, *arguments], stdin=subprocess.DEVNULL, stdout=2).returncode:
        raise UsageError(
            f"`pip {verb} {' '.join(arguments)}` ended with exit code {code}. "
            "Mend what it reports above, and run this again."
        )
