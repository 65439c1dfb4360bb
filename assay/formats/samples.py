"""Match the sample files beside a model to its inputs and outputs."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from assay.errors import InvalidModelError
from assay.formats import impostors
from assay.formats.fitting import as_declared, require_fit
from assay.formats.onnx_file import MAX_FILE_BYTES, OnnxModel
from assay.formats.tensor_files import read_npz
from assay.formats.tensor_protos import parse_value, stated_name
from assay.formats.values import Array, Example, Value
from assay.outside_faults import raise_if_machine_fault
from assay.text import decode_text, some, storable, suggestion

TOLERANCE_FILE = "data.json"

_DATA_SET = re.compile(r"test_data_set[^/]*", re.IGNORECASE)
_NPZ = re.compile(r"samples[^/]*\.npz", re.IGNORECASE)
_NUMBERED = re.compile(r"(input|output)_([0-9]+)", re.IGNORECASE)


@dataclass(frozen=True)
class SampleSet:
    """The files of one example, by their paths from the model's folder."""

    name: str
    files: tuple[str, ...]


def is_sample_npz(name: str) -> bool:
    return _NPZ.fullmatch(name) is not None


def is_data_set_file(folder: str, name: str) -> bool:
    """Misnamed tensor files count too, so that they are reported and not passed over."""
    return _DATA_SET.fullmatch(folder) is not None and name.lower().endswith((".pb", ".npy", ".npz"))


def sample_sets(paths: Iterable[str]) -> tuple[SampleSet, ...]:
    grouped: dict[str, list[str]] = {}
    for path in sorted(paths, key=_in_number_order):
        grouped.setdefault(path.partition("/")[0], []).append(path)
    return tuple(SampleSet(storable(name), tuple(files)) for name, files in grouped.items())


def read_example(model: OnnxModel, samples: SampleSet, *, references: bool = True) -> Example:
    """One example, with no tolerances yet. Without `references`, the files of outputs are passed over."""
    read = _read_npz if is_sample_npz(samples.name) else _read_data_set
    inputs, outputs = read(model, samples, references)
    for declared in model.required_inputs:
        if declared.name not in inputs and not declared.type.HasField("optional_type"):
            raise InvalidModelError(f"{samples.name} has no value for the input {declared.name!r}. Add one.")
        inputs.setdefault(declared.name, None)
    for declared in model.proto.graph.input:
        if declared.name in inputs:
            require_fit(inputs[declared.name], declared, samples.name)
    return Example(samples.name, inputs, outputs)


def read_tolerances(path: Path) -> dict[str, float]:
    """Whichever of `rtol` and `atol` a zoo `data.json` states."""
    with _reading(path.name):
        try:
            stated = json.loads(decode_text(path.read_bytes()), object_pairs_hook=_without_repeats)
        except (ValueError, RecursionError) as error:
            raise InvalidModelError(f"It is not JSON: {error}.") from None
        if not isinstance(stated, dict):
            raise InvalidModelError('It must be an object such as {"rtol": 0.001, "atol": 1e-5}.')
        for key in stated.keys() - {"rtol", "atol"}:
            if "tol" in key.lower():
                raise InvalidModelError(f"It has the key {key!r}. Name the tolerances rtol and atol.")
        numbers = {key: stated[key] for key in ("rtol", "atol") if stated.get(key) is not None}
        for key, number in numbers.items():
            if type(number) not in (int, float) or not 0 <= number < 1e300:
                raise InvalidModelError(f"Its {key} must be a finite number, 0 or more, not {number!r}.")
    return {key: float(number) for key, number in numbers.items()}


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    if len(table := dict(pairs)) < len(pairs):
        raise ValueError("a key appears twice")
    return table


_Values = dict[str, Value]


def _read_data_set(model: OnnxModel, samples: SampleSet, references: bool) -> tuple[_Values, _Values]:
    numbered: dict[str, dict[int, str]] = {"input": {}, "output": {}}
    for path in samples.files:
        found = _NUMBERED.fullmatch(Path(path).stem) if path.lower().endswith(".pb") else None
        if found is None:
            raise InvalidModelError(
                f"{path} matches nothing. Name it input_N.pb or output_N.pb, or remove it."
            )
        if (twin := numbered[found[1].lower()].setdefault(int(found[2]), path)) != path:
            raise InvalidModelError(f"{path} and {twin} have the same number. Remove one.")
    graph, folder = model.proto.graph, model.path.parent
    inputs = _read_side(folder, numbered["input"], graph.input, model.required_inputs)
    outputs = _read_side(folder, numbered["output"], graph.output, graph.output) if references else {}
    return inputs, outputs


