"""Whole commands on a stand-in for a GPU. Each fault costs new processes, so one test plays several."""

import json
from types import SimpleNamespace

import pytest
from onnx.reference import ReferenceEvaluator

import assay
from assay.cli import main
from assay.errors import OutsideFaultError
from assay.fidelity.results import Provenance, Status, TargetResult
from assay.fidelity.side_by_side import Compared
from assay.runtime.engines import load
from assay.runtime.sandbox.parent import Limits, SandboxError
from assay.runtime.target import Target
from assay.tasks.records import Outcome
from assay.tasks.worker.device_work import DeviceWork
from assay.tasks.worker.workspace import close_workspace
from tests.fleets import X, model, save, write
from tests.gpu import against_the_cpu, overflow
from tests.gpu.record import record_of
from tests.runtime import stand_in_gpu as real
from tests.runtime.device_faults import negate_on

ON_CUDA = assay.Settings(workers=1, device="cuda", probes=False)
LIMITS = Limits(60, 2**32)


@pytest.fixture(scope="module")
def installed(tmp_path_factory, warm_sandboxes):
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("NVIDIA_TF32_OVERRIDE", raising=False)
        yield real.in_sandboxes(tmp_path_factory.mktemp("gpu"), patch)


@pytest.fixture
def gpu(installed):
    installed.mend()
    return installed


@pytest.fixture
def work(request):
    yield DeviceWork(run_id := request.node.nodeid)
    close_workspace(run_id)


def unary(operator):
    return model(f"(float[N,3] x) => (float[N,3] y) {{ y = {operator}(x) }}")


def night(root, settings=ON_CUDA):
    run = assay.nightly(root / "fleet", root / "store", settings=settings)
    return run, {one.model.removesuffix("/model.onnx"): one for one in run.models}


def test_the_checks_for_a_real_gpu_pass_on_a_sound_one_and_fail_on_one_that_is_wrong(gpu, tmp_path, capsys):
    def command(*arguments):
        return main([*map(str, arguments), "--json"]), json.loads(capsys.readouterr().out)

    save(tmp_path / "real/sound", unary("Abs"))
    save(tmp_path / "real/wrong", unary("Neg"))
    gpu.fails("", having="Neg")
    fleet = against_the_cpu.without_noise(tmp_path / "real", tmp_path / "fleet")
    results = against_the_cpu.nights(command, fleet, tmp_path)
    (problem,) = against_the_cpu.problems(results, exact=list(results))
    assert problem.startswith("wrong/model.onnx: inconclusive on the CPU, with CUDA as a target.")

    properties = [("device", "cuda (L4)"), ("rows", against_the_cpu.rows_of(results))]
    report = pytest.TestReport(
        "fleet", ("", 0, "test_fleet"), {}, "failed", None, "call", user_properties=properties
    )
    record = record_of([report])
    assert "on cuda (L4): 1 failed.\n\n- `test_fleet` failed." in record
    assert "| sound/model.onnx | pass | pass | 300.0 dB | 1 of 1 |" in record
    assert record_of([pytest.TestReport("fleet", ("", 0, ""), {}, "skipped", None, "setup")]) == ""


def test_the_account_of_overflow_agrees_with_real_float16_and_not_with_the_cpu_provider():
    in_float16 = overflow.findings(lambda path, inputs: ReferenceEvaluator(str(path)).run(None, inputs)[0])
    in_float32 = overflow.findings(lambda path, inputs: load(path, Target()).run(inputs)["y"])
    assert overflow.disagreements(in_float16) == []
    assert overflow.disagreements(in_float32) == [name for name, case in overflow.CASES.items() if case[2]]


def test_a_gpu_that_breaks_in_the_night_judges_no_model_and_the_next_night_does(gpu, tmp_path):
    save(tmp_path / "fleet/a", x=X, y=2 * X)
    save(tmp_path / "fleet/b", unary("Neg"))
    gpu.fails(real.CUDNN_FE, having="Neg", then="break")
    run, results = night(tmp_path)
    assert (run.exit_code, results["b"].status, results["b"].outside_fault) == (2, "skipped", True)
    assert "CUDNN_FE failure 11" in results["b"].message
    gpu.mend()
    run, results = night(tmp_path)
    assert (run.exit_code, results["b"].status, results["b"].cached) == (0, "pass", False)


