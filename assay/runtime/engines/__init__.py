"""What executes a graph. An engine is imported at its first use, since that takes long."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from assay.runtime.target import Target

if TYPE_CHECKING:
    import onnx

    from assay.formats.onnx_file import OnnxModel
    from assay.formats.values import Value


class Session(Protocol):
    """One loaded model. Its random operators carry on from run to run."""

    def run(self, inputs: Mapping[str, "Value"], *, private: bool = False) -> dict[str, "Value"]:
        """Every output. With `private`, an error leaves out whatever could quote an input."""


def load(
    model: Path | bytes, target: Target, *, arena: bool = True, optimized_copy: Path | None = None
) -> Session:
    """A session of an ONNX file, or of its bytes.

    With no `arena`, memory goes back as tensors are freed. `optimized_copy` gets the graph that really runs.
    """
    from assay.runtime.engines.ort.session import OrtSession

    return OrtSession(model, target, arena=arena, optimized_copy=optimized_copy)


def load_edited(
    model: "OnnxModel", proto: "onnx.ModelProto", target: Target, *, arena: bool = True
) -> Session:
    """A session of `proto`, which is consumed, and whose external data is that of `model`."""
    from assay.runtime.engines.ort.external_weights import external_weights
    from assay.runtime.engines.ort.session import OrtSession

    weights = external_weights(model, proto)
    return OrtSession(proto.SerializeToString(), target, arena=arena, weights=weights)


def try_libraries(target: Target) -> None:
    """Raises `OutsideFaultError` if one of the target's libraries of custom operators cannot be loaded."""
    from assay.runtime.engines.ort.environment import runtime_with_libraries

    runtime_with_libraries(target)


def runtime_version(target: Target) -> str:
    """The version of ONNX Runtime that runs the target's models."""
    from assay.runtime.engines.ort.environment import runtime_of

    return runtime_of(target).version()
