"""A night in which no model ran vouches for nothing."""

import pytest

import assay
from assay.flows.prefect.states import state_of
from assay.report.records import report_of
from tests.fleets import model, save

pytestmark = pytest.mark.usefixtures("warm_sandboxes")


def test_it_exits_2_with_the_cause_until_some_model_runs(shell, fleet, store):
    save(fleet / "future", model(opset=99))
    for command in (lambda: shell.night(fleet), lambda: shell.night(fleet), lambda: shell("report")):
        assert (command()[0], "No model ran" in shell.errors, "opset 99" in shell.errors) == (2, True, True)
    run = assay.load_run(store)
    assert run.models[0].cached
    for state in map(state_of, (run, report_of(run))):
        assert (state.is_failed(), "opset 99" in state.message) == (True, True)
    save(fleet / "plain")
    assert (shell.night(fleet)[0], shell("report")[0]) == (0, 0)
