"""What a user can set. `make reference` writes `docs/reference/settings.md` from these docstrings."""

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
    """How to make up one input: `inputs.NAME` in a table for some models."""

    shape: tuple[int, ...] | None = None
    """Its extents, such as `[1, 3, 640, 640]`."""
    range: tuple[int | float, int | float] | None = None
    """Its least and its greatest element, such as `[0, 255]`. Equal ends give a fixed value."""

    def __post_init__(self) -> None:
        if any(extent < 0 for extent in self.shape or ()):
            raise UsageError("shape cannot hold a negative extent.")
        if self.range and not -math.inf < self.range[0] <= self.range[1] < math.inf:
            raise UsageError("range must be two finite numbers, the lesser first.")


@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    """A `[models."PATTERN"]` table. A key that it leaves out, or that is None in Python, is inherited.

    A table for many models offers its `inputs` and `dimensions` to those that have them. In a table for one
    model, a name or a shape that does not fit makes that model an `error`.
    """

    timeout: float | None = None
    """Seconds, in place of the run's `timeout`."""
    memory_limit: int | None = None
    """A size, in place of the run's `memory_limit`."""
    rtol: float | None = None
    """The relative tolerance against references and for drift, over `data.json` and the defaults. See
    docs/reference/verdicts.md#tolerances.
    """
    atol: float | None = None
    """The absolute tolerance, likewise."""
    baseline: str | None = None
    """The model that this one is a variant of: an id, or a path from this model's folder, such as
    `"../fp32/{name}"` or `"{stem}.onnx"`. `{name}` is this file's name, and `{stem}` is that without the
    extension and the words of a variant. `""` for none. See docs/reference/variants.md#finding-the-baseline.
    """
    fidelity: str | None = None
    """Limits against the baseline or on a data set: `METRIC <= X` or `METRIC >= X`, joined by `and`. `""` for
    none. See docs/reference/variants.md#your-own-limits and docs/reference/data.md#limits.
    """
    data: str | None = None
    """Its data set, in place of the files beside it: a path from the model's folder, an absolute path or an
    `s3://` URL. `""` for none. See docs/reference/data.md.
    """
    labels: str | None = None
    """The data set's column of true answers, if it is not `labels` or `label`."""
    task: Task | None = None
    """`"classification"`, `"regression"`, `"tokens"` or `"embedding"`, where it cannot be inferred."""
    output: str | None = None
    """The output that the task is measured on, where it cannot be inferred."""
    metric: str | None = None
    """Your own function in place of a task's metrics, as `"package.module:name"` or `"file.py:name"`. See
    docs/reference/data.md#your-own-metric.
    """
    lower_is_better: bool | None = None
    """Whether that function's score is an error, such as a word error rate."""
    max_latency: float | None = None
    """Seconds for one call, above which the model fails."""
    max_slowdown: float | None = None
    """The ratio to its accepted time from which it has regressed. See docs/reference/cost.md#regressions."""
    max_memory_growth: float | None = None
    """The same for its memory."""
    probes: bool | None = None
    """Whether these models get probes, whatever the run's setting is."""
    dimensions: Mapping[str, int] = field(default_factory=dict)
    """The extents of named dimensions in made-up inputs, such as `{ batch = 2 }`. See
    docs/reference/made-up-inputs.md.
    """
    inputs: Mapping[str, InputSettings] = field(default_factory=dict)
    """How to make up each input, by its name."""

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
    """A `[targets.NAME]` table: another way to run the models, which is compared with the CPU. See
    docs/reference/engines.md.
    """

    engine: str = ONNX_RUNTIME
    """Or `"openvino"`, or an engine that a package adds. Those take only `options`, `fidelity` and `models`.
    """
    provider: str = "cpu"
    """Or `"cuda"`, or the name of another of ONNX Runtime's execution providers, such as `"Tensorrt"`."""
    options: Mapping[str, str | bool | int | float] = field(default_factory=dict)
    """The provider's or the engine's options. They win over `tf32` and `repeatable`."""
    session_options: Mapping[str, str | bool | int | float] = field(default_factory=dict)
    """ONNX Runtime's session entries, with their keys in quotes. It ignores a key that it does not know."""
    optimizer: Optimizer = "all"
    """Or `"off"`, `"basic"` or `"extended"`: the level of ONNX Runtime's graph optimizations."""
    python: str | None = None
    """In place of `runtime`, the absolute path of an interpreter whose ONNX Runtime then runs the models."""
    runtime: str | None = None
    """Another release of ONNX Runtime, such as `"1.23.2"` or `"latest"`. Each worker installs it in an
    environment of its own.
    """
    fidelity: str | None = None
    """Limits against the CPU, written like those against a baseline. With none, the target is judged by the
    model's noise and by its own history.
    """
    models: tuple[str, ...] = ("*",)
    """The ids, folders or globs of the models that run on it."""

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
    """The keys at the top of the file.

    Each but the tables has a variable, which is its name in capitals: `ASSAY_MEMORY_LIMIT=8GB`, or
    `ASSAY_PROBES=false`.
    """

    fleet: str | None = None
    """The name of the fleet whose history judges a night. By default it is found from the source. See
    docs/reference/history.md#fleets.
    """
    workers: int | None = None
    """How many models run at once on the local cluster. The default is one a core."""
    scheduler: str | None = None
    """A Dask scheduler to use in place of a local cluster, such as `"tcp://127.0.0.1:8786"`. See
    docs/reference/cluster.md.
    """
    worker_wait: float = 30.0
    """Seconds to wait while that scheduler has no usable worker."""
    prefect: bool = False
    """Track the run in Prefect even when no API is configured, on its embedded server."""
    device: Device = "auto"
    """`"cpu"`, `"cuda"`, or `"auto"` for CUDA where it works. See docs/reference/gpu.md#the-device."""
    tf32: bool = False
    """Let CUDA round the factors of float32 products to ten bits."""
    repeatable: bool = True
    """On CUDA, cuDNN picks algorithms by rule and not by timing, and ONNX Runtime prefers deterministic
    kernels. It does not promise equal bits.
    """
    timeout: float = 600.0
    """Seconds that one model may take to load and run all its examples."""
    memory_limit: int | None = None
    """The size that one model may use. The default is three quarters of the machine's or the container's
    memory.
    """
    cache_size: int = 10 * 2**30
    """The size of the downloads and unpacked archives that a worker keeps in `TMPDIR` for its next models,
    such as a baseline for its variants. The files of the models in progress come on top.
    """
    reuse_days: float = 7.0
    """How long an unchanged model's result is reused. 0 runs every model every night. See
    docs/reference/performance.md#unchanged-models.
    """
    probes: bool = True
    """Also run each model on inputs that reach what its examples do not, and hold it against itself. The flag
    is `--no-probes`. See docs/reference/probes.md.
    """
    publish_weights: bool = False
    """Store trained weights. See docs/reference/privacy.md."""
    publish_samples: bool = True
    """Store samples and outputs. Otherwise the store gets only their digests, metrics and sketches."""
    allow_stored: bool = True
    """Let a workload's files have a `stored` location."""
    allow_urls: bool = True
    """Let a workload's files have a `url` location."""
    fetch_urls: bool = False
    """Download the files that have a `url` location, to run a bundle."""
    allow_inline_source: bool = False
    """Run the Python source that a Torch graph carries, with your permissions. See
    docs/reference/torch.md#source.
    """
    operator_libraries: tuple[str, ...] = ()
    """The absolute paths of libraries of custom operators, which every session loads. In the variable, colons
    separate them. See docs/reference/fleets.md#custom-operators.
    """
    webhook: str | None = field(default=None, repr=False)
    """A URL that the nightly tells of new regressions. It is a secret, so prefer `ASSAY_WEBHOOK`. See
    docs/reference/reports.md#webhook.
    """
    models: Mapping[str, ModelSettings] = field(default_factory=dict)
    """Tables of settings for some models, each under an id, a folder or a glob. Where several match, the
    later one wins. A pattern that matches no model is a warning.
    """
    targets: Mapping[str, TargetSettings] = field(default_factory=dict)
    """Tables of other ways to run the models, each under its name."""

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
