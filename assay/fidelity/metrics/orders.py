"""Put detections into the other side's order, where the model leaves their order open."""

from collections.abc import Mapping

import numpy as np
from msgspec.structs import replace

from assay.formats.values import Array, Order, Outputs

_MOST_ROWS = 4096
_MOST_COLUMNS = 32
# Scores this close, against their spread, may be a tie on one side and not on the other.
_NEAR_TIE = 1e-2


def in_order_of(expected: Outputs, actual: Outputs, order: Order | None) -> Outputs:
    """`actual`, with the rows of all its outputs moved together. Both sides have the same names."""
    if order is None:
        return actual
    pairs = {
        name: (ours, theirs)
        for name, ours in actual.items()
        if name in order.outputs
        if isinstance(ours, np.ndarray) and isinstance(theirs := expected.get(name), np.ndarray)
        if ours.shape == theirs.shape and ours.size and ours.dtype.kind in "fiub"
    }
    differing = [ours.shape for ours, theirs in pairs.values() if not np.array_equal(ours, theirs)]
    leads = dict.fromkeys(shape[: 1 + (order.is_batched or shape[0] == 1)] for shape in differing if shape)
    for lead in (lead for lead in leads if len(lead) > order.is_batched and 1 < lead[-1] <= _MOST_ROWS):
        group = {name: pair for name, pair in pairs.items() if pair[0].shape[: len(lead)] == lead}
        ours, theirs = (_table([pair[side] for pair in group.values()], lead) for side in (0, 1))
        if ours.shape[-1] < 2:  # A lone column of scores or indices is itself the ranking.
            continue
        moves = np.stack([_moves(*tables, order) for tables in zip(ours, theirs, strict=True)])
        if (moves != np.arange(lead[-1])).any():
            return {**actual, **{name: _moved(pair[0], moves) for name, pair in group.items()}}
    return actual


def _table(tensors: list[Array], lead: tuple[int, ...]) -> Array:
    """By batch, detection and column."""
    rows = (tensor.reshape(np.prod(lead[:-1], dtype=int), lead[-1], -1) for tensor in tensors)
    columns = [part[..., :: -(-part.shape[-1] // _MOST_COLUMNS)].astype(np.float64) for part in rows]
    table: Array = np.nan_to_num(np.concatenate(columns, axis=-1), posinf=0, neginf=0)
    return table


def _moves(ours: Array, theirs: Array, order: Order) -> Array:
    """For each of their rows, the nearest of ours that no other has taken."""
    spread = np.maximum(np.ptp(theirs, axis=0), 1e-3 * np.abs(theirs).max(axis=0) + 1e-30)
    ours, theirs, unmoved = ours / spread, theirs / spread, np.arange(len(ours))
    moves, errors = unmoved.copy(), np.abs(ours - theirs)
    free = loose = np.flatnonzero(errors.max(axis=1) > 1e-4)
    for row in loose:
        nearest = np.abs(ours[free] - theirs[row]).sum(axis=1).argmin()
        moves[row], free = free[nearest], np.delete(free, nearest)
    is_nearer = np.abs(ours[moves] - theirs).sum() < errors.sum() / 2
    may_move = not order.only_ties or _are_ties(theirs, np.maximum(errors, np.abs(ours[moves] - theirs)))
    return moves if is_nearer and may_move else unmoved


def _are_ties(table: Array, errors: Array) -> bool:
    """Whether some column holds sorted scores, which agree both before the rows move and after."""
    steps = np.diff(table, axis=0)
    is_sorted = (steps <= 0).all(axis=0) | (steps >= 0).all(axis=0)
    # A column that never varies, such as the image's number, is the score only if no other is sorted.
    is_score = is_sorted & steps.any(axis=0) if steps[:, is_sorted].any() else is_sorted
    return bool((errors[:, is_score] <= _NEAR_TIE).all(axis=0).any())


def _moved(tensor: Array, moves: Array) -> Array:
    rows = tensor.reshape(*moves.shape, -1)
    return np.take_along_axis(rows, moves[..., None], axis=1).reshape(tensor.shape)


def paired_in_order(
    expected: Outputs, actual: Outputs, names: Mapping[str, str], order: Order | None
) -> Outputs:
    """The same for two models. `names` gives the second's for the first's, and `order` may have either."""
    renamed = order and replace(order, outputs=(*order.outputs, *filter(None, map(names.get, order.outputs))))
    return in_order_of({own: expected[name] for name, own in names.items()}, actual, renamed)
