"""Read the files of one example, as the inputs and the references of a model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import onnx

from assay.errors import InvalidModelError
from assay.formats.fitting import as_declared, require_fit
from assay.formats.onnx_file import OnnxModel
from assay.formats.samples.matching import Matched, Saved, match, port_names, reading
from assay.formats.samples.names import SINGLE_VALUES, is_named_as_weights, suffix_of, words_of
from assay.formats.samples.npz import saved_in_npz
from assay.formats.samples.polygraphy import saved_in_json
from assay.formats.samples.sets import SampleSet
from assay.formats.samples.single_values import saved_in_files
from assay.formats.tensor_files import encode_value
from assay.formats.values import Array, Example, Value
from assay.text import some, suggestion


class Contents(NamedTuple):
    example: Example
    stray: str
    """A sentence about a value that is for no port, if there is one."""


def read_example(model: OnnxModel, samples: SampleSet, *, references: bool = True) -> Example:
    """One example, with no tolerances yet. Without `references`, the files of outputs are passed over."""
    return read_contents(model, samples, references=references).example


def read_contents(model: OnnxModel, samples: SampleSet, *, references: bool = True) -> Contents:
    saved = _saved_in(model, samples)
    stray = next((_about_stray(one, model) for one in saved if not one.label.says_anything), "")
    if stray and references and not samples.is_found:
        raise InvalidModelError(stray)
    extents: dict[str, int] = {}
    inputs = _values(match("input", saved, model), extents)
    for declared in model.required_inputs:
        if declared.name not in inputs and not declared.type.HasField("optional_type"):
            raise InvalidModelError(f"{samples.name} has no value for the input {declared.name!r}. Add one.")
        inputs.setdefault(declared.name, None)
    for declared in model.proto.graph.input:
        if declared.name in inputs:
            require_fit(inputs[declared.name], declared, samples.name)
    matched = match("output", saved, model) if references else []
    outputs = _values(matched, extents)
    for one, declared in matched:
        # numpy computes in float64 unless told otherwise. A message states its type on purpose.
        if suffix_of(one.file) != ".pb" and isinstance(array := outputs[declared.name], np.ndarray):
            outputs[declared.name] = _rounded(array, declared.type)
    # An export can take its weights as inputs, and nobody has asked for this file to be stored.
    private = samples.is_found and any(is_named_as_weights(words_of(name)) for name in inputs)
    return Contents(Example(samples.name, inputs, outputs, private=private), stray)


def _saved_in(model: OnnxModel, samples: SampleSet) -> list[Saved]:
    folder = model.path.parent
    saved = saved_in_files(folder, [one for one in samples.files if suffix_of(one) in SINGLE_VALUES], model)
    if samples.iteration is not None:
        saved = [replace(one, label=replace(one.label, number=None)) for one in saved]
    for path in samples.files:
        if suffix_of(path) == ".npz":
            saved += saved_in_npz(folder, path, model)
        elif suffix_of(path) == ".json":
            saved += saved_in_json(folder, path, samples.iteration or 0, model)
    return saved


def _about_stray(stray: Saved, model: OnnxModel) -> str:
    if stray.key is None:
        return f"{stray.file} matches nothing. Name it input_N or output_N, or for its port, or remove it."
    known = port_names(model)
    advice = suggestion(stray.key, known) or f" The model has {some(map(repr, sorted(known)), 8)}."
    return f"{stray.file} holds {stray.key!r}, which is no input or output.{advice}"


def _values(matched: Matched, extents: dict[str, int]) -> dict[str, Value]:
    """`extents` gains the named dimensions that these values settle."""
    values, sources = dict[str, Value](), dict[str, Saved]()
    for saved, declared in matched:
        with reading(saved.file):
            value = saved.read(declared.type, extents)
        if isinstance(value, np.ndarray):
            value = as_declared(value, declared.type)
            extents |= _extents_of(value, declared.type.tensor_type.shape.dim)
        # A graph may list one output twice. Its references must then agree.
        first = sources.setdefault(declared.name, saved)
        if first is not saved and encode_value(value) != encode_value(values[declared.name]):
            raise InvalidModelError(
                f"{saved} and {first} differ, and are both {declared.name!r}. Remove one."
            )
        values[declared.name] = value
    return values


def _extents_of(array: Array, dims: Sequence[onnx.TensorShapeProto.Dimension]) -> dict[str, int]:
    return {dim.dim_param: extent for dim, extent in zip(dims, array.shape, strict=False) if dim.dim_param}


def _rounded(array: Array, declared: onnx.TypeProto) -> Array:
    """A reference in a wider float, rounded to the output's own type."""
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
