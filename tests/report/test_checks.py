"""A comparison is shown as agreeing only where it vouches for the model."""

import pytest

from assay import Agreement, BaselineResult, ExampleResult, Measurement, Status
from assay.fidelity.history.accepted import as_accepted
from assay.report.page_data.checks import checks_of
from tests.report.samples import EARLIER, result


@pytest.mark.parametrize(
    ("more", "unequal", "outcome"),
    [
        ({}, 0.0, "agrees"),
        ({}, 0.9, "measured"),
        ({"layers": 4}, 0.9, "agrees"),
        ({"layers": 4, "decline": "It fell."}, 0.9, "differs"),
        ({"is_earlier_version": True}, 0.0, "measured"),
    ],
)
def test_a_limit_from_history_does_not_make_a_variant_agree_with_its_baseline(more, unequal, outcome):
    figure = Agreement(example="s", inputs="", output="y", metric="sqnr_db", value=18.0)
    rows = [
        Measurement("s", "y", "baseline", "sqnr_db", 18.0, 15.0, True),
        Measurement("s", "y", "baseline", "mismatch_fraction", unequal),
    ]
    variant = result("b", baseline=BaselineResult(model="a", agreements=(figure,), **more))
    assert checks_of(variant, rows, None)["baseline"].outcome == outcome


def test_a_model_that_never_passed_has_no_accepted_outputs_to_be_held_against():
    bad = result("m", "fail", cached=True, examples=(ExampleResult(name="s", status=Status.FAIL),))
    assert checks_of(bad, [], as_accepted(EARLIER, bad)) == {}
