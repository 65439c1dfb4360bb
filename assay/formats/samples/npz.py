"""The arrays of an npz file: named for ports, numbered, or stacked as the old model zoo has them."""

import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import onnx

from assay.errors import InvalidModelError
from assay.formats.onnx_file import OnnxModel
from assay.formats.samples import names
from assay.formats.samples.matching import Saved, port_names, reading
from assay.formats.samples.names import Label, Side
from assay.formats.tensor_files import npz_sizes, read_npz
from assay.formats.values import Array, describe_value

_STACKS: dict[str, Side] = {"inputs": "input", "outputs": "output"}
_POSITION = re.compile(r"arr_([0-9]{1,9})")


def is_position(key: str) -> bool:
    """Whether numpy named the array, since its author did not."""
    return _POSITION.fullmatch(key) is not None


def labels_in(path: str, keys: Collection[str], model: OnnxModel) -> dict[str, Label]:
    words, ports = names.words_of(names.stem_of(path)), port_names(model)
    side, inputs = names.side_in(words), len(model.required_inputs)
    labels = {}
    for key in keys:
        label = names.label_of(names.words_of(key), {})
        if key in ports:
            label = Label(key, label.side, label.number)
        elif position := _POSITION.fullmatch(key):
            number = int(position[1])
            if side and len(keys) <= len(_ports_on(side, model)):
                label = Label(None, side, number)
            else:
                label = (
                    Label(None, "input", number)
                    if number < inputs
                    else Label(None, "output", number - inputs)
                )
        elif len(keys) == 1 and names.is_named_as_sample(words) and not label.side:
            label = Label(None, side)
        elif label.example:
            label = Label()
        labels[key] = label
    return labels


def saved_in_npz(folder: Path, path: str, model: OnnxModel) -> Iterator[Saved]:
    """An array that is for no port is not even read: it may be a weight."""
    with reading(path), (folder / path).open("rb") as file:
        labels = labels_in(path, npz_sizes(file), model)
        arrays = read_npz(file, [key for key, label in labels.items() if label.says_anything])
    stacks = _stacks(path, arrays, model)
    for key, label in labels.items():
        if key in stacks:
            for number in range(len(arrays[key])):
                yield _saved(path, key, Label(None, _STACKS[key], number), arrays[key][number, ...])
        else:
            yield _saved(path, key, label, arrays.get(key))


def _saved(path: str, key: str, label: Label, array: Array | None) -> Saved:
    return Saved(path, key, label, lambda *_: array)


def _ports_on(side: Side, model: OnnxModel) -> list[onnx.ValueInfoProto]:
    return model.required_inputs if side == "input" else list(model.proto.graph.output)


def _stacks(path: str, arrays: Mapping[str, Array], model: OnnxModel) -> set[str]:
    """Those of `inputs` and `outputs` whose first axis counts the ports."""
    told: dict[str, bool] = {}
    for key in _STACKS.keys() & arrays.keys():
        array, ports = arrays[key], _ports_on(_STACKS[key], model)
        ranks = [
            len(port.type.tensor_type.shape.dim) for port in ports if key == port.name or len(ports) == 1
        ]
        if not array.ndim or len(array) > len(ports):
            told[key] = False
        elif any(ranks):
            told[key] = array.ndim == ranks[0] + 1
        elif len(ports) > 1:
            told[key] = not ranks
    in_doubt = (_STACKS.keys() & arrays.keys()) - told.keys()
    is_zoo = any(told.values()) if told else names.stem_of(path).lower().startswith("test_data")
    if in_doubt and not (told or is_zoo) and (key := min(in_doubt)) not in port_names(model):
        raise InvalidModelError(
            f"{key!r} in {path} is {describe_value(arrays[key])}, and the model declares no shape that says "
            "whether the first axis is the value's own. Name the arrays for their ports."
        )
    return {key for key, is_stack in told.items() if is_stack} | (in_doubt if is_zoo else set())
