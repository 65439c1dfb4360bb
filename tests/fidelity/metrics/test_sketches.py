import base64

import ml_dtypes
import numpy as np
import pytest

from assay.fidelity.metrics.sketches import Sketch, is_format_1
from assay.fidelity.metrics.tolerances import sketch_of
from tests.fidelity.diffs import by_sketch, by_value

MASKS = [-1e9, -np.inf, -3.4e38, -65504]


def normal(count, seed=0):
    return np.random.default_rng(seed).normal(size=count).astype(np.float32)


def is_drift(new, old, stated=None, *, made_with=None, may_mend=False, **how):
    sealed = sketch_of(old, made_with or {}, **how).sealed(b"key", "digest")
    sketch = Sketch.unsealed(sealed, b"key", "digest")
    return by_sketch(new, sketch, stated or {}, may_mend=may_mend).is_breach


@pytest.mark.parametrize("holds_weights", [False, True])
@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize(("count", "every"), [(8, 8), (8, 2), (3000, 2)])
def test_a_mask_hides_no_change_beside_it(count, every, mask, holds_weights):
    old = normal(count)
    old[::every] = mask
    new = old.copy()
    new[1] += 0.1
    assert is_drift(new, old, holds_weights=holds_weights)
    assert by_value(new, old, {}).is_breach
    assert not is_drift(old * np.float32(1 + 1e-6), old, holds_weights=holds_weights)


def test_zeros_beside_a_mask_are_held_too():
    old, new = np.float32([0, 0, 0, -1e9]), np.float32([0, 3, 0, -1e9])
    assert is_drift(new, old)
    assert by_value(new, old, {}).is_breach


def test_a_mask_does_not_make_garbage_look_like_slight_noise():
    old, new = normal(8), normal(8, seed=1)
    old[0] = new[0] = -1e9
    assert by_value(new, old, {}).sqnr_db < 10


def test_one_bad_element_among_millions_stands_out_from_rounding():
    old = normal(2_000_000)
    new = old + normal(old.size, seed=1) * np.float32(1e-6)
    sketch = sketch_of(old, {})
    assert not by_sketch(new, sketch, {}).is_breach
    new[np.argmax(old > 1)] *= 1.05
    assert by_sketch(new, sketch, {}).is_breach
    assert len(sketch.sealed(b"", "")) < 900


@pytest.mark.parametrize("count", [6, 5000])
def test_a_tolerance_that_is_stated_later_applies(count):
    old = normal(count)
    assert is_drift(old * np.float32(1.01), old)
    assert not is_drift(old * np.float32(1.01), old, {"rtol": 0.05})
    assert not is_drift(old * np.float32(1.0001), old)
    assert is_drift(old * np.float32(1.0001), old, {"rtol": 1e-5, "atol": 0})
    assert is_drift(old + np.float32(0.002), old)
    assert not is_drift(old + np.float32(0.002), old, {"atol": 0.02})


@pytest.mark.parametrize("count", [6, 5000])
@pytest.mark.parametrize("stated", [{"rtol": 0.9, "atol": 0.0}, {"rtol": 0.0, "atol": 1.0}])
def test_a_sketch_reaches_as_far_as_the_tolerance_that_it_was_made_for(count, stated):
    old = normal(count)
    assert not is_drift(old * np.float32(1.2), old, stated, made_with=stated)
    assert is_drift(old * np.float32(9), old, stated, made_with=stated)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64])
@pytest.mark.parametrize("count", [6, 5000])
def test_each_float_type_may_round(dtype, count):
    exact = normal(count).astype(np.float64)
    old = exact.astype(dtype)
    assert not is_drift((exact * (1 + 1e-4)).astype(dtype), old)
    assert is_drift(np.roll(old, 1), old)


@pytest.mark.parametrize("scale", [1e-250, 1, 1e250])
@pytest.mark.parametrize("decibels", [50, 80])
def test_a_sketch_estimates_the_relative_error(decibels, scale):
    old = normal(20_000).astype(np.float64) * scale
    new = old * (1 + normal(old.size, seed=1) * 10 ** (-decibels / 20))
    relative = {"atol": 0.0}
    assert by_sketch(new, sketch_of(old, relative), relative).sqnr_db == pytest.approx(decibels, abs=1.5)


@pytest.mark.parametrize("count", [6, 5000])
def test_nan_may_be_mended_while_the_rest_is_held(count):
    mended = normal(count)
    old, moved, spread = mended.copy(), mended.copy(), mended.copy()
    old[::3], moved[1], spread[1] = np.nan, 7, np.nan
    for new, expected in ((mended, False), (moved, True), (spread, True)):
        assert is_drift(new, old, may_mend=True) is expected
        assert by_value(new, old, {}, may_mend=True).is_breach is expected
    assert is_drift(mended, old)


@pytest.mark.parametrize("count", [8, 128])
def test_a_sketch_of_weights_fits_far_other_values_just_as_well(count):
    """Whoever has the inputs can unseal it. All that is then in the clear is the same for other weights."""
    weights = normal(count).astype(np.float64)
    sketch = sketch_of(weights, {}, holds_weights=True)
    knee, period = sketch.grid.knee, 4 * sketch.grid.cell
    turns = np.random.default_rng(1).integers(0, round(1 / period), count)
    others = np.copysign((np.abs(weights) + knee) * np.exp(turns * period) - knee, weights)
    cells = [
        np.floor(np.copysign(np.log1p(abs(one) / knee), one) * 4 / period) % 4 for one in (weights, others)
    ]
    assert (
        np.unpackbits(np.frombuffer(sketch.residues, np.uint8)).reshape(-1, 2).dot([2, 1]).tolist()
        == cells[0].tolist()
    )
    assert np.array_equal(*cells)
    assert sketch.distance(others).is_beyond_reach
    one_wrong = np.concatenate([weights[:-1], -weights[-1:]])
    assert sketch.distance(one_wrong).is_beyond_reach, "A guess that is partly right tells nothing."


def test_a_loose_tolerance_does_not_make_weights_easier_to_guess():
    weights = normal(64) * np.float32(0.02)
    sketch = sketch_of(weights, {"rtol": 0.5, "atol": 1.0}, holds_weights=True)
    assert sketch.distance(np.zeros(64, np.float32)).is_beyond_reach


STORED = (
    "2:vVa+K4fcugRK9f2Jj473NztsXCv4ObBCe+rGnFKUmYrN0pBJ/Ye7P5NZwtPr01Uog"
    "nVYoNDb8uXRG3xUySdtqwaVmwFXArWJaBZYueNl+aMPvHVn83vkiahPKwj+uUiljA=="
)


def test_a_stored_sketch_still_judges():
    sketch, old = Sketch.unsealed(STORED, b"key", "sha256:0"), np.float32([3, -4, -np.inf])
    assert not by_sketch(old * np.float32(1.0005), sketch, {}).is_breach
    assert by_sketch(old * np.float32(1.002), sketch, {}).is_breach
    assert not is_format_1(STORED)
    assert is_format_1(base64.b64encode(bytes(range(144))).decode())


def test_the_sums_of_a_long_output_are_the_same_in_every_release():
    old = ((np.arange(70_000) * 7919 % 1009 - 504) / 64).astype(np.float32)
    assert sketch_of(old, {}).check.hex() == "59dcf6e32900c1f8"
