"""The one rule that pairs the inputs and outputs of two models: by name, then by form, then by position."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from assay.formats.values import Example, Outputs, Value, is_float
from assay.runtime.models.base import Model

Fits = Callable[[str, str], bool]
"""Whether a port of ours has the type and the shape of one of theirs."""


def paired_names(ours: Sequence[str], theirs: Sequence[str], fits: Fits) -> dict[str, str]:
    """Their name for each of ours. The others pair only if as many are left, or no name is shared."""
    pairs = {name: name for name in ours if name in theirs}
    left, others = ([name for name in side if name not in pairs] for side in (ours, theirs))
    if len(left) not in (len(others), len(ours)):
        return pairs

    def is_namesake(name: str, other: str) -> bool:
        return fits(name, other) and _has_words(name, other)

    for suits in (is_namesake, fits, lambda *_: True):
        options = {name: [other for other in others if suits(name, other)] for name in left}
        # Those with no choice go first. Among equals, position decides.
        for name in sorted(left, key=lambda name: len(options[name])):
            free = [other for other in options[name] if other in others]
            if free and (suits is not is_namesake or len(free) == 1):
                pairs[name] = free[0]
                left.remove(name)
                others.remove(free[0])
    return {name: pairs[name] for name in ours if name in pairs}


def paired_outputs(
    ours: Outputs, owner: Model | None, theirs: Outputs, other: Model | None, example: Example
) -> dict[str, str]:
    return _paired_ports(
        ours, owner, theirs, other, example, lambda *names: _form(ours[names[0]]) == _form(theirs[names[1]])
    )


def _paired_ports(
    ours: Collection[str],
    owner: Model | None,
    theirs: Collection[str],
    other: Model | None,
    example: Example,
    fits: Fits,
) -> dict[str, str]:
    """A bundle's port also goes by the name that its ONNX graph gives it."""

    def by_graph(names: Collection[str], model: Model | None, known: Collection[str]) -> dict[str, str]:
        return {
            name if name in known or not model else model.graph_name(name, example): name for name in names
        }

    their_ports = by_graph(theirs, other, ours)
    our_ports = by_graph(ours, owner, their_ports)
    pairs = paired_names(list(our_ports), list(their_ports), lambda a, b: fits(our_ports[a], their_ports[b]))
    return {our_ports[key]: their_ports[counterpart] for key, counterpart in pairs.items()}


def example_for(other: Model, example: Example, owner: Model) -> tuple[Example | None, list[str]]:
    """One model's example for the other, with numbers in the other's widths, and the inputs with no pair.

    There is no such example if the other needs one of those.
    """
    types, optional, needed = other.input_types(example), other.optional_inputs, owner.input_types(example)
    inputs = {name: value for name, value in example.inputs.items() if name in optional}
    # Position is that in the graph, whatever order a file of samples has.
    given = [name for name in {**needed, **example.inputs} if name in example.inputs]
    offered = [name for name in given if name in types or (name in needed and name not in inputs)]

    def fits(ours: str, theirs: str) -> bool:
        value = _converted(example.inputs[ours], types[theirs])
        return getattr(value, "dtype", None) == types[theirs] and other.has_shape_for(theirs, value)

    pairs = _paired_ports(offered, owner, types, other, example, fits)
    if lacking := sorted(types.keys() - pairs.values()):
        return None, lacking
    inputs |= {theirs: _converted(example.inputs[ours], types[theirs]) for ours, theirs in pairs.items()}
    return replace(example, inputs=inputs, references={}), [name for name in offered if name not in pairs]


def _converted(value: Value, dtype: np.dtype[Any] | None) -> Value:
    if dtype is None or not isinstance(value, np.ndarray):
        return value
    alike = is_float(value.dtype) and is_float(dtype)
    return value.astype(dtype, copy=False) if alike or value.dtype.kind == dtype.kind == "i" else value


def _form(value: Value) -> object:
    return (is_float(value.dtype), value.shape) if isinstance(value, np.ndarray) else type(value)


def _has_words(name: str, other: str) -> bool:
    """Whether one name only adds to the other, as `serving_default_input_ids:0` does to `input_ids`."""
    shorter, longer = sorted((re.sub(r"[\W_]+", " ", f" {one.lower()} ") for one in (name, other)), key=len)
    return len(shorter) > 4 and shorter in longer
