"""A result is reused only while everything that could change it is the same."""

import os
import shutil
import signal
import subprocess
import sys
import time
from datetime import datetime, timedelta

import numpy as np
import pyarrow.parquet as pq
import pytest
from msgspec.structs import replace

import assay
from assay import ModelSettings, Settings
from assay.flows.cluster.pool import Runtime
from assay.storage.store import blob_key
from tests.fleets import ENDLESS, X, files_of, model, save, save_with_data, tar_gz, upload, write

pytestmark = pytest.mark.usefixtures("warm_sandboxes")

W = np.float32([[0.3, 1, 2], [3, 0.4, 5], [6, 7, 0.8]])
MATMUL = "(float[N,3] x) => (float[N,3] y) { y = MatMul(x, w) }"
GATHER = "(float[N,3] x) => (float[N,3] y) { y = Gather<axis=1>(x, w) }"


def linear(w=W):
    return model(MATMUL, w=np.float32(w))


def fresh(run):
    return {result.model for result in run.models if not result.cached}


def overwrite(path, content):
    """As `cp -p` would: the same inode and modification time."""
    before = path.stat()
    path.write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def archive(w):
    return tar_gz({"model.onnx": linear(w).SerializeToString()})


@pytest.fixture(scope="module")
def nights(tmp_path_factory):
    """Between the second night and the third, each folder changes in the way that it is named for."""
    fleet, store = tmp_path_factory.mktemp("fleet"), tmp_path_factory.mktemp("store")
    names = "nothing bytes samples tolerances new-samples baseline variant settings accepted"
    for name in names.split():
        save(fleet / name, linear(), **({} if name == "new-samples" else {"x": X, "y": X @ W}))
    for name in ("baseline", "variant"):
        save(fleet / name, linear(), name="model_int8.onnx")
    for name in ("data", "late-data"):
        save_with_data(fleet / name, linear())
    late = (fleet / "late-data/weights/all.bin").rename(fleet / "late.bin")
    save(fleet / "peers", linear(), name="a.onnx", x=X, y=X @ W)
    save(fleet / "peers", model("(int64[1] n) => (int64[1] m) { m = Neg(n) }"), name="b.onnx")
    (fleet / "link").mkdir()
    (fleet / "link/model.onnx").symlink_to(write(fleet / "blobs/0", linear()))
    write(fleet / "archive.tar.gz", archive(W))
    write(fleet / "same.tar.gz", archive(W))
    write(fleet / "empty/model.onnx", b"")
    save(fleet / "error", model(GATHER, w=np.array([0, 1, 7])), x=X)
    runs = [assay.nightly(fleet, store), assay.nightly(fleet, store)]

    overwrite(fleet / "bytes/model.onnx", linear(W.T).SerializeToString())
    overwrite(fleet / "blobs/0", linear(W.T).SerializeToString())
    overwrite(fleet / "data/weights/all.bin", W.T.tobytes())
    late.rename(fleet / "late-data/weights/all.bin")
    np.savez(fleet / "samples/samples.npz", x=X, y=X)
    np.savez(fleet / "new-samples/samples.npz", x=X, y=X)
    write(fleet / "tolerances/data.json", '{"rtol": 0.5}')
    save(fleet / "baseline", linear(W.T))
    save(fleet / "variant", linear(W.T), name="model_int8.onnx")
    save(fleet / "peers", linear(), name="b.onnx")
    write(fleet / "archive.tar.gz", archive(W.T))
    assay.accept(store, "accepted/model.onnx")
    settings = Settings(models={"settings": ModelSettings(rtol=0.5)})
    return store, [*runs, *(assay.nightly(fleet, store, settings=settings) for _ in range(2))]


def test_an_unchanged_night_repeats_every_result_but_an_error(nights):
    store, (first, second, third, fourth) = nights
    assert len(fresh(first)) == len(first.models)
    for before, after in ((first, second), (third, fourth)):
        assert fresh(after) == {"error/model.onnx"}
        assert after.regressions == before.regressions
        reused = [replace(result, cached=False) for result in after.models if result.cached]
        assert reused == [
            replace(result, cached=False) for result in before.models if result.status != "error"
        ]
        old, new = (pq.read_table(store / run.metrics) for run in (before, after))
        columns = ["model", "status", "example", "output", "comparison", "metric", "value", "limit", "passed"]
        assert str(new.select(columns).to_pylist()) == str(old.select(columns).to_pylist())
        assert {row["cached"] for row in new.to_pylist() if row["status"] != "error"} == {True}


def test_each_change_runs_its_own_models_again_and_no_others(nights):
    third = nights[1][2]
    statuses = {result.model: result.status for result in third.models if not result.cached}
    assert statuses == {
        "bytes/model.onnx": "fail",
        "link/model.onnx": "regressed",
        "data/model.onnx": "regressed",
        "late-data/model.onnx": "pass",
        "samples/model.onnx": "fail",
        "new-samples/model.onnx": "fail",
        "tolerances/model.onnx": "pass",
        "baseline/model.onnx": "fail",
        "baseline/model_int8.onnx": "fail",
        "variant/model_int8.onnx": "fail",
        "peers/a.onnx": "pass",
        "peers/b.onnx": "regressed",
        "archive.tar.gz/model.onnx": "regressed",
        "settings/model.onnx": "pass",
        "error/model.onnx": "error",
    }
    drifted = {
        regression.model.partition("/")[0] for regression in third.regressions if regression.kind == "drift"
    }
    assert drifted == {"link", "data", "peers", "archive.tar.gz"}


