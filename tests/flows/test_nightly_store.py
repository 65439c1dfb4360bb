"""What a nightly leaves in the store, and what it never does."""

import base64
import hashlib
import io
import json
import tempfile

import numpy as np
import psutil
import pyarrow.parquet as pq
import pytest
from onnx import helper, numpy_helper

import assay
from assay import Settings
from tests.fleets import X, files_of, model, save, save_with_data, write

MATMUL = "(float[N,3] x) => (float[N,3] y) { y = MatMul(x, w) }"
SECRETS = np.random.default_rng(7).uniform(1, 2, (8, 3, 3)).astype(np.float32)
SECRET_WORD = "confidential-token"


def blob(store, digest):
    return (store / "blobs/sha256" / digest.removeprefix("sha256:")).read_bytes()


@pytest.fixture(scope="module")
def two_nights(tmp_path_factory):
    fleet, store = tmp_path_factory.mktemp("fleet"), tmp_path_factory.mktemp("store")
    save(fleet / "off-by-half", x=X, y=2 * X + 0.5)
    save(fleet / "no-samples")
    write(fleet / "empty.onnx", b"")
    first = assay.nightly(fleet, store)
    blobs = files_of(store / "blobs")
    return fleet, store, blobs, first, assay.nightly(fleet, store)


def test_parquet_has_a_row_for_each_measurement_and_each_model(two_nights):
    fleet, store, _, first, second = two_nights
    rows = pq.read_table(store / "metrics").to_pylist()
    assert {row["run_id"] for row in rows} == {first.run_id, second.run_id}
    rows = {(row["model"], row["metric"]): row for row in rows if row["run_id"] == first.run_id}
    assert rows["empty.onnx", None]["status"] == "invalid"
    assert rows["no-samples/model.onnx", "sqnr_db"]["compared"] is False
    assert rows["off-by-half/model.onnx", "max_abs"]["value"] == 0.5
    expected = {
        "started_at": first.started_at,
        "date": f"{first.started_at:%Y-%m-%d}",
        "status": "fail",
        "example": "samples.npz",
        "output": "y",
        "comparison": "reference",
        "value": 1,
        "limit": 0,
        "passed": False,
        "device": first.device,
        "model_digest": "sha256:"
        + hashlib.sha256((fleet / "off-by-half/model.onnx").read_bytes()).hexdigest(),
    }
    assert rows["off-by-half/model.onnx", "mismatch_fraction"].items() >= expected.items()


def test_the_workload_graph_samples_and_outputs_are_there_by_digest(two_nights, tmp_path):
    _, store, blobs, first, _ = two_nights
    assert all(name == f"sha256/{hashlib.sha256(content).hexdigest()}" for name, content in blobs.items())
    result = next(result for result in first.models if result.status == "fail")
    np.testing.assert_array_equal(
        np.load(io.BytesIO(blob(store, result.examples[0].outputs["y"].digest))), 2 * X
    )
    write(tmp_path / "workload.json", blob(store, result.workload))
    for name, digest in result.files.items():
        write(tmp_path / "objects" / name, blob(store, digest))
    report = assay.check(tmp_path)
    assert (report.valid, report.contract_digest) == (True, result.contract_digest)


def test_an_unchanged_fleet_adds_no_blob_even_with_made_up_inputs(two_nights):
    _, store, blobs, first, second = two_nights
    assert files_of(store / "blobs") == blobs
    assert (assay.load_run(store), assay.load_run(store, first.run_id)) == (second, first)


@pytest.mark.parametrize("blocked", ["blobs", "metrics"])
def test_a_run_whose_files_cannot_be_stored_does_not_exist(tmp_path, blocked):
    save(tmp_path / "fleet", x=X)
    write(tmp_path / "store" / blocked, b"in the way")
    with pytest.raises(assay.StorageError):
        assay.nightly(tmp_path / "fleet", tmp_path / "store")
    assert not (tmp_path / "store/runs").exists()


def test_a_model_replaced_during_the_run_gets_no_verdict_under_the_old_digest(tmp_path):
    save(tmp_path / "fleet", model("(float[N,3] x) => (float[N,3] y) { y = Neg(x) }"), x=X, y=2 * X)
    save(tmp_path / "fleet/steady")

    def replace_model(stage, done, total):
        if stage == "check" and not done:
            save(tmp_path / "fleet")

    result, _ = assay.nightly(tmp_path / "fleet", tmp_path / "store", progress=replace_model).models
    assert (result.status, result.outside_fault) == ("skipped", True)
    assert "changed during the run" in result.message


