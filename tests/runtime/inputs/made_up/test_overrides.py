import pytest

from assay.errors import UsageError
from assay.settings import InputSettings
from tests.runtime.inputs.made_up.trials import accepted, made_up, model, shapes

PRODUCT = model("""(float[batch,width] image, float[depth,3] other, uint8[batch] count, string[1] text)
    => (float[] y) { y = MatMul(image, other) }""")


def test_a_set_dimension_reaches_its_namesakes_and_what_the_graph_ties_to_it():
    made = shapes(accepted(PRODUCT, dimensions={"batch": 1, "width": 33}))
    assert made == {"image": (1, 33), "other": (33, 3), "count": (1,), "text": (1,)}


def test_a_set_shape_binds_its_dimensions():
    made = shapes(accepted(PRODUCT, inputs={"image": InputSettings(shape=(9, 2))}))
    assert made == {"image": (9, 2), "other": (2, 3), "count": (9,), "text": (1,)}


def test_a_set_range_holds_both_ends_and_equal_ends_fix_the_value():
    ranges = {"image": (100, 101), "other": (0.25, 0.25), "count": (3, 5)}
    inputs = {name: InputSettings(range=ends) for name, ends in ranges.items()}
    made = accepted(PRODUCT, dimensions={"batch": 64}, inputs=inputs)
    assert 100 <= made["image"].min() < made["image"].max() <= 101
    assert (set(made["other"].flat), set(made["count"].flat)) == ({0.25}, {3, 4, 5})


def test_extents_follow_a_value_that_is_set():
    proto = model("(float[n] x, int64[1] k) => (float[] y) { y, i = TopK(x, k) }")
    assert len(accepted(proto, inputs={"k": InputSettings(range=(300, 300))})["x"]) >= 300


@pytest.mark.parametrize(
    ("dimensions", "inputs", "message"),
    [
        ({"bacth": 1}, {}, "Did you mean 'batch'"),
        ({"z": 1}, {}, "are 'batch', 'width', 'depth'"),
        ({"batch": -1}, {}, "0 or more"),
        ({}, {"imgae": InputSettings()}, "Did you mean 'image'"),
        ({}, {"image": InputSettings(shape=(1,))}, "Give 2 extents"),
        ({}, {"image": InputSettings(shape=(1,) * 40)}, "at most 32"),
        ({}, {"other": InputSettings(shape=(2, 4))}, "Use 3 for axis 1"),
        ({"batch": 2}, {"count": InputSettings(shape=(3,))}, "also set to 2"),
        ({}, {"count": InputSettings(range=(0, 256))}, "whole numbers from 0 to 255"),
        ({}, {"count": InputSettings(range=(0, 0.5))}, "whole numbers"),
        ({}, {"image": InputSettings(range=(0, 1e39))}, "does not fit its type"),
        ({}, {"text": InputSettings(range=(0, 1))}, "cannot apply to strings"),
    ],
)
def test_a_setting_that_does_not_fit_the_model_says_how_to_mend_it(dimensions, inputs, message):
    with pytest.raises(UsageError, match=message):
        made_up(PRODUCT, dimensions=dimensions, inputs=inputs)
