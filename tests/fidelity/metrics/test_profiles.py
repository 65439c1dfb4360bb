import math

import numpy as np

from assay.fidelity.metrics.profiles import profile_of


def test_errors_are_placed_and_counted_by_size():
    reference = np.zeros(960, np.float32)
    output = reference.copy()
    output[[0, 15, 959]] = 0.5, -0.002, np.nan
    output[500] = reference[500] = np.nan
    profile = profile_of([(output, reference)])
    assert (profile.count, profile.exact, profile.nonfinite) == (960, 957, 1)
    assert {index: round(peak, 6) for index, peak in enumerate(profile.peaks) if peak} == {
        0: 0.5,
        1: 0.002,
        95: math.inf,
    }
    assert (profile.lowest_decade, profile.decades) == (-3, [1, 0, 1])


def test_unsigned_integers_do_not_wrap_and_equal_values_or_text_have_no_profile():
    one, three = np.array(1, np.uint8), np.array(3, np.uint8)
    assert profile_of([(one, three)]).peaks == [2]
    assert profile_of([(one, one)]) is None
    assert profile_of([(np.array(["a"], object), np.array(["b"], object))]) is None
