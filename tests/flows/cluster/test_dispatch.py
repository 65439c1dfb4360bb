"""The coordinator's rules, on a real scheduler whose workers are threads of this process."""

import asyncio
import dataclasses
import logging
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

import dask.config
import pytest
from distributed import LocalCluster, Scheduler, SpecCluster, Status, Worker, get_worker

import assay
from assay.errors import OutageError, StorageError
from assay.flows.cluster import worker_checks
from assay.flows.cluster.dispatch import open_cluster
from assay.flows.cluster.pool import open_workers
from assay.flows.cluster.worker_checks import Abilities, Needs
from assay.runtime.target import Target
from assay.storage.backends.base import Entry
from assay.storage.backends.locations import open_backend
from assay.storage.store import Store
from assay.tasks.records import Case, Found, Job
from tests.certificates import tls_settings

LOOPBACK = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
GB = 10**9
state = {}
"""What the steps share with the test. They travel by name, so a closure would arrive as a copy."""


class Rig:
    def __init__(self, cluster):
        self.cluster = cluster
        self.settings = assay.Settings(scheduler=cluster.scheduler_address, worker_wait=0.5)

    def join(self, name, threads=1, **resources):
        options = {"name": name, "nthreads": threads, "resources": resources, "memory_limit": 0, **LOOPBACK}
        worker = self.cluster.sync(self._start, options)
        state.setdefault("workers", {})[name] = worker

    async def _start(self, options):
        return await Worker(self.cluster.scheduler_address, **options)

    @contextmanager
    def open(self, needs=None):
        with open_cluster(self.settings, f"run-{time.monotonic_ns()}", needs) as cluster:
            yield cluster


@pytest.fixture
def rig():
    state.clear()
    state.update(seen=[], lock=threading.Lock(), now=Counter(), most=Counter())
    scheduler = {"cls": Scheduler, "options": {"port": 0, **LOOPBACK}}
    cluster = SpecCluster(scheduler=scheduler, silence_logs=logging.CRITICAL)
    state["rig"] = Rig(cluster)
    yield state["rig"]
    # A test may have ended the scheduler, and Dask can then wait for it for ever.
    with dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        for worker in state.get("workers", {}).values():
            with suppress(TimeoutError):
                cluster.sync(worker.close, executor_wait=False, callback_timeout=5)
        with suppress(TimeoutError):
            cluster.close(timeout=5)
    cluster.status = Status.closed


def cases(count, size=100, prefix="m"):
    keys = (f"{prefix}{number}.onnx" for number in range(count))
    return [Case(Found(id=key, kind="onnx", key=key, files=(Entry(key, size, "v"),))) for key in keys]


def spread(cluster, step, items, **named):
    return cluster.spread(step, None, items, on_progress=lambda *_: None, **named)


def where(job, case):
    return get_worker().name


def occupy(job, case):
    """Notes how many models of each kind, by the first letter, a worker has at once."""
    key = get_worker().name, case.found.id[0]
    with state["lock"]:
        state["now"][key] += 1
        state["most"][key] = max(state["most"][key], state["now"][key])
    time.sleep(0.03)
    with state["lock"]:
        state["now"][key] -= 1
    return key[0]


def die():
    worker, cluster = get_worker(), state["rig"].cluster

    async def vanish():
        # A dead process has no sockets. A worker that merely closes in haste can leave this one open.
        stream = cluster.scheduler.stream_comms.get(worker.address)
        await worker.close(executor_wait=False, timeout=0)
        if stream and stream.comm:
            stream.comm.abort()
        await cluster.scheduler.remove_worker(worker.address, stimulus_id="died", close=False)

    asyncio.run_coroutine_threadsafe(vanish(), cluster.loop.asyncio_loop).result()


def die_once(job, case):
    if case.found.id == "m7.onnx" and not state["seen"]:
        state["seen"].append(get_worker().name)
        die()
    return case.found.id


def poison(job, case):
    if case.found.id == "m7.onnx":
        die()
    return case


def test_every_model_comes_back_once_though_a_worker_dies(rig):
    rig.join("a", 2), rig.join("b", 2)
    with rig.open() as cluster:
        assert spread(cluster, die_once, cases(200)) == [f"m{number}.onnx" for number in range(200)]
        assert [name.split()[0] for name in cluster.roster.losses] == state["seen"]


