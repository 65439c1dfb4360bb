"""What a caller gives: models and inputs in memory, and a folder to fill."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from assay.errors import UsageError
from assay.formats.values import Example
from assay.scratch import ScratchFolder
from assay.storage.backends.disk import explained

ModelLike = str | os.PathLike[str] | onnx.ModelProto
Inputs = Mapping[str, Any] | Sequence[Any] | Any
"""Arrays or tensors: by name, in the order of the model's inputs, or the only one."""

GIVEN = "inputs"


def location_of(model: ModelLike, stack: ExitStack) -> str:
    if not isinstance(model, onnx.ModelProto):
        return os.fspath(model)
    if any(one.data_location == onnx.TensorProto.EXTERNAL for one in model.graph.initializer):
        raise UsageError("This ModelProto lacks its external data. Load it whole, or give its path.")
    path = stack.enter_context(ScratchFolder("model")) / "model.onnx"
    with explained("write", path):
        path.write_bytes(model.SerializeToString())
    return str(path)


def example_of(inputs: Inputs) -> Example:
    """Those that have no name get their place for one, until they meet the model."""
    if not isinstance(inputs, Mapping):
        inputs = {
            str(place): one
            for place, one in enumerate(inputs if isinstance(inputs, tuple | list) else [inputs])
        }
    return Example(GIVEN, {name: as_array(one) for name, one in inputs.items()})


def as_array(value: Any) -> np.ndarray[Any, Any]:
    if hasattr(value, "detach"):  # A torch tensor, which may need gradients or lie on a GPU.
        value = value.detach().cpu()
        value = value.float() if str(value.dtype) == "torch.bfloat16" else value
    array = np.asarray(value)
    return array.astype(object) if array.dtype.kind == "U" else array


def unused_folder(place: str | os.PathLike[str]) -> Path:
    """For a command to fill."""
    folder = Path(place).absolute()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"{place} is in use. Name a new or empty folder, or remove that one first.")
    return folder
