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
    """The model takes no other extent, so that another axis is the likelier to have it too."""
    other_axes: dict[str, tuple[int, ...]] = {}
    """By output, the axes that the model declares to be something else, whatever their extent."""

    def hidden(self, inputs: Mapping[str, Any]) -> NDArray[np.bool_]:
        """By row and position."""
        value: NDArray[Any] = inputs[self.input]
        hidden: NDArray[np.bool_] = (
            np.arange(self.extent) >= value.reshape(-1, 1) if self.shown is None else value != self.shown
        )
        return hidden

    def axes_of(self, output: str, shape: tuple[int, ...], rows: int) -> tuple[int, list[int]]:
        """The axis of an output's rows, and those of its positions."""
        row_axis = int(shape[:1] != (rows,))
        if shape[row_axis : row_axis + 1] != (rows,):
            return 0, []
        others = (row_axis, *self.other_axes.get(output, ()))
        extents = (self.extent, self.current)
        axes = [axis for axis, extent in enumerate(shape) if extent in extents and axis not in others]
        if self.is_fixed:  # Features come last.
            axes = [axis for axis in axes if axis < max(2, len(shape) - 1)][:1]
        return row_axis, axes

    def visible(self, inputs: Mapping[str, Any], output: str, value: Value, fill: float = 0) -> Value:
        """The real positions alone. Along the last axis, the hidden ones stay, with the value `fill`."""
        if not isinstance(value, np.ndarray) or value.dtype.kind == "O" or self.input not in inputs:
            return value
        hidden = self.hidden(inputs)
        row_axis, axes = self.axes_of(output, value.shape, len(hidden))
        shown: Any = value.copy() if axes else value
        for axis in reversed(axes):
            view, places = np.moveaxis(shown, (row_axis, axis), (0, 1)), hidden[:, -value.shape[axis] :]
            if axis == axes[0] and axis < value.ndim - 1:
                shown = view[~places]
            else:
                view[places] = fill if value.dtype.kind == "f" else 0
        result: Value = shown
        return result
