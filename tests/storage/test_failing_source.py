"""A nightly over an S3 source whose server keeps failing, for one model or for all."""

import pytest

import assay
from tests.fleets import X, save, upload
from tests.storage.proxy import refusal

MODELS = 12


@pytest.fixture
def night(minio, bucket, proxy, tmp_path):
    for number in range(MODELS):
        save(tmp_path / "fleet" / f"m{number}", x=X, y=2 * X)
    upload(minio, f"{bucket}/fleet", tmp_path / "fleet")

    def run(failing, times=10**6):
        proxy.disturb(
            lambda request: request.method == "GET" and failing in request.path.partition("?")[0],
            lambda _: refusal(500, "InternalError"),
            times,
        )
        return assay.nightly(f"{bucket}/fleet", tmp_path / "store", settings=assay.Settings(workers=1))

    return run


def test_one_object_costs_one_model_and_only_for_that_night(night):
    first, *others = sorted(night("/m3/model.onnx").models, key=lambda one: not one.outside_fault)
    assert (first.model, first.status, first.outside_fault) == ("m3/model.onnx", "skipped", True)
    assert "keeps failing with HTTP 500" in first.message
    assert [one.status for one in others] == ["pass"] * (MODELS - 1)

    # These outlast the retries of one request, and then pass.
    run = night("/m3/model.onnx", times=12)
    assert {one.status for one in run.models} == {"pass"}
    assert [one.model for one in run.models if not one.cached] == ["m3/model.onnx"]


def test_a_server_that_gives_no_object_blames_no_model(night, tmp_path):
    with pytest.raises(assay.StorageError, match="keeps failing with HTTP 500"):
        night("/model.onnx")
    assert not (tmp_path / "store/runs").exists()
