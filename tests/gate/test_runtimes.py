"""Real releases of ONNX Runtime, installed by uv from a folder of wheels."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import assay
from assay.cli import main
from assay.fidelity.bisection.searches import fewest_that_mend, first_change
from assay.runtime.engines.ort.releases import Releases
from tests.fleets import model, save
from tests.gate.conftest import SETTINGS
from tests.gate.padding import NEGATIVE, padded_pool

pytestmark = pytest.mark.usefixtures("warm_sandboxes")


def test_another_release_is_blamed_for_its_own_fault_and_no_other(old_runtimes, shell, checkout):
    code, run = shell("gate", checkout, "--runtime", "v1.23.2", "--workers", 1)
    assert (code, run["runtime_version"], run["gate"]["worse"]) == (1, "1.23.2", ["pool/model.onnx"])
    assert not any(one["cached"] for one in run["models"])
    (regression,) = run["regressions"]
    assert (regression["cause"], regression["located"]["node"]) == ("runtime", "pool")
    moved = {one["model"]: one["sqnr_db"] for one in run["gate"]["changes"]}
    assert (moved["pool/model.onnx"], moved["plain/model.onnx"]) == (pytest.approx(0, abs=0.1), "Infinity")
    (environment,) = old_runtimes.glob("onnxruntime-1.23.2-*/lib")
    assert {one.name.partition("-")[0] for one in environment.rglob("*.dist-info")} == {
        "numpy",
        "onnxruntime",
    }


def test_it_tells_what_stops_loading_and_times_the_other_process(old_runtimes, tmp_path):
    save(tmp_path / "fleet/new", model(opset=23))
    square = np.eye(512, dtype=np.float32)
    save(
        tmp_path / "fleet/large",
        model("(float[512,512] x) => (float[512,512] y) { y = MatMul(x, w) }", w=square),
    )
    settings = replace(SETTINGS, probes=False)
    assay.nightly(tmp_path / "fleet", tmp_path / "store", settings=settings)
    python = Releases().python_of("1.19.2")
    report = assay.gate(tmp_path / "fleet", tmp_path / "store", settings=settings, python=python)
    regression = next(one for one in report.regressions if one.model == "new/model.onnx")
    assert (regression.cause, "imports opset 23" in regression.message) == ("runtime", True)
    large = next(one for one in report.models if one.model == "large/model.onnx")
    assert large.cost.slowdown == next(one.slowdown for one in report.gate.changes if one.slowdown)
    assert large.cost.memory_bytes >= square.nbytes


def test_an_interpreter_is_tried_even_at_the_version_of_the_last_night(gate):
    report = gate(python=sys.executable, only="plain")
    assert [(one.model, one.reason) for one in report.gate.changes] == [("plain/model.onnx", "runtime")]


@pytest.mark.parametrize(
    ("release", "words"),
    [("1.22.7", "has: 1.20.0 and 1.23.2."), ("1.2", "has: 1.19.2."), ("next", "is no release")],
)
def test_a_release_that_cannot_be_had_names_the_nearest(old_runtimes, shell, checkout, release, words):
    assert shell("gate", checkout, "--runtime", release) == (2, None)
    assert words in shell.errors


def test_the_index_is_read_from_pips_file_and_an_installed_release_needs_none(
    old_runtimes, monkeypatch, tmp_path
):
    python = Releases().python_of("latest")
    (tmp_path / "pip.conf").write_text(f"[global]\nno-index = true\nfind-links =\n    {tmp_path}\n")
    (tmp_path / "onnxruntime-7.7.7-py3-none-any.whl").touch()
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    for name in ("PIP_NO_INDEX", "PIP_FIND_LINKS"):
        monkeypatch.delenv(name)
    assert Releases().resolve("latest") == "7.7.7"
    assert Releases().python_of("1.23.2") == python
    with pytest.raises(assay.UsageError, match=r"uv could not install ONNX Runtime 7\.7\.7"):
        Releases().python_of("7.7.7")


def test_a_target_that_tracks_a_release_regresses_with_it(old_runtimes, tmp_path):
    save(tmp_path / "fleet", padded_pool(), x=NEGATIVE)

    def night(release):
        settings = replace(SETTINGS, probes=False, targets={"next": assay.TargetSettings(runtime=release)})
        return assay.nightly(tmp_path / "fleet", tmp_path / "store", settings=settings)

    (target,) = night("1.19.2").models[0].targets
    assert (target.status, target.runtime) == ("pass", "ONNX Runtime 1.19.2")
    (regression,) = night("latest").regressions
    assert (regression.cause, "to ONNX Runtime 1.23.2" in regression.event) == ("runtime", True)
    assert (regression.located.node, regression.located.against) == ("pool", "cpu")


def test_bisect_names_the_release_the_rewrite_and_the_node(old_runtimes, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "pool", proto := padded_pool(), x=NEGATIVE)
    onnx.external_data_helper.set_external_data(proto.graph.initializer[1], "two.bin")
    onnx.save(proto, tmp_path / "pool/model.onnx")
    (tmp_path / "reproducer-1.20.0").touch()
    assert main(["bisect", "pool", "--from", "1.19.2", "--to", "1.23.2", "--json"]) == 1
    found = json.loads(capsys.readouterr().out)
    assert (found["last_same"], found["first_changed"], found["optimization"]) == (
        "1.19.2",
        "1.20.0",
        "Pad_Fusion",
    )
    assert (found["located"]["node"], found["warnings"]) == ("pool", [])

    folder = tmp_path / "reproducer-1.20.0-2"
    onnx.checker.check_model(small := onnx.load(folder / "model.onnx"))
    assert [node.op_type for node in small.graph.node] == ["Pad", "MaxPool"]
    for release, code in (("1.19.2", 0), ("1.20.0", 1)):
        script = subprocess.run([Releases().python_of(release), folder / "reproduce.py"], capture_output=True)
        assert (script.returncode, script.stdout.splitlines()[-1]) == (code, b"m is the same")


def test_bisect_on_a_model_that_does_not_change_or_does_not_run(old_runtimes, tmp_path):
    found = assay.bisect(model(), "1.19.2", "latest", reproducer=tmp_path / "none")
    assert (found.last_same, found.first_changed, found.is_bad, found.reproducer) == (
        "1.23.2",
        None,
        False,
        None,
    )
    with pytest.raises(assay.UsageError, match=r"no outputs on 1\.19\.2.*opset 23"):
        assay.bisect(model(opset=23), "1.19.2", "1.23.2")
    found = assay.bisect(model(opset=23), "1.23.2", "1.19.2", reproducer=tmp_path / "old")
    assert (found.first_changed, found.optimization, "opset 23" in found.message) == ("1.20.0", None, True)


@given(st.integers(2, 60).flatmap(lambda count: st.tuples(st.just(count), st.integers(1, count - 1))))
def test_the_search_installs_a_logarithmic_number(case):
    (count, first), tried = case, []
    found = first_change(range(count), lambda release: tried.append(release) or release >= first)
    assert (found, 2 ** len(tried) < 2 * count) == ((first - 1, first), True)
    passed_over = first_change(range(count), lambda release: None if release == first else release > first)
    assert passed_over == (first - 1, min(first + 1, count - 1))


@given(st.sets(st.integers(0, 30), min_size=1, max_size=3))
def test_optimizations_that_matter_only_together_are_all_found(needed):
    assert fewest_that_mend(range(31), needed.issubset) == sorted(needed)
    assert fewest_that_mend(range(31), lambda off: not needed.isdisjoint(off)) == [min(needed)]
