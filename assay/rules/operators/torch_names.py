"""What can be told about a Torch call without Torch, which a check never imports."""

import re
from typing import Any

_MODULE_CLASS = re.compile(r"torch(\.ao)?\.nn(\.(?!functional\.|init\.|utils\.|attention\.)\w+)*\.[A-Z]\w*")
_TENSOR_CLASSES = ("Parameter", "Buffer", "UninitializedParameter", "UninitializedBuffer")


def is_module_class(name: str) -> bool:
    return _MODULE_CLASS.fullmatch(name) is not None and name.rpartition(".")[2] not in _TENSOR_CLASSES


def may_be_a_class(name: str) -> bool:
    return name.rpartition(".")[2][0].isupper()


def is_private(name: str) -> bool:
    """torch.export writes names such as torch.ops.aten._softmax, and `__getitem__` is no secret."""
    parts = name.split(".")
    return parts[1] != "ops" and any(part.startswith("_") and not part.endswith("__") for part in parts)


def holds_a_dict(value: Any) -> bool:
    return isinstance(value, dict) or (isinstance(value, list | tuple) and any(map(holds_a_dict, value)))
