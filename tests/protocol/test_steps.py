"""The order of steps."""

import pytest

from assay.errors import InvalidModelError
from assay.protocol.model.bodies import Step, StepOutputRef, StepsBody
from assay.protocol.steps import ordered_steps

STEPS = {
    "a": Step("f", {"x": StepOutputRef("c", "y")}),
    "b": Step("f", {}),
    "c": Step("f", {}, after=["d"]),
    "d": Step("f", {}),
}


def test_steps_follow_their_sources_whatever_the_order_of_keys():
    order = ordered_steps(StepsBody(STEPS, {}))
    assert [name for name in order if name != "b"] == ["d", "c", "a"]
    assert ordered_steps(StepsBody(dict(reversed(STEPS.items())), {})) == order


def test_a_cycle_has_no_order():
    with pytest.raises(InvalidModelError, match="wait for each other"):
        ordered_steps(StepsBody(STEPS | {"d": Step("f", {}, after=["a"])}, {}))
