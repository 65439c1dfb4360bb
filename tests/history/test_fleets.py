"""History belongs to a fleet, wherever its files lie."""

import shutil
from xml.etree import ElementTree

import pytest

from tests.history.nights import kinds, plant

pytestmark = pytest.mark.usefixtures("warm_sandboxes")


def test_a_fleet_that_moves_keeps_its_history_and_its_versions(shell, tmp_path):
    first = shell.night(plant(tmp_path / "build-1/fleet"))[1]
    code, second = shell.night(plant(tmp_path / "build-2/fleet", "abcd", broken="a"))
    assert (code, kinds(second)) == (1, {"a": "drift"})
    assert (first["previous_run"], second["previous_run"]) == (None, first["run_id"])
    assert second["fleet"] == first["source"]
    assert f"mostly the models of the fleet {first['source']}" in second["warnings"][0]

    shell("accept")
    code, third = shell.night(plant(tmp_path / "build-3/fleet", "abcd", broken="ad"))
    assert (code, kinds(third)) == (1, {"d": "drift"})
    assert [result["version"] for result in third["models"]] == ["r2", "r2", "r1", "r1"]
    assert shell("report")[1]["trend_runs"] == [run["run_id"] for run in (first, second, third)]
    assert shell.gc("--keep-runs", 1)[1]["runs"] == [first["run_id"], second["run_id"]]


def test_a_fleet_keeps_its_history_from_a_folder_to_an_upload_on_s3(shell, fleet, bucket):
    shell.store = bucket
    shell.night(plant(fleet))
    shell("upload", plant(fleet, broken="b"), "--tag", "prod")
    assert kinds(shell.night("tag:prod")[1]) == {"b": "drift"}


def test_names_keep_fleets_with_the_same_models_apart(shell, fleet, tmp_path, monkeypatch):
    shell.night(plant(fleet), "--fleet", "Prod")
    code, staging = shell.night(plant(fleet, broken="abc"), "--fleet", "staging")
    assert (code, staging["fleet"]) == (0, "staging")
    assert "starts afresh" in staging["warnings"][0]
    assert "--fleet Prod" in staging["warnings"][0]

    assert shell.night(fleet)[0] == 2
    assert "several fleets: staging, Prod" in shell.errors
    monkeypatch.setenv("ASSAY_FLEET", "Prod")
    run = shell.night(plant(tmp_path / "elsewhere", "x"))[1]
    assert (kinds(run), run["warnings"]) == (dict.fromkeys("abc", "missing"), [])


def test_naming_a_fleet_at_its_own_path_keeps_its_history(shell, fleet):
    shell.night(plant(fleet))
    assert kinds(shell.night(plant(fleet, broken="a"), "--fleet", "prod")[1]) == {"a": "drift"}
    run = shell.night(fleet)[1]
    assert (run["fleet"], kinds(run), shell("report")[1]["other_fleets"]) == ("prod", {"a": "drift"}, [])


@pytest.mark.parametrize("is_cleaned", [True, False])
def test_naming_a_fleet_that_moves_keeps_its_history(shell, tmp_path, is_cleaned):
    for build in ("1", "2"):
        shell.night(plant(tmp_path / build))
        if is_cleaned:
            shutil.rmtree(tmp_path / build)
    run = shell.night(plant(tmp_path / "3", broken="a"), "--fleet", "prod")[1]
    assert (run["fleet"], kinds(run)) == ("prod", {"a": "drift"})
    assert len(shell("report")[1]["other_fleets"]) == (not is_cleaned)


def test_a_new_name_parts_a_fleet_from_an_unnamed_one_that_stays_where_it_is(shell, fleet, tmp_path):
    shell.night(plant(fleet))
    assert shell.night(plant(tmp_path / "staging", broken="a"), "--fleet", "staging")[0] == 0
    shell.night(plant(tmp_path / "speech", "xyz"))
    shutil.rmtree(fleet)
    assert shell.night(plant(fleet, "xyz", broken="x"))[0] == 2
    assert "Say which it is with --fleet" in shell.errors


def test_no_night_starts_afresh_in_silence(shell, tmp_path):
    assert "first night of the fleet" in shell.text("nightly", plant(tmp_path / "vision", "abcd"))[1]
    code, run = shell.night(plant(tmp_path / "speech", "axyz", broken="a"))
    assert (code, run["previous_run"]) == (0, None)
    assert "starts afresh" in run["warnings"][0]


def test_a_report_answers_for_every_fleet_of_the_store(shell, tmp_path):
    vision, forms = tmp_path / "vision", {form: tmp_path / form for form in ("html", "markdown", "junit")}
    shell.night(plant(vision, "ab"))
    shell.night(plant(vision, "ab", broken="a"))
    speech = shell.night(plant(tmp_path / "speech", "xy"))[1]

    code, report = shell("report", *(word for form, path in forms.items() for word in (f"--{form}", path)))
    assert (code, report["verdict"], report["run_id"]) == (1, "bad", speech["run_id"])
    assert [(one["fleet"], one["regressions"]) for one in report["other_fleets"]] == [(str(vision), 1)]
    for text in (shell.text("report")[1], *(path.read_text() for path in forms.values())):
        assert "vision has 1 regression" in text
    assert ElementTree.parse(forms["junit"]).getroot().get("failures") == "1"

    for flags in (("--fleet", speech["fleet"]), ("--run", speech["run_id"])):
        code, text = shell.text("report", *flags)
        assert (code, "vision has 1 regression" in text) == (0, True)
    assert (shell("report", "--fleet", "*")[0], "has no fleet '*'" in shell.errors) == (2, True)

    retired = shutil.copytree(shell.store, tmp_path / "retired")
    assert shell("accept", "--fleet", vision)[1]["models"] == ["a/model.onnx"]
    assert shell("report")[0] == 0

    shell.store = retired
    assert len(shell.gc("--drop-fleet", "*/vision")[1]["runs"]) == 2
    assert (shell("report")[1]["verdict"], shell.faults()) == ("good", {})
