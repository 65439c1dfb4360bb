"""A bundle can hold, as a public reference, the rows that a lookup takes from its private table."""

import numpy as np
import pytest

import assay
from tests.fleets import files_of, model, save, tar_gz, write

TABLE = np.random.default_rng(5).normal(0, 1, (20, 8)).astype(np.float32)
IDS = np.int64([3, 11])
LOOKUP = "(int64[N] ids) => (float[N,8] y) { y = Gather(table, ids) }"
PRODUCT = "(float[N,20] x) => (float[N,8] y) { y = MatMul(x, table) }"


def imported(folder, proto, **samples):
    assay.import_model(save(folder.with_name("source"), proto, **samples), folder)
    return folder


@pytest.mark.parametrize("form", ["folder", "archive"])
def test_an_upload_refuses_it(tmp_path, monkeypatch, form):
    with monkeypatch.context() as patch:  # As the first release imported it.
        patch.setattr("assay.formats.origins.models.OnnxOrigins.holding_weights", lambda *_: frozenset())
        path = imported(tmp_path / "bundle", model(LOOKUP, table=TABLE), ids=IDS, y=TABLE[IDS])
    if form == "archive":
        public = {name: data for name, data in files_of(path).items() if not name.startswith("private/")}
        path = write(tmp_path / "bundle.tar.gz", tar_gz(public))
    (failure,) = assay.upload(path, tmp_path / "store").failures
    assert (failure.invalid, "values of its private weights" in failure.message) == (True, True)
    assert TABLE[3].tobytes() not in b"".join(files_of(tmp_path / "store").values())
    assert not assay.upload(path, tmp_path / "store", settings=assay.Settings(publish_weights=True)).failures


def test_an_upload_takes_an_ordinary_reference_and_a_new_import(tmp_path):
    x = np.random.default_rng(6).normal(0, 1, (2, 20)).astype(np.float32)
    imported(tmp_path / "a/bundle", model(PRODUCT, table=TABLE), x=x, y=x @ TABLE)
    imported(tmp_path / "b/bundle", model(LOOKUP, table=TABLE), ids=IDS, y=TABLE[IDS])
    assert not assay.upload([tmp_path / "a/bundle", tmp_path / "b/bundle"], tmp_path / "store").failures
    assert TABLE[3].tobytes() not in b"".join(files_of(tmp_path / "store").values())
