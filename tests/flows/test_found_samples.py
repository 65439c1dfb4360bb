"""Nights over models whose samples lie beside them under other names than samples.npz."""

import numpy as np
import pytest

import assay
from assay import Settings
from assay.storage.backends.s3.backend import S3Backend
from tests.fleets import DOUBLE, X, files_of, model, save, tar_gz, upload, write
from tests.tasks.convert.test_samples import polygraphy

pytestmark = pytest.mark.usefixtures("warm_sandboxes")

ONE = Settings(workers=1)
TEXTS = {
    "twins/other.onnx": "(float[N,3] x) => (float[N,3] y) { y = Sum(x, x, x) }",
    "pair/decoder.onnx": "(int64[2] ids) => (int64[2] z) { z = Neg(ids) }",
    "bare/model.onnx": "(float[N,3] x, float[4,3] weight) => (float[N,4] y) {y = Gemm<transB=1>(x, weight)}",
}
WEIGHTS = np.random.default_rng(0).normal(size=(2**18, 3)).astype(np.float32)
EXPECTED = {
    "right/model.onnx": ("pass", True, 0),
    "right/model_int8.onnx": ("pass", True, 0),
    "wrong/model.onnx": ("fail", True, 0),
    "half/model.onnx": ("pass", False, 1),
    "twins/net.onnx": ("pass", True, 0),
    "twins/other.onnx": ("inconclusive", True, 0),
    "pair/encoder.onnx": ("pass", True, 0),
    "pair/decoder.onnx": ("pass", False, 0),
    "unrelated/model.onnx": ("pass", False, 0),
    "bare/model.onnx": ("pass", True, 0),
    "packed.tar.gz/model.onnx": ("pass", True, 0),
}


def plant(fleet, *, samples):
    for name in EXPECTED.keys() - {"packed.tar.gz/model.onnx"}:
        save(fleet, model(TEXTS.get(name, DOUBLE)), name=name)
    saved = polygraphy("feeds", "results") if samples else {}
    write(fleet / "packed.tar.gz", tar_gz({"model.onnx": model().SerializeToString(), **saved}))
    if samples:
        np.savez(fleet / "right/io.npz", x=X, y=2 * X + 0.5)
        write(fleet / "right/data.json", '{"atol": 1}')
        write(fleet / "wrong/input_0.bin", X.tobytes())
        np.save(fleet / "wrong/output_0.npy", 3 * X)
        np.savez(fleet / "half/io.npz", x=np.float64(X))
        np.savez(fleet / "twins/io.npz", x=X, y=2 * X)
        np.savez(fleet / "pair/io.npz", x=X, y=2 * X)
        np.savez(fleet / "bare/io.npz", x=X, weight=WEIGHTS[:4], y=X @ WEIGHTS[:4].T)
        np.savez(fleet / "unrelated/layers.npz", w=WEIGHTS)
        write(fleet / "unrelated/speakers.bin", WEIGHTS.tobytes())
    return fleet


def summary(run):
    return {one.model: (one.status, one.compared, len(one.warnings)) for one in run.models}


@pytest.fixture(scope="module")
def nights(tmp_path_factory):
    """On made-up inputs; with the samples; and after one of those has changed."""
    fleet, store = tmp_path_factory.mktemp("fleet"), tmp_path_factory.mktemp("store")
    runs = [assay.nightly(plant(fleet, samples=samples), store, settings=ONE) for samples in (False, True)]
    np.save(fleet / "wrong/output_0.npy", 2 * X)
    return fleet, store, [*runs, assay.nightly(fleet, store, settings=ONE)]


def test_only_a_model_that_contradicts_its_new_samples_regresses(nights):
    second = nights[2][1]
    assert (summary(second), second.warnings) == (EXPECTED, ())
    assert [one.model for one in second.regressions] == ["wrong/model.onnx"]


def test_a_changed_file_runs_its_model_again_and_no_other(nights):
    third = nights[2][2]
    assert [one.model for one in third.models if not one.cached] == ["wrong/model.onnx"]
    assert (summary(third), third.exit_code) == (EXPECTED | {"wrong/model.onnx": ("pass", True, 0)}, 0)


def test_weights_beside_a_model_are_not_stored(nights):
    assert not any(WEIGHTS[:4].tobytes() in content for content in files_of(nights[1]).values())


def test_run_and_compare_say_what_the_nightly_says(nights):
    (nightly,) = (one for one in nights[2][1].models if one.model == "half/model.onnx")
    half = nights[0] / "half/model.onnx"
    assert assay.run(half).warnings == assay.compare(half, half).warnings == nightly.warnings


def test_s3_gives_the_same_and_fetches_little_of_an_unrelated_file(tmp_path, minio, bucket, monkeypatch):
    fetched, download, read_part = [], S3Backend.download, S3Backend.read_part

    def counted_download(self, entry, *arguments):
        fetched.append(entry.size)
        return download(self, entry, *arguments)

    def counted_read(self, *arguments):
        fetched.append(len(data := read_part(self, *arguments)))
        return data

    monkeypatch.setattr(S3Backend, "download", counted_download)
    monkeypatch.setattr(S3Backend, "read_part", counted_read)
    upload(minio, f"{bucket}/fleet", plant(tmp_path / "fleet", samples=True))
    assert summary(assay.nightly(f"{bucket}/fleet", tmp_path / "store", settings=ONE)) == EXPECTED
    assert 0 < sum(fetched) < WEIGHTS.nbytes / 5
