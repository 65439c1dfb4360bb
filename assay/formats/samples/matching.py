"""Which port each value of an example is for: by name, or else by number."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import onnx

from assay.errors import InvalidModelError
from assay.formats.onnx_file import OnnxModel
from assay.formats.samples.names import Label, Side
from assay.formats.values import Value
from assay.outside_faults import raise_if_machine_fault
from assay.text import some

Extents = Mapping[str, int]
"""The named dimensions that the example's other values have settled."""


@dataclass(frozen=True, eq=False)
class Saved:
    """One value in a file. Only the type of its port says how to read it."""

    file: str
    key: str | None
    """Its name in a file that holds several."""
    label: Label
    read: Callable[[onnx.TypeProto, Extents], Value]

    def __str__(self) -> str:
        return self.file if self.key is None else f"{self.key!r} in {self.file}"


Matched = list[tuple[Saved, onnx.ValueInfoProto]]


def port_names(model: OnnxModel) -> set[str]:
    return {port.name for port in (*model.proto.graph.input, *model.proto.graph.output)}


def on_side(side: Side, values: Sequence[Saved], model: OnnxModel) -> list[Saved]:
    """A port's name counts for more than a word such as `output` in it."""
    graph = model.proto.graph
    names = {port.name for port in (graph.input if side == "input" else graph.output)}
    return [
        one
        for one in values
        if (one.label.side == side if one.label.port is None else one.label.port in names)
    ]


def match(side: Side, values: Sequence[Saved], model: OnnxModel) -> Matched:
    """By name when all the names fit, and otherwise by number, skipping inputs that have a default."""
    graph, own = model.proto.graph, on_side(side, values, model)
    by_name = {port.name: port for port in (graph.input if side == "input" else graph.output)}
    in_order = model.required_inputs if side == "input" else list(graph.output)
    names = [one.label.port for one in own]
    names_fit = None not in names and len(set(names)) == len(names)
    numbered = [] if names_fit else [one for one in own if one.label.number is not None]
    first, places = _first_number(side, values, model), dict[int, Saved]()
    for one in numbered:
        if (twin := places.setdefault((one.label.number or 0) - first, one)) is not one:
            raise InvalidModelError(f"{one} and {twin} have the same number. Remove one.")
    listed = some(repr(port.name) for port in in_order)
    matched = []
    for place, one in sorted(places.items()):
        if place >= len(in_order):
            has = f"only {listed}" if listed else "none"
            raise InvalidModelError(
                f"{one} matches nothing: on that side the model has {has}. "
                "Renew the samples, or restore what the model lost."
            )
        matched.append((one, in_order[place]))
    for one in (one for one in own if one not in numbered):
        if one.label.port is None and len(in_order) != 1:
            raise InvalidModelError(
                f"{one} does not say which {side} it is: the model has {listed or 'none'}. "
                "Name it for its port."
            )
        matched.append((one, in_order[0] if one.label.port is None else by_name[one.label.port]))
    return matched


def _first_number(side: Side, values: Sequence[Saved], model: OnnxModel) -> int:
    """A lone `output_1` is the second output, unless the inputs too are counted from 1."""
    inputs, outputs = (
        {one.label.number for one in values if one.label.side == name and one.label.number is not None}
        for name in ("input", "output")
    )
    if inputs:
        is_from_one = min(inputs) > 0 and max(inputs) == len(model.required_inputs)
    else:
        is_from_one = max(outputs, default=0) == len(model.proto.graph.output)
    return int(is_from_one and (side == "input" or 0 not in outputs))


@contextmanager
def reading(path: str) -> Iterator[None]:
    try:
        yield
    except InvalidModelError as error:
        raise InvalidModelError(f"{path} is not usable. {error}") from None
    except OSError as error:
        raise_if_machine_fault(error)
        raise InvalidModelError(f"{path} cannot be read: {error.strerror}.") from None
