"""A Torch graph's pinned packages, held against the installed ones."""

import importlib

from packaging.specifiers import Specifier

from assay.errors import MissingValueError
from assay.protocol.findings import quote
from assay.protocol.model.operators import TorchEnvironment
from assay.runtime.engines.ort.wheels import installed_version


def require_environment(name: str, environment: TorchEnvironment) -> None:
    """Another release may compute something else, so its result would show neither a pass nor a fault."""
    installed = {package: installed_version(package) for package in environment.packages}
    unmet = {
        package: pin
        for package, pin in environment.packages.items()
        if not (found := installed[package]) or not Specifier(f"=={pin}").contains(found, prereleases=True)
    }
    command = "pip install " + " ".join(f"{package}=={pin}" for package, pin in unmet.items())
    if "torch" in unmet and installed["torch"] is None:
        raise MissingValueError(
            "The graph needs Torch, which is not installed. Run `pip install 'onnx-assay[torch]'`, "
            f"or `{command}` for exactly what the bundle pins."
        )
    if unmet:
        differences = ", ".join(
            f"{package} {pin} (installed: {installed[package] or 'none'})" for package, pin in unmet.items()
        )
        raise MissingValueError(
            f"The environment {quote(name)} pins {differences}. "
            f"Run `{command}` if you trust those packages, or change the pins."
        )
    try:
        importlib.import_module("torch")
    except (ImportError, OSError, ValueError) as error:
        raise MissingValueError(
            f"Torch does not load: {error}. Run `pip install 'onnx-assay[torch]'` in a fresh environment."
        ) from error
