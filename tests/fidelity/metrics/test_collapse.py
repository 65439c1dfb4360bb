import numpy as np
import pytest

from assay.fidelity.metrics.collapse import Pool

DRAWS = np.random.default_rng(16)
VALUES, OTHER = DRAWS.normal(0, 1, (2, 2, 40, 64))
OFFSETS = DRAWS.normal(-50, 20, (2, 2, 40, 1))
LABELS = DRAWS.integers(0, 5, 40)


def collapse_of(*pairs, may_differ=False):
    pool = Pool()
    for actual, expected in pairs:
        pool.add(actual, expected)
    found = pool.collapse(may_differ=may_differ, made_up=False)
    return found and (found.kind, found.part)


@pytest.mark.parametrize(
    ("actual", "expected", "found"),
    [
        (VALUES + OTHER, VALUES, None),
        (VALUES + OFFSETS[0], VALUES + OFFSETS[1], None),
        (VALUES * 0, VALUES, ("constant", "output")),
        (OTHER, VALUES, ("unrelated", "output")),
        (VALUES * (np.arange(64) > 3), VALUES, ("constant", "channels")),
        (np.stack([VALUES[0], OTHER[1]]), VALUES, ("unrelated", "rows")),
        (VALUES[:, :0], VALUES, ("empty", "output")),
        (LABELS * 0, LABELS, ("constant", "output")),
        (LABELS[::-1], LABELS, None),
    ],
)
def test_kinds_of_collapse(actual, expected, found):
    assert collapse_of((actual, expected)) == found


def test_a_batch_of_one_is_seen_to_be_constant_over_several_calls():
    calls = [(VALUES[0, :1], VALUES[0, row : row + 1]) for row in range(3)]
    assert collapse_of(calls[0]) is None
    assert collapse_of(*calls) == ("constant", "output")


def test_a_model_that_draws_numbers_may_be_unrelated_but_not_constant():
    assert collapse_of((OTHER, VALUES), may_differ=True) is None
    assert collapse_of((VALUES * 0, VALUES), may_differ=True) == ("constant", "output")
