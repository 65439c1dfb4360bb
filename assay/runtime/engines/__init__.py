"""What executes a graph. An engine is imported at its first use, since that takes long."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from assay.runtime.target import Target
from assay.settings import ONNX_RUNTIME

if TYPE_CHECKING:
    import onnx

    from assay.formats.onnx_file import OnnxModel
    from assay.formats.values import Value
    from assay.runtime.engines.gauge import Gauge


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
    if target.engine != ONNX_RUNTIME:
        from assay.runtime.engines.others import OtherSession

        return OtherSession(model, target)
    from assay.runtime.engines.ort.session import OrtSession

    return OrtSession(model, target, arena=arena, optimized_copy=optimized_copy)


def load_edited(
    model: "OnnxModel", proto: "onnx.ModelProto", target: Target, *, arena: bool = True
) -> Session:
    """A session of `proto`, which is consumed, and whose external data is that of `model`."""
    if target.engine != ONNX_RUNTIME:
        from assay.runtime.engines.others import session_of_edited

        return session_of_edited(model, proto, target)
    from assay.runtime.engines.ort.external_weights import external_weights
    from assay.runtime.engines.ort.session import OrtSession

    weights = external_weights(model, proto)
    return OrtSession(proto.SerializeToString(), target, arena=arena, weights=weights)


def try_libraries(target: Target) -> None:
    """Raises `OutsideFaultError` if one of the target's libraries of custom operators cannot be loaded."""
    from assay.runtime.engines.ort.environment import runtime_with_libraries

    runtime_with_libraries(target)


def runtime_name(target: Target) -> str:
    """What runs the target's models, with its version."""
    if target.engine == ONNX_RUNTIME:
        return f"ONNX Runtime {runtime_version(target)}"
    from assay.runtime.engines.others import engine_named

    return f"{target.engine} {engine_named(target.engine).version}"


def runtime_version(target: Target) -> str:
    """The version of ONNX Runtime that the target has."""
    from assay.runtime.engines.ort.environment import runtime_of

    return runtime_of(target).version()


def narrow_precision(target: Target) -> str:
    """The floats of fewer than 32 bits in which the target computes a float32 graph, if it does."""
    if target.engine == ONNX_RUNTIME:
        return ""
    from assay.runtime.engines.others import trial_precision

    return "" if (precision := trial_precision(target)) in ("float32", "float64") else precision


def gauge_of(target: Target) -> "Gauge":
    """For the process in which the target's models run."""
    from assay.runtime.engines.gauge import Gauge
    from assay.runtime.engines.ort.environment import ChildGauge

    return ChildGauge(target.python) if target.python else Gauge()
