"""Verify and gc on both back ends, alone and beside writers."""

import json
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import assay
from assay.errors import DamagedError, StorageError
from assay.storage import collection, leases
from assay.storage.leases import collecting, writing
from assay.storage.store import Store
from tests.fleets import X, model, save
from tests.storage.proxy import refusal
from tests.storage.trees import digest, key_of, keys_in, plant, true_blobs

EAGER = {"delete": True, "grace_hours": 0}


@pytest.fixture
def store(location):
    return Store.open(location)


def value(data, **more):
    return {"digest": digest(data), "format": "npy", **more}


def add_run(store, day, output, *, source="fleet", accepted=None, **more):
    """The records of a run of so many days ago, with its history. Returns its id."""
    started = datetime.now(UTC) - timedelta(days=day)
    run_id = f"{started:%Y%m%dT%H%M%S}000Z-{digest(output)[-6:]}"
    store.put_blob(output)
    store.put_blob(accepted or output)
    ledger = store.put_blob(
        json.dumps({"models": {"m": {"outputs": {"y": value(accepted or output)}}}}).encode()
    )
    run = {"source": source, "started_at": started.isoformat(), "metrics": f"metrics/date=x/{run_id}.parquet"}
    run["models"] = [{"examples": [{"outputs": {"y": value(output)}}], **more}]
    run["history"] = f"history/{source}/{run_id}.json"
    pq.write_table(pa.table({"run_id": [run_id]}), table := pa.BufferOutputStream())
    store.backend.create(run["metrics"], table.getvalue().to_pybytes())
    store.backend.create(run["history"], json.dumps({"ledger": ledger}).encode())
    store.backend.create(f"runs/{run_id}.json", json.dumps(run).encode())
    return run_id


def faults_of(location):
    return {fault.key: (fault.problem, fault.runs) for fault in assay.verify_store(location).faults}


def test_verify_names_each_fault_and_the_runs_it_affects(store, location, place):
    old, new = add_run(store, 2, b"old"), add_run(store, 1, b"new", accepted=b"old")
    other = add_run(store, 1, b"other", source="other")
    assert faults_of(location) == {}
    place(key_of(b"old"), b"0ld")
    place(key_of(b"new"), None)
    place(key_of(b"unused"), b"?")
    place(f"metrics/date=x/{old}.parquet", None)
    place(f"runs/{other}.json", b'{"sour')
    assert faults_of(location) == {
        key_of(b"old"): ("damaged", (old, new)),
        key_of(b"new"): ("missing", (new,)),
        key_of(b"unused"): ("damaged", ()),
        f"metrics/date=x/{old}.parquet": ("missing", (old,)),
        f"runs/{other}.json": ("damaged", (other,)),
    }


def test_only_some_digests_promise_a_blob(store, location):
    store.put_blob(b"not JSON")
    files = {"withheld": value(b"1", role="sample"), "stored": value(b"2", location={"kind": "stored"})}
    request = {"kind": "runlocal.workload", "files": files, "payload": {"ledger": digest(b"3")}}
    run_id = add_run(
        store,
        1,
        b"out",
        workload=store.put_blob(json.dumps(request).encode()),
        files={"ledger": digest(b"not JSON"), "graph": digest(b"4")},
        inputs={"files": value(b"5", private=True)},
        model_digest=digest(b"6"),
        provenance={"model": digest(b"7")},
    )
    assert faults_of(location) == dict.fromkeys([key_of(b"2"), key_of(b"4")], ("missing", (run_id,)))


def test_gc_is_a_dry_run_and_spares_young_blobs_unless_told(store, location):
    add_run(store, 400, b"kept")
    store.put_blob(b"garbage")
    before = keys_in(location)
    assert assay.collect_garbage(location, grace_hours=0).blobs == (digest(b"garbage"),)
    assert assay.collect_garbage(location, delete=True).blobs == ()
    assert keys_in(location) == before
    assert assay.collect_garbage(location, **EAGER).bytes == len(b"garbage")
    assert set(before) - set(keys_in(location)) == {key_of(b"garbage")}


def test_the_grace_period_is_measured_from_the_write(tmp_path):
    store = Store.open(tmp_path)
    for hours, data in ((23, b"young"), (25, b"old")):
        store.put_blob(data)
        os.utime(tmp_path / key_of(data), (0, time.time() - hours * 3600))
    assert assay.collect_garbage(tmp_path, delete=True).blobs == (digest(b"old"),)


