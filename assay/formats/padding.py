"""The positions that an example's own mask or lengths hide. They are no part of a model's answer."""

from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

Value = TypeVar("Value")


class Padding(Struct, frozen=True, kw_only=True):
    """It is stored with an example, and holds none of its values."""

    input: str
    shown: int | None
    """The mask's value at a real position. None if the input holds each row's length."""
    extent: int
    """The positions of a row."""
    current: int
    """How many of the last of those the call computes. A decoder's cache holds the others."""
    is_fixed: bool = False
    """The model takes no other extent, so nothing tells it from as many features or classes."""
    other_axes: dict[str, tuple[int, ...]] = {}
    """By output, the axes that the model declares to be something else, whatever their extent."""

    def hidden(self, inputs: Mapping[str, Any]) -> NDArray[np.bool_]:
        """By row and position. Under a mask of queries by keys, it is a key that no query sees."""
        value: NDArray[Any] = inputs[self.input]
        if self.shown is None:
            return np.asarray(np.arange(self.extent) >= value.reshape(-1, 1))
        return np.asarray((value != self.shown).reshape(len(value), -1, self.extent).all(axis=1))

    def axes_of(self, output: str, shape: tuple[int, ...], rows: int) -> tuple[int, list[int]]:
        """The axis of an output's rows, and those of its positions. A recurrent model puts time first."""
        if rows not in shape[:3]:
            return 0, []
        row_axis, extents = shape.index(rows), (self.extent, self.current)
        others = (row_axis, *self.other_axes.get(output, ()))
        axes = [axis for axis, extent in enumerate(shape) if extent in extents and axis not in others]
        return row_axis, [axis for axis in axes if axis < len(shape) - 1][:1] if self.is_fixed else axes

    def without_hidden_rows(self, inputs: Mapping[str, Any], value: NDArray[Any]) -> NDArray[Any]:
        """A value without the hidden positions along its first axis of positions, unless that is its last."""
        if self.input not in inputs:
            return value
        hidden = self.hidden(inputs)
        row_axis, axes = self.axes_of("", value.shape, len(hidden))
        if not axes or axes[0] == value.ndim - 1:
            return value
        return np.moveaxis(value, (row_axis, axes[0]), (0, 1))[~hidden[:, -value.shape[axes[0]] :]]

    def visible(self, inputs: Mapping[str, Any], output: str, value: Value, fill: float = 0) -> Value:
        """An output without its hidden positions.

        Along the first axis of positions they are cut out. Along another, and always along the last axis,
        whose rows must keep their length, they become `fill`.
        """
        if not isinstance(value, np.ndarray) or value.dtype.kind == "O" or self.input not in inputs:
            return value
        hidden = self.hidden(inputs)
        row_axis, axes = self.axes_of(output, value.shape, len(hidden))
        shown: Any = value.copy() if axes else value
        for axis in reversed(axes):
            by_position = np.moveaxis(shown, (row_axis, axis), (0, 1))
            is_hidden = hidden[:, -value.shape[axis] :]
            if axis == axes[0] and axis < value.ndim - 1:
                shown = by_position[~is_hidden]
            else:
                by_position[is_hidden] = fill if value.dtype.kind == "f" else 0
        result: Value = shown
        return result
