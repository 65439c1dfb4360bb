"""The commands that a report offers, read by a real shell and run from another folder."""

import shutil
import subprocess

import numpy as np
import pytest
from msgspec.structs import replace

import assay
from assay.api.demo import networks
from assay.cli import main
from assay.fidelity.history.accepted import as_accepted
from assay.report.commands import Commands
from assay.report.records import report_of
from assay.report.shell import command_line
from tests.fleets import tar_gz, upload, write
from tests.report.samples import EARLIER, HOSTILE, regression, result, run_of

# As a glob, the first also matches the second.
ODD, LOOKALIKE = '-it\'s a "[x]*" $(touch owned)\n/m.onnx', '-it\'s a "x" $(touch owned)\n/m.onnx'
WEIGHTS = np.random.default_rng(0).normal(0, 0.2, (2, networks.WIDTH, networks.WIDTH)).astype("f")
LAYERS = [WEIGHTS[0], WEIGHTS[1][:, : networks.CLASSES]]
QUICK = assay.Settings(workers=1, probes=False)


def as_bash_reads(line):
    """The arguments of each `assay` in the line."""
    echo = r"""assay() { printf '%s\0' "$@"; printf '\0'; }; """
    printed = subprocess.run(["bash", "-c", echo + line], capture_output=True, check=True).stdout.decode()
    return [call.split("\0") for call in printed.split("\0\0")[:-1]]


def offered(report, model, history=None):
    return {one.action: one.line for one in Commands(report, {}, history or {}).of_model(model)}


@pytest.fixture
def run(tmp_path, monkeypatch, capsys, warm_sandboxes):
    """Gives the exit code of the line's last command, and what they printed."""
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setenv("ASSAY_PROBES", "false")
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")

    def run_line(line):
        *earlier, last = map(main, as_bash_reads(line))
        assert not any(earlier)
        return last, capsys.readouterr().out

    return run_line


@pytest.mark.parametrize("text", [*HOSTILE, ODD, "~", "=ls", "a\tb!'\\\u202e\x1b"])
def test_a_shell_reads_back_any_argument_from_one_printable_line(text):
    line = command_line("assay", text, "next")
    assert as_bash_reads(line) == [[text, "next"]]
    assert line.isprintable()


def test_each_finding_has_commands_that_act_on_it_alone(tmp_path, run):
    fleet, store = tmp_path / "my fleet", tmp_path / "the team's store"
    write(fleet / "net/model.onnx", networks.classifier(LAYERS))
    write(fleet / "net/model_int8.onnx", networks.quantized_classifier(LAYERS, {1: 0.2}))
    write(fleet / "alone.tar.gz", tar_gz({"in/model.onnx": b"not a model"}))
    for weight in WEIGHTS:
        for name in (ODD, LOOKALIKE):
            write(fleet / name, networks.dense(weight, weight[0]))
        assay.nightly(fleet, store, settings=QUICK)
    report = assay.make_report(store)
    variant, archived, drifted = (
        offered(report, model) for model in ("net/model_int8.onnx", "alone.tar.gz/in/model.onnx", ODD)
    )
    assert [list(one) for one in (variant, archived, drifted)] == [
        ["Reproduce", "Repair"],
        ["Reproduce"],
        ["Reproduce", "Accept"],
    ]
    assert offered(report, "net/model.onnx") == {}
    code, out = run(variant["Reproduce"])
    assert (code, "'codes1' is saturated" in out) == (1, True)
    pair = [f"{fleet}/net/model.onnx", f"{fleet}/net/model_int8.onnx"]
    assert as_bash_reads(variant["Repair"]) == [["repair", *pair, "--out", "model_int8_repaired.onnx"]]
    code, out = run(archived["Reproduce"])
    assert (code, out.splitlines()[-1].split()[0]) == (1, "invalid")

    write(fleet / ODD, networks.dense(WEIGHTS[0], WEIGHTS[0][0]))
    code, out = run(drifted["Reproduce"])
    assert (code, "1 of 1 model ran" in out) == (0, True)
    assert run(drifted["Accept"])[0] == 0
    assert [one.model for one in assay.make_report(store).regressions] == [LOOKALIKE]


