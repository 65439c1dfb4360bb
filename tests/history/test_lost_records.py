"""What is left of a store still judges the next night, or the night stops."""

import os
import shutil
import time
from datetime import UTC, datetime, timedelta

import pytest
import time_machine

from tests.fleets import write
from tests.history.nights import kinds, plant

pytestmark = pytest.mark.usefixtures("warm_sandboxes")


def ledger_blobs(store, *runs):
    return [store / "blobs" / run["ledger"].replace(":", "/") for run in runs]


@pytest.mark.parametrize("folder", ["runs", "history"])
def test_either_folder_can_be_lost(shell, store, fleet, tmp_path, folder):
    shell.night(plant(fleet, "ab"))
    before = shell.night(plant(fleet, broken="a"))[1]
    shutil.rmtree(store / folder)
    assert f"{folder}/{before['run_id']}.json" in {
        key.split("/")[0] + "/" + key.split("/")[-1] for key in shell.faults()
    }
    assert shell.gc("--keep-runs", 1)[0] == 0

    code, run = shell.night(plant(tmp_path / "moved", broken="ac"))
    assert (code, kinds(run)) == (1, {"a": "drift", "c": "drift"})
    assert [one["since"] for one in run["regressions"]] == [before["run_id"], run["run_id"]]
    shell.gc()
    assert shell.faults() == {}


def test_lost_ledgers_are_rebuilt_from_the_manifests_and_acceptances(shell, store, fleet):
    runs = [shell.night(plant(fleet, "ab"))[1], shell.night(plant(fleet, broken="ab"))[1]]
    shell("accept", "a")
    runs.append(shell.night(fleet)[1])
    for path in ledger_blobs(store, *runs):
        path.unlink()
    run = shell.night(plant(fleet, broken="abc"))[1]
    assert kinds(run) == {"b": "drift", "c": "drift"}
    assert [one["accepted_run"] for one in run["regressions"]] == [runs[0]["run_id"], runs[1]["run_id"]]
    assert "rebuilt" in run["warnings"][0]


def test_a_history_that_cannot_be_rebuilt_stops_the_night_until_it_is_started_afresh(
    shell, store, fleet, tmp_path
):
    shell.night(plant(fleet))
    run = shell.night(plant(fleet, broken="a"))[1]
    shell.gc("--keep-runs", 1)
    ledger_blobs(store, run)[0].unlink()
    for source in (fleet, plant(tmp_path / "moved", broken="a")):
        assert shell.night(source) == (2, None)
        assert "cannot rebuild them for a/model.onnx" in shell.errors
        assert "start afresh on purpose, give a new name with --fleet" in shell.errors
    code, afresh = shell.night(fleet, "--fleet", "again")
    assert (code, "starts afresh" in afresh["warnings"][0]) == (0, True)
    shell.gc("--drop-fleet", fleet)
    assert (shell.faults(), shell("report")[0]) == ({}, 0)


@pytest.mark.parametrize("loss", ["*", "{run_id}", "cut"])
def test_the_metrics_alone_show_that_a_history_is_lost(shell, store, fleet, loss):
    shell.night(plant(fleet, "ab"))
    run = shell.night(plant(fleet))[1]
    name = "*" if loss == "cut" else loss.format(**run)
    for path in (*store.glob(f"runs/{name}.json"), *store.glob(f"history/*/{name}.json")):
        path.unlink()
        if loss == "cut":
            path.write_text("{")
    assert f"runs/{run['run_id']}.json" in shell.faults()
    assert (shell("report")[0], shell.gc()[0]) == (2, 2)
    assert shell.night(plant(fleet, broken="c")) == (2, None)
    assert "start afresh on purpose" in shell.errors
    assert shell.night(fleet, "--fleet", "again")[0] == 0


def test_a_lease_from_a_fast_clock_holds_up_nothing(shell, store, fleet):
    shell.night(plant(fleet, "a"))
    os.utime(write(store / "leases/writer-1234.0", b""), (0, time.time() + 365 * 86400))
    assert shell.gc()[1]["postponed"] == ""


def test_an_earlier_run_does_not_speak_for_one_whose_manifest_is_gone(shell, store, fleet):
    shell.night(plant(fleet))
    run = shell.night(plant(fleet, broken="a"))[1]
    (store / f"runs/{run['run_id']}.json").unlink()
    code, report = shell("report")
    assert (code, report["unread_runs"]) == (2, [run["run_id"]])
    # That night may have been stopped before it told anyone, so the regression is new again.
    again = shell.night(fleet)[1]
    assert [one["since"] for one in again["regressions"]] == [again["run_id"]]


@pytest.mark.parametrize("days", [365, -365])
def test_the_order_of_runs_and_acceptances_does_not_depend_on_a_clock(shell, fleet, days):
    runs = [shell.night(plant(fleet, "ab"))[1]]
    with time_machine.travel(datetime.now(UTC) + timedelta(days=days)):
        runs.append(shell.night(plant(fleet, "ab", broken="b"))[1])
        assert shell("accept")[1]["models"] == ["b/model.onnx"]
    runs.append(shell.night(plant(fleet))[1])
    assert (kinds(runs[-1]), shell("accept")[1]["models"]) == ({"b": "drift"}, ["b/model.onnx"])
    runs.append(shell.night(plant(fleet, broken="c"))[1])
    ids = [run["run_id"] for run in runs]
    assert (kinds(runs[-1]), shell("report")[1]["trend_runs"]) == ({"c": "drift"}, ids)
    assert shell("store", "gc", "--keep-runs", 1)[1]["runs"] == ids[:-1]
    with time_machine.travel(datetime.now(UTC) + timedelta(days=30)):
        assert shell("store", "gc", "--keep-days", 7)[1]["runs"] == ids[:-1]
