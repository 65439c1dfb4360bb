"""Gather settings from flags, then ASSAY_* variables, then a TOML file."""

import os
import re
import tomllib
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar, get_type_hints

import msgspec

from assay.errors import UsageError
from assay.mistyped_variables import mistyped_variables, variable_of
from assay.settings import InputSettings, ModelSettings, Settings, TargetSettings
from assay.text import decode_text, suggestion

Record = TypeVar("Record", Settings, ModelSettings, InputSettings, TargetSettings)

_SIZE = re.compile(r"\s*(\d+(?:\.\d+)?)\s*(?:([kmgt])(i?)b?|b)?\s*", re.IGNORECASE)
_SIZE_KEYS = ("memory_limit", "cache_size")
_TEXT_KEYS: tuple[str, ...] = (
    "scheduler",
    "baseline",
    "fidelity",
    "provider",
    "optimizer",
    "python",
    "webhook",
    "fleet",
)
_TEXT_KEYS += ("data", "labels", "output", "metric", "engine", "runtime")
_PLACE_KEYS = ("config", "source", "store")
_SMALLEST_MEMORY_LIMIT = 10**6
_SWITCHES = {"yes": True, "on": True, "no": False, "off": False}
_NESTED: dict[tuple[type, str], type] = {
    (Settings, "models"): ModelSettings,
    (Settings, "targets"): TargetSettings,
    (ModelSettings, "inputs"): InputSettings,
}
_EXPECTED = {
    "workers": "a whole number",
    "scheduler": "an address such as tcp://host:8786",
    "webhook": "a URL in quotes",
    "fleet": 'a name, such as "production"',
    "device": "auto, cpu or cuda",
    "timeout": "a number of seconds",
    "worker_wait": "a number of seconds",
    "max_latency": "a number of seconds",
    "max_slowdown": "a ratio, such as 1.5",
    "max_memory_growth": "a ratio, such as 1.5",
    "data": 'a file, such as "test.parquet"',
    "labels": 'a column, such as "label"',
    "output": 'an output, such as "logits"',
    "task": '"classification", "regression", "tokens" or "embedding"',
    "metric": 'a function, such as "scoring.py:word_error_rate"',
    "baseline": 'a model, such as "model.onnx"',
    "fidelity": 'limits, such as "cosine >= 0.99 and max_abs <= 0.1"',
    "reuse_days": "a number of days",
    "provider": 'a name, such as "cuda"',
    "optimizer": '"off", "basic", "extended" or "all"',
    "engine": 'a name, such as "openvino"',
    "runtime": 'a release in quotes, such as "1.23.2" or "latest"',
    "python": 'a path, such as "/opt/ort-1.20/bin/python"',
    "operator_libraries": 'a list of paths, such as ["/opt/lib/libortextensions.so"]',
    "models": 'a list of patterns, such as ["vision/*"]',
    "options": "a table of plain values, such as { use_tf32 = true }",
    "session_options": 'a table with its keys in quotes, such as { "session.disable_prepacking" = 1 }',
    "rtol": "a number",
    "atol": "a number",
    "dimensions": "a table of whole numbers, such as { batch = 2 }",
    "shape": "a list of whole numbers, such as [1, 3, 224, 224]",
    "range": "two numbers, such as [0, 255]",
    **dict.fromkeys(_SIZE_KEYS, 'a size with its unit, such as "8 GB"'),
}


def chosen_file(config: str | os.PathLike[str] | None) -> str | os.PathLike[str] | None:
    """The settings file that is read: the one that is named, or else that of ASSAY_CONFIG."""
    return config or os.environ.get("ASSAY_CONFIG")


def load_settings(config: str | os.PathLike[str] | None = None, **overrides: Any) -> Settings:
    """Settings from `overrides` (None counts as not given), ASSAY_* variables and the file `config`."""
    _refuse_mistyped_variables()
    config = chosen_file(config)
    values = _values(Settings, _read_toml(Path(config)), lambda key: f"{config}: {key}") if config else {}
    variables = {key.name: os.environ.get(variable_of(key.name), "").strip() for key in fields(Settings)}
    values |= _values(Settings, {key: text for key, text in variables.items() if text}, variable_of)
    values |= _values(Settings, {key: value for key, value in overrides.items() if value is not None}, str)
    return Settings(**values)


