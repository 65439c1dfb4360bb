"""The origins of the model that this process looked at last. Converting it and running it both ask."""

import os
from contextlib import suppress

from assay.formats.onnx_file import OnnxModel
from assay.formats.origins.models import OnnxOrigins

_last: tuple[object, OnnxOrigins] | None = None


def origins_of_file(model: OnnxModel) -> OnnxOrigins:
    """Only for a model that is as its files have it, since those are what it is known by."""
    global _last
    identity = _identity_of(model)
    if _last is None or _last[0] != identity:
        _last = identity, OnnxOrigins(model)
    return _last[1]


def _identity_of(model: OnnxModel) -> object:
    with suppress(OSError, ValueError):
        files = map(os.stat, (model.path, *(model.path.parent / name for name in model.data_files)))
        return model.path, [(one.st_ino, one.st_size, one.st_mtime_ns, one.st_ctime_ns) for one in files]
    return object()
