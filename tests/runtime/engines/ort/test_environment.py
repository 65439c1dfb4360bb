"""A target that names an interpreter. The tests' own stands for another environment's."""

import signal
import subprocess
import sys
import venv
from contextlib import suppress
from pathlib import Path

import ml_dtypes
import numpy as np
import onnxruntime
import psutil
import pytest

from assay import Settings, TargetSettings, load_settings
from assay.errors import RunError, UnsupportedModelError, UsageError
from assay.runtime.engines import load
from assay.runtime.engines.ort.devices import obstacle_to
from assay.runtime.machine import describe_device
from assay.runtime.sandbox.parent import Limits, Sandbox, SandboxError
from assay.runtime.target import Target
from assay.tasks.worker.devices import device_of
from assay.tasks.worker.workspace import close_workspace
from tests.fleets import DOUBLE, X, model, write
from tests.runtime.device_faults import load_elsewhere, run_elsewhere

ELSEWHERE = Target.named(Settings(), TargetSettings(python=sys.executable))
ENDLESS = """(int64[1] n) => (float[N] y) {
    full = ConstantOfShape<value=float[1]{1}>(n)
    yes = Constant<value=bool{1}>()
    y = Loop("", yes, full) <body = body (int64 i, bool c, float[N] a) => (bool d, float[N] b) {
        d = Identity(c) b = Neg(a)
    }>
}"""


def session(text, **header):
    return load(model(text, **header).SerializeToString(), ELSEWHERE)


def test_every_kind_of_value_goes_there_and_comes_back():
    text = """(string[2] s, seq(float[1]) q, bfloat16[2] h, int64 n, float[0,2] e)
    => (string[2] t, bfloat16[2] a, seq(float[1]) r, float[2] f, int64 m, float[0,2] d) {
        t = Identity(s) r = Identity(q) f = Cast<to=1>(h) m = Neg(n) d = Neg(e)
        joined = ConcatFromSequence<axis=0>(q)
        a = Cast<to=16>(joined)
    }"""
    one, words = np.ones(1, np.float32), np.array(["é", ""], object)
    half, empty = np.array([1, 3], ml_dtypes.bfloat16), np.ones((0, 2), np.float32)
    outputs = session(text).run({"s": words, "q": [one, 3 * one], "h": half, "n": np.array(7), "e": empty})
    assert outputs.pop("r") == [one, 3 * one]
    expected = {"t": words, "a": half, "f": half.astype(np.float32), "m": np.array(-7), "d": empty}
    for name, value in expected.items():
        np.testing.assert_array_equal(outputs[name], value, strict=True)


def test_its_errors_are_classified_and_keep_private_values_out():
    with pytest.raises(UnsupportedModelError, match="imports opset 99"):
        session(DOUBLE, opset=99)
    lookup = session("(int64[1] i) => (float[1] y) { y = Gather(w, i) }", w=np.ones(2, np.float32))
    for private in (False, True):
        with pytest.raises(RunError, match="Gather") as caught:
            lookup.run({"i": np.array([987654])}, private=private)
        assert ("987654" in str(caught.value)) is not private


def test_sessions_share_one_process_and_its_crash_is_an_error():
    doubling, negating = session(DOUBLE), session(DOUBLE.replace("Add(x, x)", "Neg(x)"))
    (process,) = (
        one for one in psutil.Process().children() if any("native.py" in word for word in one.cmdline())
    )
    del negating
    np.testing.assert_array_equal(doubling.run({"x": X})["y"], 2 * X)
    process.send_signal(signal.SIGTERM)
    with pytest.raises(RunError, match=r"crashed \(Terminated"):
        doubling.run({"x": X})
    np.testing.assert_array_equal(session(DOUBLE).run({"x": X})["y"], 2 * X)


@pytest.mark.parametrize(
    ("limits", "count", "words"),
    [(Limits(0.2, 2**32), 1, "timed out"), (Limits(60, 400 * 2**20), 10**8, "memory limit")],
)
def test_the_sandboxs_limits_hold_it_too(limits, count, words):
    with Sandbox() as sandbox:
        process = psutil.Process(sandbox.call(Limits(60, 2**32), load_elsewhere, ENDLESS))
        with pytest.raises(SandboxError, match=words):
            sandbox.call(limits, run_elsewhere, {"n": np.array([count])})
    with suppress(psutil.NoSuchProcess):
        with suppress(psutil.TimeoutExpired):  # Where nothing reaps orphans, it stays as a zombie.
            process.wait(0.3)
        assert process.status() == psutil.STATUS_ZOMBIE


def test_an_environment_that_cannot_run_models_is_an_obstacle(tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    assert "does not start: No such file" in obstacle_to(Target(python=tmp_path / "none")).cause
    assert "cannot import onnxruntime" in obstacle_to(Target(python=tmp_path / "bare/bin/python")).cause
    assert obstacle_to(ELSEWHERE) is None


def test_only_another_environment_is_described_with_its_version(tmp_path):
    try:
        here, elsewhere = (device_of(tmp_path.name, target) for target in (Target(), ELSEWHERE))
    finally:
        close_workspace(tmp_path.name)
    assert (here, elsewhere) == (
        describe_device("cpu"),
        f"{here} with ONNX Runtime {onnxruntime.__version__}",
    )


def test_the_setting_is_an_absolute_path_that_keeps_its_case(tmp_path):
    settings = load_settings(write(tmp_path / "assay.toml", '[targets.old]\npython = "/Old/bin/python"'))
    assert Target.named(settings, settings.targets["old"]).python == Path("/Old/bin/python")
    with pytest.raises(UsageError, match="absolute path"):
        TargetSettings(python="old/bin/python")


def test_the_interface_and_the_index_import_neither_the_runtime_nor_onnx_ir():
    modules = "sys, assay.runtime.engines, assay.runtime.randomness"
    code = f"import {modules}; sys.exit('onnxruntime' in sys.modules or 'onnx_ir' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
