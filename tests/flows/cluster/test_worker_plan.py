import pytest

import assay
from assay.flows.cluster.worker_plan import plan_workers
from tests.fleets import write


@pytest.fixture
def smi(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return lambda script: write(tmp_path / "nvidia-smi", f"#!/bin/sh\n{script}\n").chmod(0o755)


@pytest.mark.parametrize(
    ("visible", "gpus"),
    [
        (None, ["GPU-aa", "GPU-bb", "GPU-cc"]),
        ("2,0", ["GPU-cc", "GPU-aa"]),
        ("GPU-b", ["GPU-bb"]),
        ("1,7,0", ["GPU-bb"]),
        ("MIG-dd", ["MIG-dd"]),
        ("", [None]),
        ("-1", [None]),
    ],
)
def test_each_visible_gpu_gets_a_worker_and_a_share_of_the_machine(smi, monkeypatch, visible, gpus):
    smi("echo '0, GPU-aa'; echo '1, GPU-bb'; echo '2, GPU-cc'")
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    plans = plan_workers("box", "auto", 8, 600)
    assert [plan.gpu for plan in plans] == gpus
    assert (sum(plan.slots for plan in plans), sum(plan.memory for plan in plans)) == (8, 600)


def test_device_cpu_leaves_the_gpus_alone_and_splits_many_cores(smi):
    smi("echo '0, GPU-aa'")
    plans = plan_workers("box", "cpu", 20, 600)
    assert [(plan.name, plan.slots, plan.gpu) for plan in plans] == [
        ("box-cpu0", 7, None),
        ("box-cpu1", 7, None),
        ("box-cpu2", 6, None),
    ]


@pytest.mark.parametrize(
    ("script", "cause"), [(None, "not on the PATH"), ("echo 'No devices were found'; exit 6", "No devices")]
)
def test_device_cuda_without_a_gpu_names_the_cause(smi, script, cause):
    if script:
        smi(script)
    with pytest.raises(assay.UsageError, match=cause):
        plan_workers("box", "cuda", 1, 1)
    assert plan_workers("box", "auto", 1, 1)[0].gpu is None
