import ml_dtypes
import numpy as np
import pytest

from assay.protocol.tolerances import Closeness, parse_tolerance
from assay.runtime.inputs.examples import tolerance_for


def closeness(reference, **stated):
    return parse_tolerance(tolerance_for(reference, stated)).closeness


@pytest.mark.parametrize(
    ("reference", "atol"),
    [
        (np.float32([0.3, -0.7, 0.9]), 1e-5),
        (np.float32([0.001, 0.002, 0.05]), 1e-5),
        (np.float32([2e-6, -3e-6]), 1e-9),
        (np.float32([2000, -3000, 0, 0, 0]), 0.1),
        (np.float32([2e-6, -1e9, -1e9, -1e9, -np.inf, np.nan]), 1e-9),
        (np.float32([0.3, -9999.5, -9999.7, -10000.2]), 1e-5),
        (np.float32([0.3, *[3e38] * 9]), 1e-5),
        (np.float32([-2e6, -3e6, 4e6]), 100),
        (np.float32([0, 0]), 1e-5),
        (np.float32([]), 1e-5),
        (np.float32([*[1e-12] * 999_999, 0.9]), 1e-5),
        (np.float16([0.3, 0.9]), 1e-3),
        (np.float16([2e-6]), 1e-7),
        (np.array([300], ml_dtypes.bfloat16), 1),
        (np.array([0.5], ml_dtypes.float8_e4m3fn), 1e-3),
        (np.complex64([3e-6j]), 1e-9),
        (np.float64([1e-320]), 1e-323),
        ([np.float32([2e-6]), np.float32([0.3])], 1e-5),
        (np.int64([10**9]), 1e-5),
        (None, 1e-5),
    ],
    ids=lambda value: str(value)[:30],
)
def test_atol_is_a_power_of_ten_at_the_scale_of_the_reference(reference, atol):
    assert closeness(reference).atol == atol


def test_stated_tolerances_win():
    assert closeness(np.float32([2e-6]), rtol=0.5, atol=0.25) == Closeness(rtol=0.5, atol=0.25)


def test_a_right_product_of_pixels_is_close_and_a_slightly_wrong_one_is_not():
    random = np.random.default_rng(0)
    pixels, weight = random.integers(0, 256, (64, 1024)), random.normal(size=(1024, 1024)).astype(np.float32)
    reference, output = np.float32(pixels @ np.float64(weight)), np.float32(pixels) @ weight
    limit = closeness(reference)
    assert not np.allclose(output, reference, rtol=1e-3, atol=1e-5)
    assert np.allclose(output, reference, limit.rtol, limit.atol)
    assert not np.allclose(output + 1, reference, limit.rtol, limit.atol)
