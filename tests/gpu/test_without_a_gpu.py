"""The GPU build lists CUDA where there is no GPU, and then runs on the CPU without a word."""

from importlib import metadata

from tests.fleets import X, save, write


def test_a_session_that_fell_back_is_refused(blind):
    done = blind.python(
        "-c",
        "import onnxruntime; from assay.runtime.engines import load; from tests.fleets import model;"
        "from assay.runtime.target import CUDA, Target;"
        "print(CUDA in onnxruntime.get_available_providers());"
        "load(model().SerializeToString(), Target('cuda'))",
    )
    assert done.stdout == "True\n"
    assert "OutsideFaultError: The device does not work" in done.stderr


def test_cuda_exits_2_with_the_cause_and_records_no_run(blind, tmp_path):
    save(tmp_path / "fleet")
    config = write(tmp_path / "assay.toml", '[targets.gpu]\nprovider = "cuda"')
    for flags in (["--device", "cuda"], ["--device", "cpu", "--config", config]):
        code, error = blind.assay("nightly", tmp_path / "fleet", "--store", tmp_path / "store", *flags)
        assert (code, error.count("\n")) == (2, 1)
        assert "NVIDIA driver" in error
    assert not list(tmp_path.glob("store/runs/*"))


def test_auto_takes_the_cpu_and_says_why(blind, tmp_path):
    save(tmp_path / "fleet", x=X, y=2 * X)
    code, run = blind.assay("nightly", tmp_path / "fleet", "--store", tmp_path / "store")
    (result,) = run["models"]
    assert (code, run["device"], result["status"], result["placement"]) == (0, "cpu", "pass", None)
    assert result["provenance"]["device"].startswith("cpu")
    assert "NVIDIA driver" in run["device_reason"]


def test_doctor_finds_both_wheels_or_else_the_missing_driver(blind):
    code, found = blind.assay("doctor", "--device", "cuda")
    (fault,) = (check for check in found["checks"] if check["health"] == "fault")
    has_both = any(metadata.distributions(name="onnxruntime"))
    assert code == 1
    assert ("installed together" if has_both else "NVIDIA driver") in fault["message"]