def _refuse_mistyped_variables() -> None:
    """No message shows a value, which may be a secret."""
    read = [*(key.name for key in fields(Settings) if (Settings, key.name) not in _NESTED), *_PLACE_KEYS]
    for_some_models = [key.name for key in fields(ModelSettings) if key.name not in read]
    faults = [
        f"The variable {name} is not a setting. Did you mean {variable_of(key)}?"
        if key in read
        else f'The variable {name} is not a setting. Set {key} in the settings file, under [models."*"].'
        for name, key in mistyped_variables(list(os.environ), read, for_some_models)
    ]
    if faults:
        raise UsageError(" ".join(faults))


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(decode_text(path.read_bytes()))
    except OSError as error:
        raise UsageError(f"The settings file {path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UsageError(f"The settings file {path} is not UTF-8 text. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"The settings file {path} is not valid TOML: {error}.") from None


def _values(record: type[Record], table: dict[str, Any], label: Callable[[str], str]) -> dict[str, Any]:
    """A table's values with their proper types. `label` says where a key was written."""
    types = get_type_hints(record)
    values: dict[str, Any] = {}
    for key, written in table.items():
        if key not in types:
            raise UsageError(f"{label(key)} is not a setting.{_advice(record, key, written)}")
        if (record, key) in _NESTED:
            values[key] = _tables(_NESTED[record, key], written, label(key))
            continue
        try:
            values[key] = _typed(key, written, types[key])
            record(**{key: values[key]})
        except msgspec.ValidationError:
            expected = _EXPECTED.get(key, "true or false")
            found = "" if key == "webhook" else f", not {written!r}"  # That one is a secret.
            raise UsageError(f"{label(key)} must be {expected}{found}.") from None
        except UsageError as error:
            raise UsageError(f"{label(key)} is not usable: {error}") from None
    return values


def _tables(record: Any, written: Any, label: str) -> dict[str, Any]:
    if not isinstance(written, dict) or not all(isinstance(table, dict) for table in written.values()):
        example = "targets.gpu" if record is TargetSettings else 'models."team/model.onnx"'
        raise UsageError(f"{label} must hold one table for each name, as in [{example}].")
    tables = {}
    for name, table in written.items():
        values = _values(record, table, f'{label}."{name}".'.__add__)
        try:
            tables[name] = record(**values)
        except UsageError as error:
            raise UsageError(f'{label}."{name}" is not usable: {error}') from None
    return tables


def _typed(key: str, written: Any, kind: Any) -> Any:
    if key in _SIZE_KEYS and isinstance(written, str) and (size := _SIZE.fullmatch(written)):
        power = " kmgt".index((size[2] or " ").lower())
        written = int(float(size[1]) * (1024 if size[3] else 1000) ** power)
    if key == "operator_libraries" and isinstance(written, str):
        written = list(filter(None, written.split(os.pathsep)))
    if isinstance(written, str) and key not in _TEXT_KEYS:
        written = _SWITCHES.get(written.strip().lower(), written.strip().lower())
    value = msgspec.convert(written, kind, strict=False)
    if key == "memory_limit" and value < _SMALLEST_MEMORY_LIMIT:
        raise msgspec.ValidationError("The unit was left out.")
    return value


def _advice(record: type[Record], key: str, written: Any) -> str:
    own = [field.name for field in fields(record)]
    if record is not Settings and key in get_type_hints(Settings):
        return " It belongs at the top of the file, before the first table."
    if record is Settings and key in get_type_hints(ModelSettings):
        return ' It belongs in a table such as [models."*"].'
    if close := suggestion(key, own):
        return close
    if record is not Settings and isinstance(written, dict):
        return " Put quotes around a name that has a dot in it."
    return f" The settings here are {', '.join(own)}."
