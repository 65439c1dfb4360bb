"""Choose each input's recipe: by settings, then by the graph's evidence, then by its name."""

from collections.abc import Sequence

from assay.graph.nodes import operand
from assay.graph.routes import Use
from assay.runtime.inputs.made_up import masks, names
from assay.runtime.inputs.made_up.domains import numeric_recipe
from assay.runtime.inputs.made_up.indices import holds_positions, index_recipe, is_mixed_into_index
from assay.runtime.inputs.made_up.recipes import Columns, Counting, Listed, Recipe, Shape, Whole
from assay.runtime.inputs.made_up.sizing import Sizing
from assay.runtime.inputs.made_up.uses import Subject
from assay.runtime.inputs.made_up.vocabularies import category_recipe, text_recipe

_MAX_COLUMNS = 512


def choose_recipe(subject: Subject, sizing: Sizing, shape: Shape) -> Recipe:
    if subject.settled is not None:
        return subject.settled
    if entries := sizing.entries.get(subject):
        return Listed(tuple(sizing.number(entry) or 1 for entry in entries))
    if shape and 1 < shape[-1] <= _MAX_COLUMNS and any(map(_tells_columns_apart, subject.uses)):
        recipes = tuple(
            _recipe(subject, _reading(subject.uses, column), sizing, (*shape[:-1], 1), column)
            for column in range(shape[-1])
        )
        # Picking one position, as of a first token, must not break up a tensor that counts along that axis.
        if len(set(recipes)) > 1 and not any(isinstance(recipe, Counting) for recipe in recipes):
            return Columns(recipes)
    return _recipe(subject, subject.uses, sizing, shape, None)


def _tells_columns_apart(use: Use) -> bool:
    return use.route.columns is not None or use.operator.startswith("TreeEnsemble")


def _reading(uses: Sequence[Use], column: int) -> list[Use]:
    return [use for use in uses if use.route.columns is None or column in use.route.columns]


def _recipe(
    subject: Subject, uses: Sequence[Use], sizing: Sizing, shape: Shape, column: int | None
) -> Recipe:
    port = subject.port
    if port.dtype.kind == "O":
        return text_recipe(port, uses)
    indices = index_recipe(uses, sizing, shape)
    length = sizing.number(sizing.lengths.get(subject))
    if holds_positions(uses) or (port.name in names.POSITIONS and port.is_integer):
        return _positions(indices, sizing)
    if length is not None and (indices is None or port.name in names.LENGTHS):
        return Listed((min(length, indices.high) if isinstance(indices, Whole) else length,))
    if indices is not None:
        return indices
    if known := category_recipe(uses) or _squeezed_axes(uses, sizing):
        return known
    for opened in (masks.open_value_from_graph(port, uses), masks.open_value_from_name(port)):
        if opened is not None:
            return Listed((opened,))
    if port.is_integer and is_mixed_into_index(uses):
        return Whole(0, 1)
    return numeric_recipe(port, uses, column)


def _positions(indices: Recipe | None, sizing: Sizing) -> Recipe:
    start = sizing.number(sizing.decoding.past) or 0
    if isinstance(indices, Whole):
        return Counting(start, low=indices.low, high=indices.high)
    return indices or Counting(start)


def _squeezed_axes(uses: Sequence[Use], sizing: Sizing) -> Recipe | None:
    for use in uses:
        if use.slot == ("Squeeze", 1):
            shape = sizing.shape(operand(use.node, 0))
            return Listed(tuple(axis for axis, extent in enumerate(shape) if extent == 1) or (0,))
    return None
