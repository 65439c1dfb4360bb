import hashlib
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from assay.errors import InvalidModelError
from assay.protocol.seeds import derive_seed
from assay.runtime.inputs.generators import fixed, integer, uniform

SEEDS = st.integers(0, 2**32 - 1)


def word(state, position):
    """SplitMix64 as docs/reference/made-up-inputs.md states it, on Python's own integers."""
    z = (state + (position + 1) * 0x9E3779B97F4A7C15) % 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return z ^ z >> 31


def documented_uniform(seed, position, lower, upper):
    share = float(Fraction(word(seed, position) >> 11, 2**53))
    return min(max(lower * (1 - share) + upper * share, lower), upper)


def documented_integer(seed, position, lower, upper):
    span = upper - lower + 1
    while word(seed, position) >= 2**64 - 2**64 % span:
        seed += 2**32
    return lower + word(seed, position) % span


def test_the_stream_is_the_well_known_splitmix64():
    made = integer([3], np.uint64, seed=0, lower=0, upper=2**64 - 1)
    assert made.tolist() == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F]


@pytest.mark.parametrize(
    ("generator", "dtype", "seed", "lower", "upper", "expected"),
    [
        (uniform, np.float64, 0, 0, 1, [0.8833108082136426, 0.43152799704850997, 0.026433771592597743]),
        (uniform, np.float32, 42, -1, 1, [0.48312977, -0.68017924, -0.44279775]),
        (uniform, np.float16, 42, -1, 1, [0.483154296875, -0.68017578125, -0.44287109375]),
        (uniform, ml_dtypes.bfloat16, 42, -1, 1, [0.482421875, -0.6796875, -0.443359375]),
        (integer, np.int64, 0, 0, 30521, [1273, 19398, 12499, 29176, 23671, 15888]),
        (integer, np.int8, 42, -128, 127, [21, -125, -46, 20, 114, -122]),
        (integer, bool, 42, 0, 1, [1, 1, 0, 0, 0, 0]),
    ],
)
def test_the_documented_vectors(generator, dtype, seed, lower, upper, expected):
    made = generator([len(expected)], dtype, seed=seed, lower=lower, upper=upper)
    assert made.tobytes() == np.array(expected, dtype).tobytes()


def test_a_ports_seed_comes_from_its_group_and_name():
    assert derive_seed(0, "x") == 3328387004
    assert derive_seed(7, "é") == int(hashlib.sha256(b"\0\0\0\7\xc3\xa9").hexdigest()[:8], 16)


@given(SEEDS, st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=2, max_size=2))
def test_uniform_follows_its_description(seed, bounds):
    lower, upper = sorted(bounds)
    made = uniform([2, 3], np.float64, seed=seed, lower=lower, upper=upper)
    assert made.ravel().tolist() == [documented_uniform(seed, at, lower, upper) for at in range(6)]


@given(SEEDS, st.lists(st.integers(-(2**63), 2**63 - 1), min_size=2, max_size=2))
def test_integer_follows_its_description(seed, bounds):
    lower, upper = sorted(bounds)
    made = integer([6], np.int64, seed=seed, lower=lower, upper=upper)
    assert made.tolist() == [documented_integer(seed, at, lower, upper) for at in range(6)]


def test_a_range_that_rejects_half_of_all_words_follows_the_description():
    made = integer([64], np.uint64, seed=5, lower=0, upper=2**63)
    assert made.tolist() == [documented_integer(5, at, 0, 2**63) for at in range(64)]


def test_an_element_depends_on_its_position_alone_also_in_a_large_tensor():
    made = integer([3, 50_000], np.int32, seed=9, lower=-5, upper=10**6).ravel()
    places = [0, 65_535, 65_536, 149_999]
    assert made[places].tolist() == [documented_integer(9, at, -5, 10**6) for at in places]


@pytest.mark.parametrize(
    ("dtype", "lower", "upper"), [(bool, 0, 1), (ml_dtypes.int4, -8, 7), (np.int8, -128, 127)]
)
def test_integer_reaches_every_value_of_its_range(dtype, lower, upper):
    made = integer([4000], dtype, seed=1, lower=lower, upper=upper)
    assert set(made.astype(int).tolist()) == set(range(lower, upper + 1))


@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3)])
def test_scalars_and_empty_tensors(shape):
    assert uniform(shape, np.float32, seed=0, lower=0, upper=1).shape == shape
    assert integer(shape, np.int8, seed=0, lower=0, upper=1).shape == shape


def test_fixed_is_exact():
    assert fixed([2], np.int64, value=2**63 - 1).tolist() == [2**63 - 1] * 2
    assert fixed([], np.float32, value=3.4028235e38) == np.finfo(np.float32).max
    assert fixed([1], ml_dtypes.bfloat16, value=-1.5).astype(float).tolist() == [-1.5]


@pytest.mark.parametrize(
    ("generator", "dtype", "arguments", "message"),
    [
        (uniform, np.int32, {}, "cannot make int32"),
        (integer, np.float32, {}, "cannot make float"),
        (uniform, np.float16, {"upper": 1e6}, "do not fit float16"),
        (uniform, np.float32, {"lower": 2}, "the lower one first"),
        (uniform, np.float32, {"lower": float("nan")}, "do not fit float"),
        (integer, np.uint8, {"lower": -1}, "from 0 to 255"),
        (integer, np.uint8, {"upper": 1.5}, "whole numbers"),
        (integer, np.uint8, {"seed": 2**32}, "from 0 to 4294967295"),
    ],
)
def test_what_a_generator_cannot_make_is_refused(generator, dtype, arguments, message):
    with pytest.raises(InvalidModelError, match=message):
        generator([1], dtype, **{"seed": 0, "lower": 0, "upper": 1} | arguments)