@pytest.mark.parametrize("kind", ["s3", "tag"])
def test_a_model_is_reproduced_from_s3_and_from_an_upload(tmp_path, run, request, kind):
    fleet, store = tmp_path / "fleet", tmp_path / "store"
    write(fleet / "-a b/model.onnx", b"not a model")
    if kind == "s3":
        source = f"{request.getfixturevalue('bucket')}/fleet"
        upload(request.getfixturevalue("minio"), source, fleet)
    else:
        source = "tag:prod"
        assert (
            run(command_line("assay", "upload", str(fleet), "--store", str(store), "--tag", "prod"))[0] == 0
        )
    shutil.rmtree(fleet)
    (model,) = assay.nightly(source, store, settings=QUICK).models
    code, out = run(offered(assay.make_report(store), model.model)["Reproduce"])
    assert (code, out.splitlines()[-1].split()[0]) == (1, "invalid")


def test_a_runtimes_regression_is_bisected_from_its_last_good_release():
    def on(version):
        return result("m.onnx", provenance=assay.Provenance(runtime=f"ONNX Runtime {version}"))

    def bisection(good="1.30.1", kind="drift", cause="runtime"):
        history = {"m.onnx": replace(as_accepted(EARLIER, on("1.20.0")), last_good=on(good).provenance)}
        run = run_of([on("1.32.0")], [regression("m.onnx", kind, cause)])
        return offered(report_of(run, store="/store"), "m.onnx", history).get("Bisect")

    assert bisection() == "assay bisect /fleet/m.onnx --from 1.30.1 --to 1.32.0"
    assert {
        bisection(kind="cost"),
        bisection(cause="model"),
        bisection("1.32.0"),
        bisection("1.31.0.dev1"),
    } == {None}


@pytest.mark.parametrize(
    "more",
    [
        {"against": EARLIER},
        {"rejudged": True},
        {"unread_runs": ("newer",)},
        {"gate": assay.Gate(worse=("m.onnx",), last_runtime_version="1.32.0")},
        {"store": ""},
    ],
)
def test_only_a_stored_runs_own_regression_can_be_accepted(more):
    run = run_of([result("m.onnx")], [regression("m.onnx")])
    assert "Accept" in offered(report_of(run, store="/store"), "m.onnx")
    assert "Accept" not in offered(report_of(run, **{"store": "/store", **more}), "m.onnx")


def test_a_model_with_no_path_of_its_own_is_left_to_the_gate():
    names = ["two.zip/a.onnx", "two.zip/b.onnx", "caf\\udce9.onnx"]
    report = report_of(run_of([result(name, "fail") for name in names]), store="/store")
    assert [list(offered(report, name)) for name in names] == [["Reproduce"]] * 3


def test_a_gate_on_another_runtime_is_reproduced_on_that_runtime():
    gate = assay.Gate(worse=("m.onnx",), last_runtime_version="1.31.0", is_runtime=True)
    report = report_of(run_of([result("m.onnx", "error")], fleet="prod"), store="/store", gate=gate)
    line = "assay gate /fleet --store /store --only m.onnx --fleet prod --runtime 1.32.0"
    assert offered(report, "m.onnx") == {"Reproduce": line}


def test_a_command_carries_the_runs_limit_and_asks_for_the_settings_that_it_cannot():
    stated = assay.Provenance(settings={"timeout": "30", "fidelity": "cosine >= 0.99", "rtol": "0.1"})
    variant = result("b.onnx", "fail", baseline=assay.BaselineResult(model="a.onnx"), provenance=stated)
    (command,) = Commands(report_of(run_of([result("a.onnx"), variant])), {}, {}).of_model("b.onnx")
    line = "assay compare /fleet/a.onnx /fleet/b.onnx --limit 'cosine >= 0.99' --locate --timeout 30"
    assert (command.line, command.needs) == (
        line,
        "Set ASSAY_CONFIG to the run's settings file, for its rtol.",
    )


def test_a_variant_that_agrees_with_its_baseline_is_offered_no_repair():
    slow = result(
        "b.onnx", "fail", "A call takes 2 s.", baseline=assay.BaselineResult(model="a.onnx", layers=3)
    )
    assert offered(report_of(run_of([result("a.onnx"), slow])), "b.onnx") == {
        "Reproduce": "assay run /fleet/b.onnx"
    }