@pytest.mark.parametrize(
    ("retention", "gone"),
    [
        ({"keep_days": 25}, 2),
        ({"keep_runs": 3}, 1),
        ({"keep_days": 15, "keep_runs": 2}, 2),
        ({"keep_days": 0}, 3),
    ],
)
def test_retention_keeps_the_latest_run_of_each_fleet_and_its_accepted_result(
    store, location, retention, gone
):
    runs = [add_run(store, day, b"%d" % day, accepted=b"40") for day in (40, 30, 20, 10)]
    add_run(store, 99, b"only", source="other")
    store.backend.create("history/fleet/99990101T000000000Z-dead00.json", b"{}")
    assert assay.collect_garbage(location, **EAGER, **retention).runs == tuple(runs[:gone])
    assert [len(keys_in(location, folder)) for folder in ("runs", "history", "metrics")] == [5 - gone] * 3
    assert {b"40", b"10", b"only"} <= (blobs := true_blobs(location))
    assert (b"30" in blobs, faults_of(location)) == (gone < 2, {})


def test_files_that_are_not_named_for_a_run_stay_and_take_no_runs_place(store, location):
    runs = [add_run(store, day, b"%d" % day) for day in (2, 1)]
    store.backend.create("runs/backup.json", store.backend.read(f"runs/{runs[0]}.json"))
    store.backend.create("metrics/summary.parquet", b"a user's own table")
    assert assay.collect_garbage(location, **EAGER, keep_runs=2).records == ()


def test_records_of_any_form_keep_what_they_lead_to(store, location):
    inner = store.put_blob(json.dumps([store.put_blob(b"two steps away")]).encode())
    add_run(store, 1, b"out", a_later_field=store.put_blob(json.dumps({"next": inner}).encode()))
    for key in ("progress/fleet/9999/1", "acceptances/fleet/1.json", "revisions/a/r1.json", "news/1.json"):
        store.backend.create(key, json.dumps({"anything": store.put_blob(key.encode())}).encode())
    assert assay.collect_garbage(location, **EAGER).blobs == ()


def test_work_in_progress_goes_once_a_later_run_of_its_source_is_whole(store, location):
    add_run(store, 1, b"out")
    for key in ("progress/fleet/2000/a.msgpack", "progress/other/2000/a.msgpack"):
        store.backend.create(key, b"\xd9" + store.put_blob(key.encode()).encode())
    collected = assay.collect_garbage(location, **EAGER)
    assert collected.records == ("progress/fleet/2000/a.msgpack",)
    assert collected.blobs == (digest(b"progress/fleet/2000/a.msgpack"),)


def test_uploads_expire_only_when_asked_and_never_under_a_tag(location, tmp_path):
    for data, tag in ((b"untagged", None), (b"replaced", "t"), (b"current", "t")):
        assay.upload(plant(tmp_path / "tree", {"a": data}), location, tag=tag)
    assert assay.collect_garbage(location, **EAGER, keep_days=0, keep_upload_days=1).records == ()
    assay.collect_garbage(location, **EAGER, keep_upload_days=0)
    assert true_blobs(location) & {b"untagged", b"replaced", b"current"} == {b"current"}
    assert assay.download("tag:t", location, tmp_path / "out").files[0].digest == digest(b"current")


@pytest.mark.parametrize("spoiled", [b"{", None], ids=["damaged", "missing"])
def test_gc_removes_nothing_when_a_needed_document_cannot_be_read(location, place, tmp_path, spoiled):
    manifest = assay.upload(plant(tmp_path / "tree", {"a": b"abc"}), location).manifest
    place(f"blobs/sha256/{manifest.removeprefix('sha256:')}", spoiled)
    with pytest.raises(DamagedError, match="Nothing was removed"):
        assay.collect_garbage(location, **EAGER)
    assert key_of(b"abc") in keys_in(location)


def test_gc_clears_stale_multipart_uploads_of_its_own_store(minio, bucket):
    name, store = bucket.removeprefix("s3://"), Store.open(f"{bucket}/store")
    for key in (f"store/{key_of(b'a')}", "store-2/theirs"):
        minio.client.create_multipart_upload(Bucket=name, Key=key)
    assert assay.collect_garbage(store.location, delete=True).unfinished == ()
    assert assay.collect_garbage(store.location, **EAGER).unfinished == (key_of(b"a"),)
    for key, left in ((f"store/{key_of(b'a')}", 0), ("store-2/theirs", 1)):
        assert len(minio.client.list_multipart_uploads(Bucket=name, Prefix=key).get("Uploads", [])) == left


def test_gc_clears_stale_temporary_files_and_leaves_strangers(tmp_path):
    Store.open(
        plant(tmp_path, {".assay-ab.tmp": "", "blobs/sha256/.assay-cd.tmp": "", "blobs/sha256/notes": ""})
    )
    assert len(assay.collect_garbage(tmp_path, **EAGER).unfinished) == 2
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["format.json", "notes"]


