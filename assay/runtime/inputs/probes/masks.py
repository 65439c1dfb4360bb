"""Find the input that hides padding, and make it hide some."""

from dataclasses import dataclass, replace

import numpy as np
from msgspec import structs

from assay.formats.padding import Padding
from assay.formats.values import MASK, Array, Example
from assay.graph.extents import Dim, symbols_of
from assay.graph.nodes import constant_numbers, operand
from assay.runtime.inputs.made_up import masks, names
from assay.runtime.inputs.probes.study import Study, is_structural

TRAILING = 2
"""A probe that is padded on the right hides at least this many positions in every row."""


@dataclass(frozen=True)
class Mask:
    input: str
    shown: int | None
    """Its value at a real position. None if it holds each row's length."""
    study: Study
    is_certain: bool = True
    """Otherwise only its name says what it is, and people use such names for either value."""
    is_added: bool = False
    """It is added to the scores, so it hides with a large negative number."""

    def padding_in(self, example: Example) -> Padding | None:
        """None if it hides nothing in that example, or holds what no mask does."""
        value = example.inputs.get(self.input)
        if not isinstance(value, np.ndarray) or not (extent := self._extent(example)):
            return None
        current = self.study.extents_of(example).get(str(self._current_symbol), extent)
        padding = Padding(input=self.input, shown=self.shown, extent=extent, current=min(current, extent))
        hidden = padding.hidden(example.inputs)
        if self.shown is not None and not (np.isin(value, (0, 1)) | (value <= MASK)).all():
            return None
        if not hidden.any() or hidden.all():
            return None
        is_fixed = isinstance(self._positions, int)
        return structs.replace(padding, is_fixed=is_fixed, other_axes=self._other_axes(padding))

    def padded(self, example: Example, *, left: bool) -> Example | None:
        """With more hidden in each row than in the one before. None if its rows are too short."""
        value, extent = example.inputs[self.input], self._extent(example)
        if not isinstance(value, np.ndarray) or extent < 2 * TRAILING or (left and self.shown is None):
            return None
        hidden = TRAILING + np.arange(len(value)) * max(1, extent // 4) % (extent - TRAILING - 1)
        if self.shown is None:
            new = (extent - hidden).reshape(value.shape)
        else:
            is_hidden = np.arange(extent) < hidden[:, None]
            rows = np.where(
                is_hidden if left else is_hidden[:, ::-1],
                -1e4 if self.is_added else 1 - self.shown,
                self.shown,
            )
            new = np.broadcast_to(np.expand_dims(rows, tuple(range(1, value.ndim - 1))), value.shape)
        example = replace(example, inputs={**example.inputs, self.input: new.astype(value.dtype)})
        return replace(example, padding=self.padding_in(example))

    def with_other_padding(self, example: Example, padding: Padding) -> Example:
        """The same real positions, beside other content in the hidden ones."""
        inputs, hidden = dict(example.inputs), padding.hidden(example.inputs)
        for name, (value, rows, axis) in self._masked(example, padding).items():
            view = np.moveaxis(changed := value.copy(), (rows, axis), (0, 1))
            view[hidden] = np.roll(view, padding.extent // 2, axis=1)[hidden]
            inputs[name] = changed
        return replace(example, inputs=inputs)

    def trimmed(self, example: Example, padding: Padding) -> Example:
        """Without the last positions, which are hidden in every row."""
        inputs = dict(example.inputs)
        for name, (value, _, axis) in self._masked(example, padding, structural=True).items():
            inputs[name] = np.ascontiguousarray(np.delete(value, range(-TRAILING, 0), axis))
        example = replace(example, inputs=inputs)
        return replace(example, padding=self.padding_in(example))

    def opened(self, example: Example) -> Example:
        """The same inputs, with nothing hidden."""
        shown = self._extent(example) if self.shown is None else self.shown
        value = np.full_like(np.asarray(example.inputs[self.input]), shown)
        return replace(example, inputs={**example.inputs, self.input: value})

    @property
    def _positions(self) -> Dim:
        subject, usual = self.study.plans[self.input].subject, self.study.usual
        return usual.lengths[subject] if self.shown is None else usual.inputs[subject.port][-1]

    @property
    def _current_symbol(self) -> str | None:
        """For a decoder's own mask, the symbol of the new tokens."""
        decoding = self.study.usual.decoding
        is_decoders = self._positions in decoding.masks
        return min(symbols_of(decoding.current or 0), default=None) if is_decoders else None

    def _extent(self, example: Example) -> int:
        if self.shown is None:
            return self.study.usual.forced(self.study.extents_of(example)).number(self._positions) or 0
        value = example.inputs[self.input]
        return value.shape[-1] if isinstance(value, np.ndarray) and value.ndim >= 2 and value.size else 0

    def _masked(
        self, example: Example, padding: Padding, *, structural: bool = False
    ) -> dict[str, tuple[Array, int, int]]:
        """The inputs that have its positions, each with the axes of its rows and of those positions."""
        found, rows = dict[str, tuple[Array, int, int]](), len(padding.hidden(example.inputs))
        whole = structs.replace(padding, current=padding.extent, is_fixed=False)
        for name, plan in self.study.plans.items():
            value = example.inputs[name]
            if isinstance(value, np.ndarray) and (structural or not is_structural(plan, self.study.usual)):
                row_axis, axes = whole.axes_of(name, value.shape, rows)
                # Of two axes with that extent, an open one is the likelier.
                axes.sort(key=lambda axis: isinstance((plan.subject.port.dims or ())[axis], int))
                is_feature = padding.is_fixed and value.ndim > 2 and axes[:1] == [value.ndim - 1]
                found |= {name: (value, row_axis, axes[0])} if axes and not is_feature else {}
        return found

    def _other_axes(self, padding: Padding) -> dict[str, tuple[int, ...]]:
        """Those that are fixed while the positions are open, and those that another axis names."""
        own, usual = self._positions, self.study.usual
        ours = usual.number(own), usual.solution.get(str(self._current_symbol))
        others = {axis.name for axis in self.study.axes if usual.solution[axis.symbol] not in ours}
        found = {}
        for output in self.study.model.proto.graph.output:
            found[output.name] = tuple(
                axis
                for axis, dim in enumerate(output.type.tensor_type.shape.dim)
                if dim.dim_param in others
                or (dim.dim_value in (padding.extent, padding.current) and not isinstance(own, int))
            )
        return {name: axes for name, axes in found.items() if set(axes) - {0}}


def find_mask(study: Study) -> Mask | None:
    """A mask with a row for each of the batch, or else a length for each."""
    found = [mask for name in study.plans if (mask := _as_mask(study, name))]
    return min(found, key=lambda mask: mask.input not in names.PADDING_MASK, default=None)


def _as_mask(study: Study, name: str) -> Mask | None:
    plan = study.plans[name]
    port, uses, shape = plan.subject.port, plan.subject.uses, study.usual.inputs[plan.subject.port]
    if plan.members or plan.subject.settled is not None or port.dtype.kind == "O":
        return None
    if plan.subject in study.usual.lengths and _holds_row_lengths(study, name):
        return Mask(name, None, study)
    is_square = len(shape) == 2 and shape[0] == shape[1] and shape[0] != 1
    if not (2 <= len(shape) <= 4 and is_structural(plan, study.usual)) or is_square:
        return None
    is_float = port.dtype.kind == "f"
    if (shown := masks.open_value_from_graph(port, uses)) is not None:
        is_direct = any(use.slot == ("Attention", 3) and use.route.unchanged for use in uses)
        return Mask(name, shown, study, is_added=is_float and is_direct)
    if name not in names.MASK or "global" in names.words(name):
        return None
    is_summand = any(use.operator == "Add" and use.route.unchanged for use in uses)
    if is_float and is_summand and any(use.operator == "Softmax" for use in uses):
        return Mask(name, 0, study, is_added=True)
    for use in (use for use in uses if use.operator == "Mul" and len(shape) == 2):
        is_constant = constant_numbers(operand(use.node, 1 - use.index)) is not None
        if use.route.kind != "mixed" and {use.route.at(0), use.route.at(1)} == {0, 1} and not is_constant:
            return Mask(name, int(use.route.at(1)), study)
    if len(shape) == 2 or name in names.PADDING_MASK:
        is_usual = name in names.USUAL_MASK and not is_float
        return Mask(name, int(name not in names.INVERTED_MASK), study, is_certain=is_usual)
    return None


def _holds_row_lengths(study: Study, name: str) -> bool:
    plan = study.plans[name]
    is_decoders = study.usual.decoding.current is not None
    return plan.subject.port.is_integer and len(plan.shape) == 1 and not is_decoders