def test_a_model_that_kills_every_worker_is_an_error_and_costs_no_other(rig):
    for name in "abcde":
        rig.join(name, 2)
    with rig.open() as cluster:
        done = spread(cluster, poison, cases(200))
    (ended,) = [case for case in done if case.verdict]
    assert (ended.found.id, ended.verdict.status, ended.is_lasting) == ("m7.onnx", "error", False)
    assert "4 workers in a row died" in ended.verdict.message


def test_losing_the_last_worker_ends_the_run(rig):
    rig.join("a")
    with rig.open() as cluster, pytest.raises(assay.UsageError, match="lost its last worker"):
        spread(cluster, poison, cases(10))


def end_scheduler(job, case):
    cluster = state["rig"].cluster
    asyncio.run_coroutine_threadsafe(cluster.scheduler.close(), cluster.loop.asyncio_loop).result()


def test_losing_the_scheduler_ends_the_run(rig):
    rig.join("a")
    with rig.open() as cluster, pytest.raises(assay.UsageError, match="Dask scheduler"):
        spread(cluster, end_scheduler, cases(1))


def test_a_scheduler_without_workers_is_not_waited_for_forever(rig):
    with pytest.raises(assay.UsageError, match=r"got no worker within 0\.5 s"), rig.open():
        pass


def fail_with(job, case):
    state["seen"].append(case.found.id)
    if state["faults"]:
        raise state["faults"].pop()
    return "done"


@pytest.mark.parametrize(
    ("faults", "attempts", "passes"),
    [
        (2 * [OutageError("down")], 3, True),
        (9 * [OutageError("down")], 3, False),
        ([assay.UsageError("no")], 1, False),
    ],
)
def test_only_an_outage_is_tried_again(rig, faults, attempts, passes):
    rig.join("a")
    state["faults"] = list(faults)
    with rig.open() as cluster:
        if passes:
            assert spread(cluster, fail_with, cases(1)) == ["done"]
        else:
            with pytest.raises(type(faults[0]), match=str(faults[0])):
                spread(cluster, fail_with, cases(1))
    assert len(state["seen"]) == attempts


def test_a_refusal_of_the_store_costs_one_model_and_is_not_tried_again(rig):
    rig.join("a")
    state["faults"] = [StorageError("no")]
    with rig.open() as cluster:
        (case,) = spread(cluster, fail_with, cases(1))
    assert (case.outside_fault, len(state["seen"])) == (True, 1)


def another_runtime():
    return state["software"] | {"ONNX Runtime": "0.1"} if state["is_other"] else state["software"]


@pytest.fixture
def odd_software(rig, monkeypatch):
    state.update(software=worker_checks.software(), is_other=False)
    monkeypatch.setattr(worker_checks, "software", another_runtime)


def test_a_worker_with_another_runtime_is_refused_by_name_when_it_joins_late(rig, odd_software):
    rig.join("early")
    with rig.open() as cluster:
        state["is_other"] = True
        rig.join("late", 4)
        while not cluster.roster.refusals:
            assert set(spread(cluster, where, cases(20))) == {"early"}
        assert set(spread(cluster, where, cases(20))) == {"early"}
        (refusal,) = cluster.roster.refusals
        state["is_other"] = False
        rig.join("later", 4)
        while "later" not in (used := spread(cluster, where, cases(20, prefix=time.monotonic_ns()))):
            assert set(used) == {"early"}
    assert refusal.startswith("The worker late (tcp://127.0.0.1:")
    assert "There ONNX Runtime is 0.1" in refusal


def test_a_worker_that_cannot_see_the_store_is_refused(rig, tmp_path):
    rig.join("blind")
    needs = Needs(store=Store(open_backend(str(tmp_path))))
    with pytest.raises(assay.UsageError, match=r"The worker blind .* finds no store"), rig.open(needs):
        pass


def test_two_big_models_never_share_a_worker_even_from_two_runs(rig):
    rig.join("small", 4, MEMORY=GB), rig.join("large", 4, MEMORY=10 * GB)
    fleet = [*cases(4, 2 * GB, "big"), *cases(2, 50 * GB, "huge"), *cases(40, prefix="tiny")]
    with rig.open() as first, rig.open() as second:
        other = threading.Thread(target=spread, args=(second, occupy, fleet))
        other.start()
        assert set(spread(first, occupy, fleet)[:6]) == {"large"}
        other.join()
    assert (state["most"]["large", "b"], state["most"]["large", "h"]) == (1, 1)
    assert state["most"]["small", "t"] > 1


