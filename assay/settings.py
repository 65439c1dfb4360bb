"""What a user can set. `docs/reference/settings.md` describes each key."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, get_args

from assay.errors import InvalidModelError, UsageError
from assay.protocol.data_metrics import DATA_METRICS
from assay.protocol.tolerances import METRICS, Limit, parse_tolerance, parts_of

Device = Literal["auto", "cpu", "cuda"]
Optimizer = Literal["off", "basic", "extended", "all"]
Task = Literal["classification", "regression", "tokens", "embedding"]

ONNX_RUNTIME, LATEST = "onnxruntime", "latest"

_EVERY_METRIC = (*METRICS, *DATA_METRICS)


@dataclass(frozen=True)
class InputSettings:
    """How to make up one input."""

    shape: tuple[int, ...] | None = None
    range: tuple[int | float, int | float] | None = None
    """The least and the greatest element. Equal ends give a fixed value."""

    def __post_init__(self) -> None:
        if any(extent < 0 for extent in self.shape or ()):
            raise UsageError("shape cannot hold a negative extent.")
        if self.range and not -math.inf < self.range[0] <= self.range[1] < math.inf:
            raise UsageError("range must be two finite numbers, the lesser first.")


@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    """Settings for the models that one pattern matches. What is None is inherited."""

    timeout: float | None = None
    memory_limit: int | None = None
    rtol: float | None = None
    atol: float | None = None
    baseline: str | None = None
    """A model's id, or a path from this model's folder, such as "{stem}.onnx". Empty for none."""
    fidelity: str | None = None
    """Limits against the baseline, such as "cosine >= 0.99". Empty for none."""
    data: str | None = None
    """A data set, by its path from this model's folder or by its URL. Empty for none, not even beside it."""
    labels: str | None = None
    """The column that has them, if it is not `labels`."""
    task: Task | None = None
    output: str | None = None
    """The one that the task is measured on."""
    metric: str | None = None
    """The user's function in place of a task's metrics, as "package.module:name" or "file.py:name"."""
    lower_is_better: bool | None = None
    """Of that function's score."""
    max_latency: float | None = None
    max_slowdown: float | None = None
    """The ratio to its accepted time from which it has regressed."""
    max_memory_growth: float | None = None
    probes: bool | None = None
    dimensions: Mapping[str, int] = field(default_factory=dict)
    inputs: Mapping[str, InputSettings] = field(default_factory=dict)

    def __post_init__(self) -> None:
        _require_positive(timeout=self.timeout, memory_limit=self.memory_limit, max_latency=self.max_latency)
        _require_readable(self.fidelity, _EVERY_METRIC)
        for name, ratio in {
            "max_slowdown": self.max_slowdown,
            "max_memory_growth": self.max_memory_growth,
        }.items():
            if ratio is not None and not ratio > 1:
                raise UsageError(f"{name} must be a ratio above 1, such as 1.5 for half as much again.")
        if self.task not in (None, *get_args(Task)):
            raise UsageError(f"task must be one of {', '.join(get_args(Task))}, not {self.task!r}.")
        if self.metric:
            place, _, name = self.metric.rpartition(":")
            if not (place and name):
                raise UsageError('metric must name a function, as "package.module:name" or "file.py:name".')
            if place.endswith(".py"):  # Each worker has a folder of its own.
                object.__setattr__(self, "metric", f"{Path(place).absolute()}:{name}")
        for name, number in {"rtol": self.rtol, "atol": self.atol, **self.dimensions}.items():
            if number is not None and not 0 <= number < math.inf:
                raise UsageError(f"{name} must be a finite number, 0 or more.")

    @property
    def stated_closeness(self) -> dict[str, float]:
        return {key: value for key in ("rtol", "atol") if (value := getattr(self, key)) is not None}

    def split_limits(self, has_errors: bool) -> tuple["ModelSettings", tuple[Limit, ...]]:
        """These settings with only the limits on outputs, and the limits on a data set.

        With `has_errors`, a data set has true values for a regression, and `rmse` is against those.
        """
        on_outputs, on_data = list[str](), list[Limit]()
        for part in parts_of(self.fidelity) if self.fidelity else ():
            (limit,) = parse_tolerance(part, _EVERY_METRIC).limits
            if limit.metric in METRICS and not (has_errors and limit.metric in DATA_METRICS):
                on_outputs.append(part)
            else:
                on_data.append(limit)
        return replace(self, fidelity=" and ".join(on_outputs) or None) if on_data else self, tuple(on_data)

    def over(self, below: "ModelSettings") -> "ModelSettings":
        stated = {key.name: value for key in fields(self) if (value := getattr(self, key.name)) is not None}
        stated["dimensions"] = {**below.dimensions, **self.dimensions}
        stated["inputs"] = {**below.inputs, **self.inputs}
        return replace(below, **stated)


