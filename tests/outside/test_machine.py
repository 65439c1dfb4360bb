"""A machine that is short of space, files or rights gives no model a verdict."""

import errno
import json
import os
import resource
import signal
import sys
import tempfile

import numpy as np
import pytest

import assay
from assay import Settings
from assay.errors import OutsideFaultError
from assay.runtime.sandbox.parent import Limits, Sandbox, SandboxError
from tests.fleets import X, files_of, model, save, save_with_data, tar_gz, write
from tests.flows.test_neataptic import TEXT, place
from tests.outside.commands import command, file_size_limit, fresh, obey_file_modes, results_of, unjudged
from tests.tasks.cache.test_reuse import linear

MIB = 1 << 20
ONE = Settings(workers=1)
AMPLE = Limits(seconds=60, memory=2**32)
LARGE_OUTPUT = """(float[1] x) => (float[5000000] y) {
    shape = Constant<value = int64[1] {5000000}>()
    y = Expand(x, shape)
}"""
LARGE_INPUT = "(float[1500000] x) => (float[1] y) { y = ReduceMax(x) }"

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="It needs /proc and capabilities.")


@on_linux
def test_an_allocation_that_a_ulimit_refuses_is_no_verdict(tmp_path):
    save(tmp_path / "fleet", model(LARGE_OUTPUT.replace("5000000", "3000000000")))
    night = ["nightly", tmp_path / "fleet", "--store", tmp_path / "store", "--workers", 1]
    done = command(*night, prepare=lambda: resource.setrlimit(resource.RLIMIT_AS, (8 << 30, 8 << 30)))
    assert (done.returncode, "`ulimit -v`" in done.stderr) == (2, True)


def test_a_scratch_folder_that_takes_no_large_file_costs_the_models_that_need_one(tmp_path):
    fleet, scratch = tmp_path / "fleet", tmp_path / "scratch"
    save(fleet / "output", model(LARGE_OUTPUT))
    save(fleet / "input", model(LARGE_INPUT))
    small = save(fleet / "small", x=X, y=2 * X)
    write(fleet / "zoo.tar.gz", tar_gz({"model.onnx": small.read_bytes(), "notes": bytes(5 * MIB)}))
    scratch.mkdir()
    night = ["nightly", fleet, "--store", tmp_path / "store", "--workers", 1, "--json"]

    done = command(*night, prepare=file_size_limit(4 * MIB), TMPDIR=scratch)
    assert (done.returncode, f"scratch folder {scratch}" in done.stderr) == (2, True)
    results = results_of(done)
    assert results.pop("small/model.onnx")["status"] == "pass"
    assert results.keys() == {"output/model.onnx", "input/model.onnx", "zoo.tar.gz"}
    assert all(one["outside_fault"] and str(scratch) in one["message"] for one in results.values())

    run = assay.nightly(fleet, tmp_path / "store", settings=ONE)
    assert ({one.status for one in run.models}, run.exit_code) == ({"pass"}, 0)
    assert fresh(run) == {"output/model.onnx", "input/model.onnx", "zoo.tar.gz/model.onnx"}


@pytest.mark.parametrize("name", ["run", "trace", "compare", "import"])
def test_a_command_on_one_model_exits_2_for_its_scratch_folder(tmp_path, name):
    small = save(tmp_path / "small", x=X, y=2 * X)
    archive = write(tmp_path / "m.tar.gz", tar_gz({"model.onnx": small.read_bytes(), "pad": bytes(5 * MIB)}))
    large = save(tmp_path / "large", model(LARGE_INPUT))
    arguments = {"compare": [small, archive], "import": [archive, "--out", tmp_path / "out"]}.get(
        name, [large]
    )
    done = command(name, *arguments, prepare=file_size_limit(4 * MIB), TMPDIR=tmp_path)
    assert (done.returncode, done.stdout, f"scratch folder {tmp_path}" in done.stderr) == (2, "", True)


def test_too_few_file_descriptors_end_the_night_at_once(tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (28, 28))

    save(tmp_path / "fleet", x=X, y=2 * X)
    done = command("nightly", tmp_path / "fleet", "--store", tmp_path / "store", prepare=limit)
    assert (done.returncode, "ulimit -n" in done.stderr) == (2, True)


def test_no_usable_scratch_folder_ends_the_job(tmp_path, monkeypatch):
    path = save(tmp_path / "m", x=X, y=2 * X)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    with pytest.raises(OutsideFaultError, match=f"scratch folder {tmp_path}/absent"):
        assay.run(path)


def test_a_scratch_folder_that_vanishes_makes_no_model_invalid(tmp_path, monkeypatch):
    def remove_scratch(stage, done, total):
        if stage == "check" and not done:
            (folder,) = tmp_path.glob("assay-run-*")
            folder.rename(tmp_path / "gone")

    save(tmp_path / "m", x=X, y=2 * X)
    write(tmp_path / "fleet/zoo.tar.gz", tar_gz(files_of(tmp_path / "m")))
    write(tmp_path / "fleet/empty.onnx", b"")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(assay.StorageError, match=r"could be judged.*another program has removed"):
        assay.nightly(tmp_path / "fleet", tmp_path / "store", settings=ONE, progress=remove_scratch)