def test_the_local_cluster_admits_by_measured_memory_too():
    state.update(lock=threading.Lock(), now=Counter(), most=Counter())
    fleet = [dataclasses.replace(case, peak_memory_bytes=worker_checks.MEMORY // 2) for case in cases(4)]
    with open_cluster(assay.Settings(workers=4), "local-run") as cluster:
        spread(cluster, occupy, fleet)
    assert list(state["most"].values()) == [1]


def test_a_later_stage_goes_where_the_files_are(rig):
    rig.join("a"), rig.join("b")
    with rig.open() as cluster:
        first = spread(cluster, occupy, cases(2))
        assert set(first) == {"a", "b"}
        assert spread(cluster, occupy, cases(2)[::-1]) == first[::-1]
        assert [spread(cluster, where, [case])[0] for case in cases(2)] == first


def pretend_abilities(run_id, visit, needs):
    return Abilities(visit, GB, "1.0", "cpu (x)", state["gpus"].pop(0))


def test_models_run_on_gpu_workers_one_at_a_time_and_convert_anywhere(rig, monkeypatch, tmp_path):
    monkeypatch.setattr(worker_checks, "_abilities", pretend_abilities)
    state["gpus"] = ["cuda (A)", "", "cuda (B)"]
    rig.join("gpu-a", 4, GPU=1)
    source, store = open_backend(str(tmp_path)), Store.open(tmp_path)
    common = {"run_id": "r", "started_at": datetime.now(UTC), "settings": rig.settings, "runtime_version": ""}
    job = Job(source=source, store=None, target=Target("cuda"), **common)
    with open_workers(rig.settings, "r", None, source, store) as workers:
        for name, resources in (("cpu", {}), ("gpu-b", {"GPU": 1})):
            known = len(workers.cluster.roster.members)
            rig.join(name, 4, **resources)
            while len(workers.cluster.roster.members) == known:
                assert not workers.cluster.roster.refusals
                time.sleep(0.02)
        runtime = workers.runtime()
        converted = workers.spread_for("convert")(where, job, cases(24))
        executed = workers.spread_for("execute")(occupy, job, cases(24))
    assert (runtime.device, runtime.machines) == ("cuda", ("cuda (A)", "cuda (B)"))
    assert (set(converted), set(executed)) == ({"gpu-a", "gpu-b", "cpu"}, {"gpu-a", "gpu-b"})
    assert set(state["most"].values()) == {1}


def count_tasks(job, case):
    state["seen"].append(len(state["rig"].cluster.scheduler.tasks))
    return case.found.id


def test_the_work_in_flight_does_not_grow_with_the_fleet(rig):
    rig.join("a"), rig.join("b")
    with rig.open() as cluster:
        assert len(set(spread(cluster, count_tasks, cases(2000)))) == 2000
    assert max(state["seen"]) < 20  # Of 63 tasks. One that is done takes a moment to be forgotten.


def test_a_worker_clears_up_after_a_coordinator_that_fell_silent(monkeypatch):
    monkeypatch.setattr(worker_checks, "SILENCE_SECONDS", 0.05)

    async def forsake():
        visit = (await worker_checks.arrive("forsaken", Needs())).visit
        before = worker_checks.perform("forsaken", visit, int)
        await worker_checks._visits["forsaken"].watch
        return before, worker_checks.perform("forsaken", visit, int)

    before, after = asyncio.run(forsake())
    assert (before, type(after)) == (0, worker_checks.LostError)


def test_a_tls_scheduler_takes_dasks_own_settings(tmp_path):
    options = {"n_workers": 1, "threads_per_worker": 1, "processes": False, "protocol": "tls://"}
    options |= {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": logging.CRITICAL}
    with dask.config.set(tls_settings(tmp_path / "ours")):
        remote = LocalCluster(worker_dashboard_address="127.0.0.1:0", **options)
        settings = assay.Settings(scheduler=remote.scheduler_address)
        with open_cluster(settings, "tls-run") as cluster:
            assert spread(cluster, where, cases(1)) == [0]
    with remote:
        with pytest.raises(assay.UsageError, match="needs a certificate"), open_cluster(settings, "bare"):
            pass
        with (
            dask.config.set(tls_settings(tmp_path / "other")),
            pytest.raises(assay.UsageError, match="CERTIFICATE_VERIFY_FAILED"),
            open_cluster(settings, "other"),
        ):
            pass