def test_gc_spares_an_old_blob_that_a_running_upload_has_found(store, location, tmp_path):
    def collect(stage, done, total):
        if (stage, done) == ("send", 0):
            collections.append(assay.collect_garbage(location, **EAGER))

    collections = []
    store.put_blob(b"old")
    assay.upload(plant(tmp_path / "tree", {"old": b"old", "new": b"new"}), location, progress=collect)
    assert [(one.blobs, "at work" in one.postponed) for one in collections] == [((), True)]
    assert faults_of(location) == {}


def test_real_runs_stay_whole_through_gc_beside_and_between_them(location, tmp_path):
    def collect(*_):
        postponed.append(assay.collect_garbage(location, **EAGER, keep_runs=1).postponed)

    postponed, text = [], "(float[N,3] x) => (float[N,3] y) { y = Mul(x, w) }"
    for weight in (2, 2, 3, 4):
        save(tmp_path / "fleet", model(text, w=np.full(3, weight, np.float32)), x=X)
        run = assay.nightly(tmp_path / "fleet", location, progress=collect)
        assert not assay.collect_garbage(location, **EAGER, keep_runs=1).postponed
        assert (faults_of(location), len(keys_in(location, "runs"))) == ({}, 1)
    assert postponed
    assert all(postponed)
    assert [regression.kind for regression in run.regressions] == ["drift"]


def test_a_writer_waits_for_a_sweep_which_then_gives_way(store, location, monkeypatch):
    def write():
        with writing(store):
            seen_by_writer.extend(keys_in(location, "blobs"))
            collected.wait(60)

    def delete_as_a_writer_arrives(self, keys):
        if keys and keys[0].startswith("blobs"):
            writer.start()
            while not any("writer" in key for key in keys_in(location, "leases")):
                time.sleep(0.01)
        delete(self, keys)

    seen_by_writer, collected, delete = [], threading.Event(), type(store.backend).delete
    writer = threading.Thread(target=write)
    for blob in (b"a", b"b", b"c"):
        store.put_blob(blob)
    monkeypatch.setattr(collection, "_BATCH", 1)
    monkeypatch.setattr(type(store.backend), "delete", delete_as_a_writer_arrives)
    result = assay.collect_garbage(location, **EAGER)
    collected.set()
    writer.join()
    assert (len(result.blobs), bool(result.postponed)) == (1, True)
    assert seen_by_writer == keys_in(location, "blobs")


def test_uploads_and_collectors_that_race_lose_nothing(store, location, tmp_path):
    def upload(number):
        data = b"%d" % number
        store.put_blob(data)
        return assay.upload(plant(tmp_path / str(number), {"a": data}), location).failures

    with ThreadPoolExecutor(2) as threads:
        uploads = [threads.submit(upload, number) for number in range(8)]
        while not all(one.done() for one in uploads):
            assay.collect_garbage(location, **EAGER)
    assert ([one.result() for one in uploads], faults_of(location)) == ([()] * 8, {})


def silence(folder, kind):
    for path in (folder / "leases").glob(f"{kind}-*"):
        os.utime(path, (0, time.time() - leases.LIFETIME_S - 5))


def test_a_silent_writer_loses_its_lease_and_learns_of_it(tmp_path):
    with writing(Store.open(tmp_path)) as lease:
        silence(tmp_path, "writer")
        lease.confirm()  # No collector came, so no harm is done.
        silence(tmp_path, "writer")
        assert assay.collect_garbage(tmp_path, **EAGER).postponed == ""
        for _ in range(2):
            with pytest.raises(StorageError, match="took it for dead"):
                lease.confirm()


def test_a_silent_collector_holds_up_no_writer_and_stops_when_it_wakes(tmp_path, monkeypatch):
    with collecting(Store.open(tmp_path)) as lease:
        silence(tmp_path, "collector")
        assert assay.upload(plant(tmp_path / "tree", {"a": b"a"}), tmp_path).manifest
        monkeypatch.setattr(leases, "LIFETIME_S", 0)
        with pytest.raises(leases.BusyError, match="stood still"):
            lease.give_way(at_once=True)


def test_a_long_job_renews_its_lease_and_leaves_no_file(store, location, monkeypatch):
    monkeypatch.setattr(leases, "RENEWAL_S", 0.01)
    with writing(store):
        while not any(int(key.rpartition(".")[2]) > 5 for key in keys_in(location, "leases")):
            time.sleep(0.01)
    assert keys_in(location, "leases") == []


def test_a_writer_that_may_not_delete_still_releases_its_lease(bucket, proxy, tmp_path):
    proxy.disturb(lambda one: one.method == "DELETE", lambda _: refusal(403, "AccessDenied"), times=99)
    assay.upload(plant(tmp_path, {"a": b"a"}), bucket)
    proxy.answer = proxy.forward
    assert (assay.collect_garbage(bucket, **EAGER).postponed, keys_in(bucket, "leases")) == ("", [])