def _read_side(
    folder: Path,
    paths: Mapping[int, str],
    nameable: Sequence[onnx.ValueInfoProto],
    numbered: Sequence[onnx.ValueInfoProto],
) -> _Values:
    contents = {number: _read_message(folder, path) for number, path in paths.items()}
    names = {number: stated_name(data) for number, data in contents.items()}
    by_name = {declared.name: declared for declared in nameable}
    names_fit = len(set(names.values()) & by_name.keys()) == len(names)
    values: _Values = {}
    for number, path in paths.items():
        if not names_fit and number >= len(numbered):
            listed = some(repr(one.name) for one in numbered)
            has = f"only {listed}" if listed else "none"
            raise InvalidModelError(
                f"{path} matches nothing: on that side the model has {has}. "
                "Renew the samples, or restore what the model lost."
            )
        declared = by_name[names[number]] if names_fit else numbered[number]
        if declared.name in values:  # A graph may list one output twice; its references must then agree.
            first = next(other for other in paths if numbered[other].name == declared.name)
            if contents[first] != contents[number]:
                raise InvalidModelError(f"{path} and {paths[first]} differ, and are both {declared.name!r}.")
        with _reading(path):
            values[declared.name] = parse_value(contents[number], declared.type)[1]
    return values


def _read_message(folder: Path, path: str) -> bytes:
    with _reading(path):
        file = folder / path
        if file.stat().st_size > MAX_FILE_BYTES:
            raise InvalidModelError("It is over protobuf's limit of 2 GiB. Use a samples.npz file.")
        impostors.refuse_placeholder(file, "It")
        return file.read_bytes()


def _read_npz(model: OnnxModel, samples: SampleSet, references: bool) -> tuple[_Values, _Values]:
    with _reading(samples.name):
        arrays = read_npz(model.path.parent / samples.files[0])
    graph = model.proto.graph
    input_types = {declared.name: declared.type for declared in graph.input}
    output_types = {declared.name: declared.type for declared in graph.output}
    known = input_types.keys() | output_types.keys()
    if not arrays.keys() <= known:
        arrays = _by_number(arrays, model) or arrays
    strays = [key for key in arrays if key not in known]
    if strays and references:
        advice = suggestion(strays[0], known) or f" The model has {some(map(repr, sorted(known)), 8)}."
        raise InvalidModelError(f"{samples.name} holds {strays[0]!r}, which is no input or output.{advice}")
    inputs: _Values = {
        name: as_declared(array, input_types[name]) for name, array in arrays.items() if name in input_types
    }
    outputs: _Values = {
        name: _as_reference(array, output_types[name])
        for name, array in arrays.items()
        if references and name in output_types
    }
    return inputs, outputs


def _by_number(arrays: Mapping[str, Array], model: OnnxModel) -> dict[str, Array] | None:
    """Keys such as `input_0`, or numpy's own `arr_0` counted through the inputs and then the outputs."""
    inputs = [declared.name for declared in model.required_inputs]
    outputs = [declared.name for declared in model.proto.graph.output]
    sides = {"input": inputs, "output": outputs, "arr": inputs + outputs}
    names = {f"{side}_{number}": name for side, listed in sides.items() for number, name in enumerate(listed)}
    renamed = {names[key]: array for key, array in arrays.items() if key in names}
    return renamed if len(renamed) == len(arrays) else None


def _as_reference(array: Array, declared: onnx.TypeProto) -> Array:
    """A reference that numpy computed in a wider float, rounded to the output's own type."""
    array = as_declared(array, declared)
    element = declared.tensor_type.elem_type
    if array.dtype.kind != "f" or element not in onnx.helper.get_all_tensor_dtypes():
        return array
    dtype = onnx.helper.tensor_dtype_to_np_dtype(element)
    if "float" not in dtype.name or dtype.itemsize >= array.dtype.itemsize:
        return array
    with np.errstate(all="ignore"):
        rounded = array.astype(dtype)
        overflows = (np.isfinite(rounded) != np.isfinite(array)).any()
    return array if overflows else rounded


@contextmanager
def _reading(path: str) -> Iterator[None]:
    try:
        yield
    except InvalidModelError as error:
        raise InvalidModelError(f"{path} is not usable. {error}") from None
    except OSError as error:
        raise_if_machine_fault(error)
        raise InvalidModelError(f"{path} cannot be read: {error.strerror}.") from None


def _in_number_order(path: str) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"([0-9]+)", path)]
