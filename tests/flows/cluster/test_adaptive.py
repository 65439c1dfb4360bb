"""Clusters that start with no worker, and that Dask grows and shrinks. Their workers are threads."""

import logging
import threading
import time

import pytest
from distributed import LocalCluster, get_worker

import assay
from assay.flows.cluster.dispatch import open_cluster
from assay.tasks.spread import Work
from tests.fleets import X, save

used, second_worker = set(), threading.Event()


@pytest.fixture
def adaptive():
    loopback = dict.fromkeys(("dashboard_address", "worker_dashboard_address"), "127.0.0.1:0")
    options = {
        "processes": False,
        "protocol": "tcp://",
        "host": "127.0.0.1",
        "silence_logs": logging.CRITICAL,
    }
    with LocalCluster(n_workers=0, threads_per_worker=1, **options, **loopback) as cluster:
        cluster.adapt(minimum=0, maximum=2, interval="50ms", wait_count=2)
        yield cluster


def settings_for(cluster):
    return assay.Settings(scheduler=cluster.scheduler_address, device="cpu")


def wait_until_empty(cluster):
    deadline = time.monotonic() + 60
    while cluster.scheduler.workers:
        assert time.monotonic() < deadline, "It never scaled to zero."
        time.sleep(0.02)


def test_a_nightly_starts_workers_and_outlasts_their_retirement(adaptive, tmp_path):
    for number in range(3):
        save(tmp_path / f"fleet/{number}", x=X + number, y=2 * (X + number))
    stages = []

    def progress(stage, done, total):
        if not stages:
            wait_until_empty(adaptive)
        stages.append(stage)

    run = assay.nightly(
        tmp_path / "fleet", tmp_path / "store", settings=settings_for(adaptive), progress=progress
    )
    assert stages
    assert ([one.status for one in run.models], run.warnings) == (3 * ["pass"], ())


def test_an_upload_and_the_doctor_start_a_worker_too(adaptive, tmp_path):
    save(tmp_path / "fleet")
    upload = assay.upload(tmp_path / "fleet", tmp_path / "store", settings=settings_for(adaptive))
    assert (bool(upload.bytes_sent), upload.failures) == (True, ())
    wait_until_empty(adaptive)
    checks = {check.name: check for check in assay.doctor(settings=settings_for(adaptive)).checks}
    assert checks["scheduler"].health == "ok"


def wait_for_a_second_worker(job, items, needed):
    used.add(get_worker().name)
    if len(used) == 2:
        second_worker.set()
    assert second_worker.wait(60)
    return items


def test_much_work_brings_a_second_worker(adaptive):
    work = [Work(str(number), number, size=10**9) for number in range(30)]
    with open_cluster(settings_for(adaptive), "growing-run") as cluster:
        done = cluster.spread(wait_for_a_second_worker, None, work, on_progress=lambda *_: None)
        wait_until_empty(adaptive)
        assert ([*done.values()], cluster.membership.losses, cluster.membership.refusals) == (
            [*range(30)],
            (),
            (),
        )