@dataclass(frozen=True, kw_only=True)
class TargetSettings:
    """Another way to run the models, which is compared with the CPU."""

    engine: str = ONNX_RUNTIME
    """Or "openvino", or the name of one that a package adds."""
    provider: str = "cpu"
    """cpu, cuda, or the name of one of ONNX Runtime's execution providers."""
    options: Mapping[str, str | bool | int | float] = field(default_factory=dict)
    session_options: Mapping[str, str | bool | int | float] = field(default_factory=dict)
    optimizer: Optimizer = "all"
    python: str | None = None
    """The absolute path of another environment's interpreter, whose ONNX Runtime then runs the models."""
    runtime: str | None = None
    """A release of ONNX Runtime, or "latest". Each worker installs it in an environment of its own."""
    fidelity: str | None = None
    """Limits against the CPU. With none it is judged by the model's noise, and by its own history."""
    models: tuple[str, ...] = ("*",)

    def __post_init__(self) -> None:
        _require_readable(self.fidelity, METRICS)
        if self.optimizer not in get_args(Optimizer):
            raise UsageError(f"optimizer must be off, basic, extended or all, not {self.optimizer!r}.")
        if self.python is not None and not Path(self.python).is_absolute():
            raise UsageError("python must be an absolute path, since each worker has a folder of its own.")
        if self.runtime is not None:
            object.__setattr__(self, "runtime", release_named(self.runtime))
        if self.runtime and self.python:
            raise UsageError("A target has either a runtime or a python.")
        of_runtime = self.provider.lower(), self.optimizer, self.python or self.runtime, self.session_options
        if self.engine != ONNX_RUNTIME and of_runtime != ("cpu", "all", None, {}):
            raise UsageError(
                f"The engine {self.engine} takes only options. The keys provider, session_options, "
                "optimizer, python and runtime are for ONNX Runtime."
            )
        if isinstance(self.models, str):
            raise UsageError("models must be a list of patterns.")

    def takes(self, model: str) -> bool:
        return any(matches(pattern, model) for pattern in self.models)


