"""Data sets beside the models of a fleet, from night to night."""

import numpy as np
import pyarrow.parquet as pq
import pytest

import assay
from assay import ModelSettings, Settings
from assay.protocol.hashing import digest_file
from assay.tasks.evaluate import shards
from tests.evaluation.tables import LABELS, X, classifier, logits, metrics_of, written
from tests.fleets import files_of, save, upload, write

pytestmark = pytest.mark.usefixtures("in_process")

DATA = {"x": X, "labels": LABELS}
SETTINGS = Settings(
    workers=1,
    probes=False,
    models={
        "limited": ModelSettings(fidelity="accuracy >= 0.95"),
        "bare": ModelSettings(fidelity="accuracy >= 0.5"),
        "named": ModelSettings(data="../shared/rows.parquet", labels="truth"),
    },
)


def by_name(run):
    return {one.model.removesuffix("/model.onnx"): one for one in run.models}


@pytest.fixture(scope="module")
def nights(tmp_path_factory, in_process):
    fleet, store = tmp_path_factory.mktemp("fleet"), tmp_path_factory.mktemp("store")
    for name in ("better", "worse", "limited", "pair", "bad", "versions/1", "bare", "named", "both", "other"):
        save(fleet / name, classifier(0.2))
    for name in (
        "better/samples.npz",
        "worse/test.parquet",
        "limited/t.npz",
        "pair/t.npz",
        "versions/1/t.npz",
    ):
        written(fleet / name, **DATA)
    save(fleet / "pair", classifier(0.1), name="model_opt.onnx")
    save(fleet / "pair", classifier(0.5), name="model_O2.onnx")
    save(fleet / "versions/2", classifier(0.5))
    written(fleet / "bad/t.npz", x=X, labels=LABELS + 1)
    written(fleet / "shared/rows.parquet", x=X, truth=LABELS)
    written(fleet / "both/samples.npz", x=-X[:9], logits=logits(0.2)[:9], labels=LABELS[:9])
    written(fleet / "other/notes.parquet", text=["a", "b"])
    written(fleet / "other/classes.npz", labels=np.arange(8))
    runs = [assay.nightly(fleet, store, settings=SETTINGS)]
    save(fleet / "better", classifier(0.1))
    save(fleet / "worse", classifier(0.4))
    runs += [assay.nightly(fleet, store, settings=SETTINGS) for _ in range(2)]
    save(fleet / "better", classifier(0.2))
    return fleet, store, [*runs, assay.nightly(fleet, store, settings=SETTINGS)]


def test_the_first_night(nights):
    results = by_name(nights[2][0])
    assert {name: one.status for name, one in results.items() if one.status != "pass" or one.warnings} == {
        "bad": "invalid",
        "bare": "inconclusive",
        "both": "fail",
        "limited": "fail",
        "pair/model_O2.onnx": "fail",
        "versions/2": "fail",
    }
    assert "bad/t.npz: in the column 'labels', row " in results["bad"].message
    accuracy = pytest.approx((logits(0.2).argmax(axis=1) == LABELS).mean())
    assert [results[name].evaluations[0].metrics["accuracy"] for name in ("better", "worse", "named")] == [
        accuracy
    ] * 3
    assert (results["better"].compared, results["other"].evaluations) == (True, ())


def test_a_retrained_model_is_judged_by_its_labels_and_then_sets_the_standard(nights):
    _, second, third, fourth = nights[2]
    assert [(one.model, one.kind) for one in second.regressions] == [("worse/model.onnx", "drift")]
    assert "its accuracy went from" in second.regressions[0].message
    assert by_name(second)["better"].is_retrained
    assert all(one.cached for one in third.models)
    assert [one.model for one in fourth.regressions] == ["better/model.onnx", "worse/model.onnx"]


def test_the_metrics_are_in_parquet_by_digest_and_the_rows_are_not_in_the_store(nights):
    fleet, store, runs = nights
    rows = pq.read_table(
        store / runs[0].metrics, filters=[("metric", "=", "accuracy"), ("model", "=", "limited/model.onnx")]
    )
    (row,) = rows.to_pylist()
    assert (row["comparison"], row["limit"], row["passed"]) == ("labels", 0.95, False)
    assert row["data_digest"] == digest_file(fleet / "limited/t.npz")
    assert not any(X[1].tobytes() in content for content in files_of(store).values())


def test_a_report_applies_other_limits_to_the_stored_metrics(nights, tmp_path):
    stated = {
        "limited": ModelSettings(fidelity="accuracy >= 0.5"),
        "named": ModelSettings(fidelity="macro_f1 >= 0.99"),
    }
    report = assay.make_report(
        nights[1], run_id=nights[2][0].run_id, limits=Settings(models=stated), html=tmp_path / "r.html"
    )
    assert [by_name(report)[name].status for name in ("limited", "named")] == ["pass", "fail"]


def test_a_set_on_s3_is_cut_into_shards_that_add_up_to_the_same(tmp_path, minio, bucket, monkeypatch):
    for name, suffix in (("a", "npz"), ("b", "parquet")):
        save(tmp_path / "fleet" / name, classifier(0.2))
        save(tmp_path / "fleet" / name, classifier(0.3), name="model_opt.onnx")
        data = written(
            tmp_path / f"fleet/{name}/t.{suffix}",
            x=np.tile(X, (4, 1)),
            labels=np.tile(LABELS, 4),
            site=np.tile(LABELS % 2, 4),
        )
    write(tmp_path / "fleet/a/README.md", "")
    whole = assay.compare(data.with_name("model.onnx"), data.with_name("model_opt.onnx"))
    upload(minio, f"{bucket}/fleet", tmp_path / "fleet")
    monkeypatch.setattr(shards, "_SHARD_ROWS", 100)
    totals = {}
    settings = Settings(workers=1, probes=False)
    run = assay.nightly(
        f"{bucket}/fleet",
        tmp_path / "store",
        settings=settings,
        progress=lambda stage, _, total: totals.update({stage: total}),
    )
    assert totals["data"] == 4 * 3
    for name in "ab":
        (found,) = by_name(run)[f"{name}/model_opt.onnx"].evaluations
        assert found.metrics == pytest.approx(metrics_of(whole))
        assert (found.worst_rows, found.worst_slices) == (
            whole.evaluations[0].worst_rows,
            whole.evaluations[0].worst_slices,
        )


def test_without_publish_samples_no_label_id_or_slice_is_stored(tmp_path):
    save(tmp_path / "fleet", classifier(0.3))
    written(
        tmp_path / "fleet/t.npz",
        **DATA,
        id=[f"patient{n}" for n in range(len(X))],
        site=np.where(LABELS > 3, "ward-a", "ward-b"),
    )
    (result,) = assay.nightly(
        tmp_path / "fleet", tmp_path / "s", settings=Settings(workers=1, publish_samples=False)
    ).models
    assert len(result.evaluations[0].worst_rows) == 10
    assert "patient" not in repr(result)
    assert "ward-" not in repr(result)
