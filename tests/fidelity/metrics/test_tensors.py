import math
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from assay.fidelity.metrics.tensors import measure, nonfinite_fraction
from assay.formats.values import default_closeness
from assay.protocol.tolerances import Closeness

NAN, INF = math.nan, math.inf
EQUAL = {"max_abs": 0, "max_rel": 0, "rmse": 0, "cosine": 1, "sqnr_db": INF, "mismatch_fraction": 0}


def metrics(output, reference, dtype=np.float32, closeness=None):
    return measure([(np.array(output, dtype), np.array(reference, dtype))], closeness).metrics()


def test_each_metric_matches_a_calculation_by_hand():
    assert metrics([3, 0], [3, 4]) == pytest.approx(
        {
            "max_abs": 4,
            "max_rel": 1,
            "rmse": math.sqrt(8),
            "cosine": 0.6,
            "worst_row_cosine": 0.6,
            "sqnr_db": 10 * math.log10(25 / 16),
            "mismatch_fraction": 0.5,
            "top1_agreement": 0,
        }
    )


@pytest.mark.parametrize("values", [[], [[], []], 0, [0, 0], [-0.0], [NAN, INF, -INF, 1]], ids=str)
@pytest.mark.parametrize("dtype", [np.float16, np.float64, ml_dtypes.bfloat16, np.complex64])
def test_equal_values_are_no_difference(values, dtype):
    assert metrics(values, values, dtype).items() >= EQUAL.items()


@pytest.mark.parametrize(("output", "reference"), [(NAN, 1), (1, NAN), (INF, -INF), (INF, NAN), (1, INF)])
def test_a_value_that_is_not_finite_on_one_side_is_an_infinite_difference(output, reference):
    found = metrics([output, 2], [reference, 2], closeness=Closeness(rtol=1e9, atol=1e9))
    assert (found["mismatch_fraction"], found["max_abs"], found["sqnr_db"]) == (0.5, INF, -INF)
    assert math.isnan(found["cosine"])


def test_a_shared_nan_does_not_hide_a_difference_elsewhere():
    assert metrics([NAN, 1], [NAN, 3])["max_abs"] == 2


def test_an_all_zero_side_has_no_similarity():
    assert metrics([0, 0], [3, 4]).items() >= {"cosine": 0, "sqnr_db": 0, "max_rel": 1}.items()
    assert metrics([3, 4], [0, 0]).items() >= {"cosine": 0, "sqnr_db": -INF, "max_rel": INF}.items()


@pytest.mark.parametrize(
    ("dtype", "output", "reference", "difference"),
    [
        (np.uint8, 0, 1, 1),
        (np.int8, -128, 127, 255),
        (np.int64, 2**53 + 1, 2**53, 1),
        (np.int64, -(2**63), 2**63 - 1, 2.0**64),
        (np.uint64, 2**64 - 2, 2**64 - 1, 1),
        (ml_dtypes.int4, -8, 7, 15),
        (np.bool_, False, True, 1),
    ],
)
def test_integers_differ_exactly_whatever_the_tolerance(dtype, output, reference, difference):
    found = metrics([output], [reference], dtype, Closeness(rtol=10, atol=1000))
    assert (found["max_abs"], found["mismatch_fraction"]) == (difference, 1)


def test_float16_is_measured_without_overflow():
    found = metrics([60000, 60000], [-60000, -60000], np.float16)
    assert (found["max_abs"], found["rmse"], found["cosine"]) == (120000, 120000, -1)


@pytest.mark.parametrize("scale", [1e200, 1e-200])
def test_doubles_whose_squares_do_not_fit_are_measured(scale):
    found = metrics([3 * scale, 0], [3 * scale, 4 * scale], np.float64)
    assert (found["cosine"], found["rmse"] / scale) == pytest.approx((0.6, math.sqrt(8)))


def test_strings_are_equal_or_not():
    assert metrics(["a", "b\0"], ["a", "b"], object) == {"mismatch_fraction": 0.5}


def test_top1_is_counted_along_the_last_axis():
    assert metrics([[[1, 2], [2, 1]]], [[[1, 9], [1, 9]]])["top1_agreement"] == 0.5


@given(st.integers(0, 2**32 - 1), st.sampled_from([1, 300, 700]))
def test_chunks_and_memory_order_do_not_change_the_result(seed, rows):
    random = np.random.default_rng(seed)
    reference = random.normal(size=(rows, 100)) * np.geomspace(1e-3, 1e3, rows)[:, None]
    output = np.asfortranarray(reference + random.normal(scale=1e-3, size=reference.shape))
    error = output - reference
    found = measure([(output, reference)]).metrics()
    assert found["sqnr_db"] == pytest.approx(10 * np.log10((reference**2).sum() / (error**2).sum()))
    assert found["rmse"] == pytest.approx(np.sqrt((error**2).mean()))
    assert found["mismatch_fraction"] == (~np.isclose(output, reference, rtol=1e-3, atol=1e-5)).mean()


def test_measuring_takes_a_small_part_of_the_tensors_memory():
    output, reference = np.ones((2048, 4096), np.float32), np.zeros((2048, 4096), np.float32)
    tracemalloc.start()
    measure([(output, reference)])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < output.nbytes / 4


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "float4_e2m1fn"])
def test_a_small_float_has_a_looser_default_that_still_tells_one_from_two(name):
    assert default_closeness(np.dtype(name)).rtol > default_closeness(np.dtype("float32")).rtol
    assert metrics([1], [2], np.dtype(name))["mismatch_fraction"] == 1


def test_values_that_are_not_finite_are_found_inside_containers():
    value = [{"a": np.array(NAN), "b": np.array(1.0)}, np.array([INF, 0], ml_dtypes.bfloat16), None]
    assert nonfinite_fraction(value) == 0.5
