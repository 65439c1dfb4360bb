"""numpy arrays as Torch tensors, and back."""

import ml_dtypes
import numpy as np
import torch

from assay.errors import UnsupportedModelError
from assay.formats.values import Array, element_name

# Torch cannot exchange these with numpy, so their bits travel as integers.
_EXTENDED = {
    np.dtype(getattr(ml_dtypes, name)): getattr(torch, name)
    for name in (
        "bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu",
    )
    if hasattr(torch, name)
}  # fmt: skip
_EXTENDED_BACK = {theirs: ours for ours, theirs in _EXTENDED.items()}
_CARRIERS = {1: torch.int8, 2: torch.int16}


def tensor_from(array: Array) -> torch.Tensor:
    """A row-major copy: many operators can write to an argument, and no name or flag tells them all."""
    copy = np.array(array, order="C")
    if copy.dtype in _EXTENDED:
        return torch.from_numpy(copy.view(f"i{copy.itemsize}")).view(_EXTENDED[copy.dtype])
    try:
        return torch.from_numpy(copy)
    except TypeError:
        raise UnsupportedModelError(
            f"Torch has no tensors of {element_name(array.dtype)}. Give the value another type."
        ) from None


def array_from(tensor: torch.Tensor) -> Array:
    try:
        if tensor.dtype in _EXTENDED_BACK:
            bits = tensor.detach().resolve_neg().view(_CARRIERS[tensor.element_size()])
            return np.asarray(bits.numpy(force=True).view(_EXTENDED_BACK[tensor.dtype]))
        return np.asarray(tensor.numpy(force=True))
    except (TypeError, RuntimeError):
        raise UnsupportedModelError(
            f"No graph value can hold this tensor of {tensor.dtype}, {tensor.layout}, on {tensor.device}. "
            "Return a dense tensor of one of the protocol's element types."
        ) from None