@dataclass(frozen=True, kw_only=True)
class Settings:
    fleet: str | None = None
    """The name of the fleet whose history judges a night. By default it is found from the source."""
    workers: int | None = None
    """How many models run at once. The default is one a core."""
    scheduler: str | None = None
    """The address of a Dask scheduler to use in place of a local cluster."""
    worker_wait: float = 30.0
    """Seconds to wait while that scheduler has no usable worker."""
    prefect: bool = False
    """Track the run in Prefect even when no API is configured, on its embedded server."""
    device: Device = "auto"
    tf32: bool = False
    """Let CUDA round the factors of float32 products to ten bits."""
    repeatable: bool = True
    """Have CUDA choose its algorithms by rule, and not by timing them."""
    timeout: float = 600.0
    """Seconds that one model may take to load and run all its examples."""
    memory_limit: int | None = None
    """Bytes that one model may use. The default is three quarters of the machine's memory."""
    cache_size: int = 10 * 2**30
    """Bytes of downloads that a worker keeps on disk from one stage to the next."""
    reuse_days: float = 7.0
    """How long a result is reused while nothing that it rests on changes. 0 runs every model every night."""
    probes: bool = True
    """Whether a model also runs on inputs that reach what its examples do not, and is held against itself."""
    publish_weights: bool = False
    publish_samples: bool = True
    allow_stored: bool = True
    """Whether a workload's file may have a `stored` location."""
    allow_urls: bool = True
    """Whether a workload's file may have a `url` location."""
    fetch_urls: bool = False
    """Whether a run downloads the files that have a `url` location."""
    allow_inline_source: bool = False
    """Whether a run executes the Python source that a Torch graph carries."""
    operator_libraries: tuple[str, ...] = ()
    """The absolute paths of libraries of custom operators, which every session loads."""
    webhook: str | None = field(default=None, repr=False)
    """A URL that the nightly tells of new regressions. It is a secret."""
    models: Mapping[str, ModelSettings] = field(default_factory=dict)
    """By a model's id, a folder, or a glob. Where several match, the later one wins."""
    targets: Mapping[str, TargetSettings] = field(default_factory=dict)

    def __post_init__(self) -> None:
        _require_positive(workers=self.workers, timeout=self.timeout, memory_limit=self.memory_limit)
        _require_positive(worker_wait=self.worker_wait)
        if self.device not in ("auto", "cpu", "cuda"):
            raise UsageError(f"device must be auto, cpu or cuda, not {self.device!r}.")
        if self.fleet is not None and not (self.fleet.strip() and self.fleet.isprintable()):
            raise UsageError("A fleet's name must be printable text, and cannot be empty.")
        if not self.reuse_days >= 0:
            raise UsageError("reuse_days must be a number, 0 or more.")
        if not isinstance(self.operator_libraries, tuple | list):
            raise UsageError("operator_libraries must be a list of paths.")
        object.__setattr__(self, "operator_libraries", tuple(map(os.fspath, self.operator_libraries)))
        if not all(Path(path).is_absolute() for path in self.operator_libraries):
            raise UsageError(
                "operator_libraries needs absolute paths, since each worker has a folder of its own."
            )
        if self.cache_size < 0:
            raise UsageError("cache_size cannot be negative.")

    @property
    def publishing(self) -> dict[str, Any]:
        return {"publish_weights": self.publish_weights, "publish_samples": self.publish_samples}

    def has_probes(self, model: str) -> bool:
        own = self.for_model(model).probes
        return self.probes if own is None else own

    def for_model(self, model: str) -> ModelSettings:
        merged = _limited_to(self.timeout, self.memory_limit)
        for pattern, settings in self.models.items():
            if matches(pattern, model):
                merged = settings.over(merged)
        return merged


@lru_cache(maxsize=8, typed=True)
def _limited_to(timeout: float, memory_limit: int | None) -> ModelSettings:
    """Each stage of each model asks for these."""
    return ModelSettings(timeout=timeout, memory_limit=memory_limit)


def matches(pattern: str, model: str) -> bool:
    pattern = pattern.removeprefix("./").rstrip("/")
    if pattern in (model, ".") or model.startswith(f"{pattern}/"):
        return True
    globs = {pattern, pattern.replace("**/", "")}  # That stands for any number of folders, or none.
    return any(fnmatchcase(model, glob) or fnmatchcase(model, f"{glob}/*") for glob in globs)


def release_named(text: str) -> str:
    """A release of ONNX Runtime as an index spells it. People also write it as its tag does, with a v."""
    if (name := text.strip().lower()) == LATEST:
        return name
    from packaging.version import InvalidVersion, Version

    try:
        return str(Version(name))
    except InvalidVersion:
        raise UsageError(
            f'{text!r} is no release of ONNX Runtime. Write one such as "1.23.2", or "latest".'
        ) from None


def _require_readable(limits: str | None, metrics: tuple[str, ...]) -> None:
    try:
        if limits:
            parse_tolerance(limits, metrics)
    except InvalidModelError as error:
        raise UsageError(str(error)) from None


def _require_positive(**numbers: float | None) -> None:
    for name, number in numbers.items():
        if number is not None and not 0 < number < math.inf:
            raise UsageError(f"{name} must be a number above 0, not {number}.")
