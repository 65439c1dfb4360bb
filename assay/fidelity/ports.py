"""The one rule that pairs the inputs and outputs of two models: by name, and the rest by position."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from assay.formats.values import Example, Value, is_float
from assay.runtime.models.base import Model


def paired_names(ours: Sequence[str], theirs: Sequence[str]) -> dict[str, str]:
    """Their name for each of ours. Position counts if as many are left, or no name is shared."""
    left = [name for name in ours if name not in theirs]
    others = [name for name in theirs if name not in ours]
    by_position = dict(zip(left, others, strict=False)) if len(left) in (len(others), len(ours)) else {}
    return {name: by_position.get(name, name) for name in ours if name in theirs or name in by_position}


def paired_ports(
    ours: Collection[str], owner: Model | None, theirs: Collection[str], other: Model | None, example: Example
) -> dict[str, str]:
    """The same for two models. A bundle's port also goes by the name that its ONNX graph gives it."""

    def by_graph(names: Collection[str], model: Model | None, known: Collection[str]) -> dict[str, str]:
        return {
            name if name in known or not model else model.graph_name(name, example): name for name in names
        }

    their_ports = by_graph(theirs, other, ours)
    our_ports = by_graph(ours, owner, their_ports)
    pairs = paired_names(list(our_ports), list(their_ports))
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
    pairs = paired_ports(offered, owner, types, other, example)
    if lacking := sorted(types.keys() - pairs.values()):
        return None, lacking
    inputs |= {theirs: _converted(example.inputs[ours], types[theirs]) for ours, theirs in pairs.items()}
    return replace(example, inputs=inputs, references={}), [name for name in offered if name not in pairs]


def _converted(value: Value, dtype: np.dtype[Any] | None) -> Value:
    if dtype is None or not isinstance(value, np.ndarray):
        return value
    alike = is_float(value.dtype) and is_float(dtype)
    return value.astype(dtype, copy=False) if alike or value.dtype.kind == dtype.kind == "i" else value
