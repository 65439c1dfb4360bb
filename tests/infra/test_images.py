"""What the Dockerfile and the Compose file promise, tried as far as that goes with no Docker engine."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml

import assay
from assay.errors import UnsupportedModelError
from assay.flows.cluster import worker_plan
from assay.flows.prefect.server import LEASES_ON_DISK
from assay.runtime.engines import load
from assay.runtime.target import Target
from assay.tasks.records import Problem
from tests.fleets import model, write

INFRA = Path(__file__).resolve().parents[2] / "infra"
SERVICES = yaml.safe_load((INFRA / "compose.yaml").read_text())["services"]
DOCKERFILE = (INFRA / "Dockerfile").read_text().replace("\\\n", "")
STAGES = {
    name: (base, body)
    for base, name, body in re.findall(r"^FROM (\S+) AS (\S+)$(.*?)(?=^FROM|\Z)", DOCKERFILE, re.M | re.S)
}
# The real one loads the driver's library, and says this when it is not on the search path.
NVIDIA_SMI = """#!/bin/sh
IFS=:
for folder in $LD_LIBRARY_PATH; do
    [ -e "$folder/libnvidia-ml.so.1" ] && echo '0, GPU-aa' && exit
done
echo "NVIDIA-SMI couldn't find libnvidia-ml.so library in your system."
exit 12
"""
LOWERING = '(string[2] x) => (string[2] y) { y = StringNormalizer<case_change_action = "LOWER">(x) }'


def instructions(stage, keyword):
    """The words of each such instruction, with those of the stages that it builds on."""
    base, body = STAGES[stage]
    own = [shlex.split(line) for line in re.findall(rf"^{keyword} (.*)", body, re.M)]
    return [*(instructions(base, keyword) if base in STAGES else ()), *own]


def environment_of(stage):
    variables = {"PATH": "/usr/local/bin:/usr/bin"}
    for words in instructions(stage, "ENV"):
        for name, _, value in (word.partition("=") for word in words):
            variables[name] = value.replace("$PATH", variables["PATH"])
    return variables


def test_every_service_builds_a_stage_of_the_dockerfile_under_a_tag_of_its_own():
    assert [name for name, service in SERVICES.items() if "image" in service] == []
    assert {service["build"]["target"] for service in SERVICES.values()} == {"cpu", "cuda", "minio"}
    assert {"cpu", "cuda", "minio"} <= STAGES.keys()


def test_the_health_check_of_minio_passes_on_the_real_server(minio):
    _, _, *arguments = SERVICES["minio"]["healthcheck"]["test"]
    arguments = [word.replace("http://127.0.0.1:9000", minio.endpoint) for word in arguments]
    assert minio.endpoint in arguments[-1]
    assert subprocess.run([sys.executable, *arguments]).returncode == 0


def test_the_prefect_service_keeps_its_leases_on_its_volume():
    assert LEASES_ON_DISK in SERVICES["prefect"]["environment"].items()
    assert f"prefect:{environment_of('cpu')['PREFECT_HOME']}" in SERVICES["prefect"]["volumes"]


def test_the_gpu_image_finds_a_driver_that_is_mounted_as_on_gke(tmp_path, monkeypatch):
    driver = tmp_path / "usr/local/nvidia"
    write(driver / "bin/nvidia-smi", NVIDIA_SMI).chmod(0o755)
    write(driver / "lib64/libnvidia-ml.so.1", "")
    monkeypatch.setattr(worker_plan, "_MOUNTED_DRIVER", driver)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def gpus_in(stage):
        for name in ("PATH", "LD_LIBRARY_PATH"):
            folders = environment_of(stage).get(name, "").split(":")
            monkeypatch.setenv(name, ":".join(f"{tmp_path}{folder}" for folder in folders))
        return [plan.gpu for plan in worker_plan.plan_workers("pod", "cuda", 1, 1)]

    assert gpus_in("cuda") == ["GPU-aa"]
    with pytest.raises(assay.UsageError, match=r"driver is in .*/usr/local/nvidia.*PATH.*LD_LIBRARY_PATH"):
        gpus_in("cpu")


@pytest.mark.parametrize("stage", ["cpu", "cuda"])
def test_the_images_have_the_locales(stage):
    assert any("locales-all" in words for words in instructions(stage, "RUN"))


def test_doctor_asks_for_the_locale_that_a_string_normalizer_needs(tmp_path, checkup, monkeypatch):
    built_in = Path("/usr/lib/locale/C.utf8")
    if not built_in.is_dir() or built_in.with_name("en_US.utf8").exists():
        pytest.skip("this machine's locales cannot be hidden or stood in for")
    lowering = model(LOWERING).SerializeToString()
    monkeypatch.setenv("LOCPATH", str(tmp_path / "none"))  # It also hides the machine's archive of locales.
    assert checkup("locale").health == "warning"
    with pytest.raises(UnsupportedModelError, match=r"en_US\.UTF-8") as lacking:
        load(lowering, Target())
    assert Problem.of(lacking.value).is_transient

    monkeypatch.setenv("LOCPATH", str(tmp_path))
    (tmp_path / "en_US.UTF-8").symlink_to(built_in)
    assert checkup("locale").health == "ok"
    assert load(lowering, Target()).run({"x": np.array(["A", "b"], object)})["y"].tolist() == ["a", "b"]
