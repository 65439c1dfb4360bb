"""Line an output up with its reference, tensor by tensor, or say how their forms differ."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from assay.formats.values import Array, Value, describe_value


class FormMismatchError(Exception):
    """Two values differ in kind, element type, shape, length or keys.

    Its arguments are the place within a sequence or a map, and the two forms. They hold no element.
    """


class ExtentMismatchError(FormMismatchError):
    """They have one type and rank, and differ only in some extent or in their length."""


def pair_tensors(output: Value, reference: Value, place: str = "") -> Iterator[tuple[Array, Array]]:
    if isinstance(output, np.ndarray) and isinstance(reference, np.ndarray):
        if output.shape == reference.shape and output.dtype == reference.dtype:
            yield output, reference
            return
    elif isinstance(output, list) and isinstance(reference, list) and len(output) == len(reference):
        for index, members in enumerate(zip(output, reference, strict=True)):
            yield from pair_tensors(*members, f"{place}[{index}]")
        return
    elif isinstance(output, dict) and isinstance(reference, dict):
        yield from _pair_maps(output, reference, place)
        return
    elif output is None and reference is None:
        return
    kinds = {
        (one.dtype, one.ndim) if isinstance(one, np.ndarray) else type(one) for one in (output, reference)
    }
    error = ExtentMismatchError if len(kinds) == 1 else FormMismatchError
    raise error(place, describe_value(output), describe_value(reference))


def _pair_maps(
    output: dict[Any, Value], reference: dict[Any, Value], place: str
) -> Iterator[tuple[Array, Array]]:
    if output.keys() != reference.keys():
        raise FormMismatchError(place, "a map", "a map with other keys")
    ours, theirs = _scalars(list(output.values())), _scalars([reference[key] for key in output])
    if ours is None or theirs is None:
        for key in output:
            yield from pair_tensors(output[key], reference[key], f"{place}[key]")
    elif ours.dtype.kind == theirs.dtype.kind == "f":
        # A map passes through Python floats on its way to a file, which forgets their width.
        yield ours, theirs
    else:
        yield from pair_tensors(ours, theirs, place)


def _scalars(members: list[Value]) -> Array | None:
    """A map's values as one row, when each is a single element, as a classifier's probabilities are."""
    scalars = [member.reshape(1) for member in members if isinstance(member, np.ndarray) and member.size == 1]
    return np.concatenate(scalars) if scalars and len(scalars) == len(members) else None