@pytest.fixture
def settled(tmp_path):
    save(tmp_path / "fleet", linear(), x=X)
    write(tmp_path / "fleet/same.tar.gz", archive(W))
    write(tmp_path / "fleet/config.json", "{}")
    assay.nightly(tmp_path / "fleet", tmp_path / "store")
    return lambda **options: assay.nightly(tmp_path / "fleet", tmp_path / "store", **options)


def test_an_unchanged_fleet_needs_no_cluster_and_no_read(settled, monkeypatch):
    monkeypatch.setattr(
        "assay.flows.cluster.dispatch.open_cluster", lambda *_: pytest.fail("A cluster was started.")
    )
    monkeypatch.setattr("assay.tasks.ingest.listing.look_inside", lambda *_: pytest.fail("A file was read."))
    assert fresh(settled(settings=Settings(workers=5, cache_size=0))) == set()


def test_what_bears_on_every_model_runs_them_all_again(settled, monkeypatch):
    def runtime(version, machine):
        return lambda *_: Runtime("cpu", version, (machine,))

    class NextWeek(datetime):
        @classmethod
        def now(cls, zone):
            return datetime.now(zone) + timedelta(days=7)

    assert len(fresh(settled(full=True))) == 2
    for name, replacement in [
        ("assay.flows.cluster.pool.probe_runtime", runtime("9.0", "cpu (old)")),
        ("assay.flows.cluster.pool.probe_runtime", runtime("9.1", "cpu (old)")),
        ("assay.flows.cluster.pool.probe_runtime", runtime("9.1", "cpu (new)")),
        ("assay.tasks.cache.keys.software_stamp", lambda: "another release"),
        ("assay.flows.nightly.datetime", NextWeek),
    ]:
        monkeypatch.setattr(name, replacement)
        assert (len(fresh(settled())), fresh(settled())) == (2, set()), name
    assert len(fresh(settled(settings=Settings(publish_weights=True)))) == 2


def test_accepting_a_result_runs_it_against_the_new_accepted_outputs(settled, tmp_path):
    save(tmp_path / "fleet", linear(W.T))
    assert settled().regressions
    assay.accept(tmp_path / "store")
    run = settled()
    assert (fresh(run), run.regressions) == ({"model.onnx"}, ())


def test_a_damaged_run_is_not_reused(settled, tmp_path):
    (metrics,) = (tmp_path / "store/metrics").rglob("*.parquet")
    metrics.write_bytes(metrics.read_bytes()[:-20])
    assert len(fresh(settled())) == 2


def test_s3_sources_are_told_apart_by_their_etags(tmp_path, minio, bucket):
    def night(w):
        save(tmp_path / "a", linear())
        save(tmp_path / "b", linear(w))
        upload(minio, f"{bucket}/fleet", tmp_path)
        return fresh(assay.nightly(f"{bucket}/fleet", f"{bucket}/store"))

    night(W)
    assert night(W.T) == {"b/model.onnx"}


def test_a_killed_nightly_keeps_its_finished_work(tmp_path):
    fleet, store = tmp_path / "fleet", tmp_path / "store"
    save(fleet / "endless", model(ENDLESS), x=X)
    save(fleet / "fails", linear(), x=X, y=X)
    save(fleet / "passes", linear(), x=X, y=X @ W)
    command = [sys.executable, "-m", "assay", "nightly", fleet, "--store", store, "--workers", "2"]
    with subprocess.Popen(command, env=os.environ | {"TMPDIR": str(tmp_path)}) as process:
        try:
            while len(list(store.glob("progress/*/*/*.msgpack"))) < 2:
                assert process.poll() is None
                time.sleep(0.1)
        finally:
            process.send_signal(signal.SIGKILL)
    save(fleet / "endless", linear())
    run = assay.nightly(fleet, store)
    assert [(result.status, result.cached, result.version) for result in run.models] == [
        ("fail", True, "r1"),
        ("pass", False, "r1"),
        ("pass", True, "r1"),
    ]
    assert len(pq.read_table(store / run.metrics, filters=[("metric", "==", "max_abs")])) == 2
    assert not files_of(store / "progress")


def test_finished_work_whose_files_are_gone_is_done_again(tmp_path):
    def stop(stage, done, total):
        if (stage, done) == ("check", total):
            raise KeyboardInterrupt

    save(tmp_path / "fleet", linear(), x=X, y=X @ W)
    with pytest.raises(KeyboardInterrupt):
        assay.nightly(tmp_path / "fleet", tmp_path / "store", progress=stop)
    assert files_of(tmp_path / "store/progress")
    shutil.rmtree(tmp_path / "store/blobs")
    (result,) = assay.nightly(tmp_path / "fleet", tmp_path / "store").models
    assert not result.cached
    assert (tmp_path / "store" / blob_key(result.examples[0].outputs["y"].digest)).exists()