def test_what_a_gpus_wrong_numbers_said_of_a_model_is_not_reused(gpu, tmp_path):
    save(tmp_path / "fleet/a", unary("Neg"), x=X, y=-X)
    save(tmp_path / "fleet/b", x=X, y=2 * X)
    write(tmp_path / "fleet/c/model.onnx", b"no model")
    gpu.fails("", having="Neg")
    assert night(tmp_path)[1]["a"].status == "fail"
    gpu.mend()
    _, results = night(tmp_path)
    assert (results["a"].status, results["b"].cached, results["c"].cached) == ("pass", True, True)


@pytest.mark.parametrize(("device", "is_lasting"), [("cuda (L4; x86_64)", False), ("cpu (x86_64)", True)])
def test_nor_is_a_doubt_about_a_target_on_a_gpu(device, is_lasting):
    target = TargetResult(name="other", status=Status.INCONCLUSIVE, device=device)
    result = SimpleNamespace(
        status=target.status, provenance=Provenance(), targets=(target,), drift=None, baseline=None
    )
    assert Outcome(None, result, is_judged=True).is_lasting is is_lasting


def test_tensorrt_gets_a_process_that_has_had_tf32_off_from_its_start(gpu, work):
    work.contain(LIMITS, negate_on, Target("cuda"), Target("cuda", provider=real.TENSORRT))
    assert [(provider, override) for provider, _, override in gpu.loads()[-2:]] == [
        (real.CUDA, "0"),
        (real.TENSORRT, "0"),
    ]


def test_a_refusal_that_the_cpu_cannot_confirm_is_not_reused(gpu, tmp_path):
    save(tmp_path / "fleet/a", unary("Neg"))
    gpu.fails(real.LACKING, having="Neg", at="load", on_cpu=True)
    gpu.fails(real.UNHEARD_OF, having="Neg")
    assert night(tmp_path)[1]["a"].status == "skipped"
    gpu.mend()
    assert night(tmp_path)[1]["a"].status == "pass"


def test_on_a_sound_gpu_a_model_that_only_the_cpu_runs_is_an_error(gpu, tmp_path):
    save(tmp_path / "fleet/a", unary("Neg"))
    gpu.fails(real.CUDNN_FE, having="Neg")
    run, results = night(tmp_path)
    assert (run.exit_code, results["a"].status) == (1, "error")
    assert "CUDNN_FE failure 11" in results["a"].message


def test_a_new_process_tells_a_model_that_spoils_its_own_from_a_gpu_that_is_lost(gpu, work):
    gpu.fails(real.ILLEGAL_ACCESS, having="Neg", then="spoil")
    with pytest.raises(SandboxError, match=r"failed on CUDA \(CUDA failure 700") as caught:
        work.contain(LIMITS, negate_on, Target("cuda"))
    assert (caught.value.crashed, caught.value.checkpoint, work.has_failed) == (True, "negating", True)
    gpu.mend()
    gpu.fails(real.ILLEGAL_ACCESS, having="Neg", then="crash")
    with pytest.raises(OutsideFaultError, match="CUDA has stopped working"):
        work.contain(LIMITS, negate_on, Target("cuda"))


@pytest.mark.parametrize(("running", "status"), [("candidate", "error"), ("baseline", "pass")])
def test_a_variant_answers_for_its_own_crash_beside_its_baseline(
    installed, tmp_path, monkeypatch, running, status
):
    def crash(*_):
        raise SandboxError("failed on CUDA", "", Compared(running=running), crashed=True)

    monkeypatch.setattr("assay.tasks.execute.baseline._compare", crash)
    save(tmp_path / "fleet/a")
    save(tmp_path / "fleet/a", name="model_fp16.onnx")
    variant = night(tmp_path, assay.Settings(workers=1, device="cpu", probes=False))[1]["a/model_fp16.onnx"]
    assert variant.status == status
    assert "failed on CUDA" in " ".join([variant.message, *variant.warnings])
