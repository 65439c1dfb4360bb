"""Valid, sensitive inputs for a model that has no samples, the same on every run."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from assay.runtime.made_up.inputs import MadeUpInputs, make_up, make_up_inputs

__all__ = ["MadeUpInputs", "make_up", "make_up_inputs"]


def __getattr__(name: str) -> Any:
    # onnx-ir is slow to import, and models with samples never need it.
    if name in __all__:
        return getattr(import_module(f"{__name__}.inputs"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