@on_linux
def test_files_that_may_not_be_read_cost_their_models_and_no_history(tmp_path):
    fleet, store = tmp_path / "fleet", tmp_path / "store"
    for name in ("model", "samples", "whole", "peers"):
        save(fleet / name, x=X, y=2 * X)
    (fleet / "peers/model.onnx").rename(fleet / "peers/a.onnx")
    save(fleet / "peers", model("(float[2] other) => (float[2] z) { z = Neg(other) }"), name="b.onnx")
    save_with_data(fleet / "data", linear())
    place(fleet / "neat")
    write(fleet / "odd/config.json", TEXT)
    write(fleet / "whole/tokenizer.json", "{}")
    write(fleet / "zoo.tar.gz", tar_gz(files_of(fleet / "whole")))
    assert assay.nightly(fleet, store, settings=ONE).exit_code == 0
    denied = ["model/model.onnx", "samples/samples.npz", "data/weights/all.bin", "peers/a.onnx"]
    denied += ["neat/model.json", "odd/config.json", "whole/tokenizer.json", "zoo.tar.gz"]
    for name in denied:
        (fleet / name).chmod(0)

    done = command("nightly", fleet, "--store", store, "--workers", 1, "--json", prepare=obey_file_modes)
    results = results_of(done)
    assert results.pop("whole/model.onnx")["status"] == "pass"
    assert {name for name, one in results.items() if one["outside_fault"]} == results.keys()
    assert {name.partition("/")[0] for name in results} == {path.name for path in fleet.iterdir()} - {"whole"}
    assert (done.returncode, json.loads(done.stdout)["regressions"]) == (2, [])
    done = command("run", fleet / "samples", prepare=obey_file_modes)
    assert (done.returncode, "permission denied" in done.stderr) == (2, True)

    for name in denied:
        (fleet / name).chmod(0o644)
    save(fleet / "data", linear(np.ones((3, 3), np.float32)))
    run = assay.nightly(fleet, store, settings=ONE)
    assert (unjudged(run), [one.model for one in run.regressions]) == (set(), ["data/model.onnx"])


@on_linux
def test_a_failing_disk_and_a_changing_file_are_no_verdicts_and_an_absent_file_is_one(tmp_path):
    def rewrite(stage, done, total):
        if stage == "check" and not done:
            save(fleet / "changing", linear())

    fleet = tmp_path / "fleet"
    save(fleet / "changing", x=X, y=2 * X)
    # Reading the start of this file fails with EIO.
    save(fleet / "disk").with_name("samples.npz").symlink_to(f"/proc/{os.getpid()}/mem")
    save(fleet / "dangling").with_name("samples.npz").symlink_to("nowhere")
    save_with_data(fleet / "no-data", linear()).with_name("weights").rename(tmp_path / "moved")
    write(fleet / "long.tar.gz", tar_gz({"m" * 300 + ".onnx": b""}))
    run = assay.nightly(fleet, tmp_path / "store", settings=ONE, progress=rewrite)
    assert unjudged(run) == {"changing/model.onnx", "disk/model.onnx"}
    assert [one.status for one in run.models if not one.outside_fault] == ["invalid"] * 3


def fail_with(number):
    raise OSError(number, os.strerror(number))


def load_without_descriptors(path):
    from assay.runtime.engines import load
    from assay.runtime.target import Target

    resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))
    load(path, Target())


def die_of_a_large_file():
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    os.kill(os.getpid(), signal.SIGXFSZ)


def test_the_sandbox_tells_the_machine_from_the_work(tmp_path):
    with Sandbox(tmp_path) as sandbox:
        for number in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EIO):
            with pytest.raises(OutsideFaultError, match=f"scratch folder {tmp_path}"):
                sandbox.call(AMPLE, fail_with, number)
        with pytest.raises(OutsideFaultError, match="limits"):
            sandbox.call(AMPLE, load_without_descriptors, save(tmp_path))
        sandbox.restart()
        with pytest.raises(OutsideFaultError, match="scratch folder"):
            sandbox.call(AMPLE, die_of_a_large_file)
        with pytest.raises(SandboxError):
            sandbox.call(AMPLE, fail_with, errno.EINVAL)


@pytest.mark.parametrize("python", ["/absent/python", "/bin/false"])
def test_a_sandbox_that_cannot_start_blames_no_model(tmp_path, monkeypatch, no_fork_server, python):
    path = save(tmp_path, x=X, y=2 * X)
    monkeypatch.setattr(sys, "executable", python)
    with pytest.raises(OutsideFaultError, match="as it started"):
        assay.run(path)
