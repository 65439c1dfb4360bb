"""How to run a model. A target is plain data, so it can travel and be stored."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from assay.settings import ONNX_RUNTIME, Optimizer, Settings, TargetSettings

Hardware = Literal["cpu", "cuda"]

CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
_SUFFIX = "ExecutionProvider"
_ON_NVIDIA = (CUDA, "TensorrtExecutionProvider", "NvTensorRTRTXExecutionProvider")

# These refuse 1 and 0 for true and false. Some other providers, and session entries, take nothing else.
_TAKING_WORDS = ("TensorrtExecutionProvider", "OpenVINOExecutionProvider", "ACLExecutionProvider")


@dataclass(frozen=True)
class Target:
    device: Hardware = "cpu"
    threads: int = 1
    """0 is one a core."""
    optimizer: Optimizer = "all"
    tf32: bool = False
    repeatable: bool = True
    provider: str | None = None
    """In place of the device's own."""
    options: tuple[tuple[str, str], ...] = ()
    session_options: tuple[tuple[str, str], ...] = ()
    python: Path | None = None
    """The interpreter of another environment, whose ONNX Runtime then runs the models."""
    libraries: tuple[str, ...] = ()
    """The paths of libraries of custom operators."""
    engine: str = ONNX_RUNTIME
    disabled_optimizations: tuple[str, ...] = ()
    """By ONNX Runtime's names for its graph transformers and rewrite rules."""

    @classmethod
    def of(cls, settings: Settings, device: Hardware, threads: int = 1, optimizer: Optimizer = "all") -> Self:
        return cls(
            device,
            threads,
            optimizer,
            settings.tf32,
            settings.repeatable,
            libraries=settings.operator_libraries,
        )

    @classmethod
    def named(cls, settings: Settings, stated: TargetSettings, threads: int = 1) -> Self:
        """A stated `runtime` is not in it, since only a worker knows where it has that environment."""
        provider = {"cpu": CPU, "cuda": CUDA}.get(stated.provider.lower(), stated.provider)
        provider = provider.removesuffix(_SUFFIX) + _SUFFIX
        return cls(
            "cuda" if provider in _ON_NVIDIA else "cpu",
            threads,
            stated.optimizer,
            settings.tf32,
            settings.repeatable,
            provider,
            _as_text(stated.options, in_words=provider in _TAKING_WORDS),
            _as_text(stated.session_options),
            Path(stated.python) if stated.python else None,
            settings.operator_libraries,
            stated.engine,
        )

    def has_kernels_of(self, other: "Target") -> bool:
        """Whether one node gives the same bits on both."""
        ours, theirs = ((one.engine, one.provider_name, one.options, one.python) for one in (self, other))
        return ours == theirs

    def draws_like(self, other: "Target") -> bool:
        """Whether one seed gives the same random numbers on both."""
        return (self.engine, self.device) == (other.engine, other.device)

    @property
    def provider_name(self) -> str:
        return self.provider or (CUDA if self.device == "cuda" else CPU)

    @property
    def provider_label(self) -> str:
        """For a message."""
        return self.provider_name.removesuffix(_SUFFIX)

    @property
    def uses_tf32(self) -> bool:
        """On an NVIDIA GPU. CUDA's own option wins over the setting."""
        stated = dict(self.options).get("use_tf32") if self.provider_name == CUDA else None
        return self.tf32 if stated is None else stated.lower() not in ("0", "false")


def _as_text(
    options: Mapping[str, str | int | float], *, in_words: bool = False
) -> tuple[tuple[str, str], ...]:
    return tuple(
        (key, str(int(one) if isinstance(one, bool) and not in_words else one))
        for key, one in sorted(options.items())
    )