def test_a_hugging_face_cache_runs_and_leaves_nothing_behind(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    snapshot = tmp_path / "hub/models--a--b/snapshots/rev/onnx"
    save_with_data(snapshot, model(MATMUL, w=SECRETS[0]), "model.onnx_data")
    for number, path in enumerate(sorted(snapshot.iterdir())):
        write(snapshot / f"../../../blobs/{number}", path.read_bytes())
        path.unlink()
        path.symlink_to(f"../../../blobs/{number}")
    (snapshot / "gone.onnx").symlink_to("../../../blobs/gone")
    children = set(psutil.Process().children())
    gone, linked = assay.nightly(tmp_path / "hub", tmp_path / "store").models
    assert (linked.status, gone.status) == ("pass", "invalid")
    assert "a link that leads nowhere" in gone.message
    assert set(psutil.Process().children()) <= children
    assert sorted(path.name for path in tmp_path.iterdir()) == ["hub", "store"]


def secret_fleet(root):
    """Each of SECRETS lies in another kind of place. The last two are samples."""
    save(root / "initializer", model(MATMUL, w=SECRETS[0]), x=X)
    save_with_data(root / "external", model(MATMUL, w=SECRETS[1]))
    constant = model(MATMUL)
    constant.graph.node.insert(
        0, helper.make_node("Constant", [], ["w"], value=numpy_helper.from_array(SECRETS[2]))
    )
    save(root / "constant", constant, x=X)
    branch = "g () => (float[N,3] z) { z = MatMul(x, w) }"
    nested = model(
        f"(float[N,3] x, bool c) => (float[N,3] y) "
        f"{{ y = If(c) <then_branch={branch}, else_branch={branch}> }}"
    )
    for attribute in nested.graph.node[0].attribute:
        attribute.g.initializer.append(numpy_helper.from_array(SECRETS[3], "w"))
    save(root / "subgraph", nested)
    linear = model(
        "(float[N,3] x) => (float[N,3] y) { y = ai.onnx.ml.LinearRegressor<targets=3>(x) }",
        imports=', "ai.onnx.ml" : 3',
    )
    linear.graph.node[0].attribute.append(helper.make_attribute("coefficients", SECRETS[4].ravel().tolist()))
    save(root / "attribute", linear, x=X)
    quantized = "(int8[3] q) => (float[3] y) { y = DequantizeLinear(q, scale) }"
    save(root / "scale", model(quantized, scale=SECRETS[5, 0, 0]), q=np.array([3, 5, 7], np.int8))
    words = "(string[1] s) => (bool[1] y) { y = Equal(s, word) }"
    save(root / "vocabulary", model(words, word=np.array([SECRET_WORD], object)))
    save(
        root / "samples",
        model("(float[3,3] x) => (float[3,3] y) { y = Identity(x) }"),
        x=SECRETS[6],
        y=SECRETS[7],
    )


def leaks(store, run):
    """The indices of the SECRETS, and the word, that show in the store in any spelling."""
    stored = list(files_of(store).values())
    stored += [
        json.dumps(pq.read_table(store / "metrics").to_pylist(), default=str).encode(),
        repr(run).encode(),
    ]
    everything = b"\n".join(stored)

    def spellings(values):
        yield base64.b64encode(values.tobytes())[:16]
        for value in values.ravel():
            yield from (
                value.tobytes(),
                np.float64(value).tobytes(),
                str(value).encode(),
                repr(float(value)).encode(),
            )

    found = {
        index for index, values in enumerate(SECRETS) if any(one in everything for one in spellings(values))
    }
    return found | ({SECRET_WORD} if SECRET_WORD.encode() in everything else set())


@pytest.mark.parametrize(
    ("settings", "public"),
    [
        (Settings(), {6, 7}),
        (Settings(publish_samples=False), set()),
        (Settings(publish_weights=True, publish_samples=False), {0, 1, 2, 3, 4, 5, SECRET_WORD}),
    ],
    ids=["default", "private samples", "published weights"],
)
def test_no_private_value_reaches_the_store_as_bytes_or_as_text(tmp_path, settings, public):
    secret_fleet(tmp_path / "fleet")
    run = assay.nightly(tmp_path / "fleet", tmp_path / "store", settings=settings)
    assert [result.status for result in run.models] == ["fail"] + 7 * ["pass"]
    assert all(result.workload for result in run.models)
    assert leaks(tmp_path / "store", run) == public
