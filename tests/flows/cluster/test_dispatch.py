"""The coordinator's rules, on a real scheduler whose workers are threads of this process."""

import asyncio
import io
import logging
import pickle
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime

import dask.config
import pytest
from distributed import LocalCluster, Scheduler, SpecCluster, Status, Worker, get_worker

import assay
from assay.errors import FileOutageError, OutageError, RunError
from assay.flows.cluster import dispatch, worker_checks
from assay.flows.cluster.dispatch import open_cluster
from assay.flows.cluster.pool import Workers
from assay.flows.cluster.task import LostError, remote_call
from assay.flows.cluster.worker_checks import Needs
from assay.runtime.target import Target
from assay.storage.backends.locations import open_backend
from assay.storage.store import Store
from assay.tasks.records import Job
from assay.tasks.spread import Work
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
    state.update(seen=[], lock=threading.Lock(), now=Counter(), most=Counter(), go=threading.Event())
    scheduler = {"cls": Scheduler, "options": {"port": 0, **LOOPBACK}}
    cluster = SpecCluster(scheduler=scheduler, silence_logs=logging.CRITICAL)
    state["rig"] = Rig(cluster)
    yield state["rig"]
    state["go"].set()
    # A test may have ended the scheduler, and Dask can then wait for it for ever.
    with dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        for worker in state.get("workers", {}).values():
            with suppress(TimeoutError):
                cluster.sync(worker.close, executor_wait=False, callback_timeout=5)
        with suppress(TimeoutError):
            cluster.close(timeout=5)
    cluster.status = Status.closed


def models(count, memory=400, prefix="m"):
    return [Work(f"{prefix}{number}", f"{prefix}{number}", memory // 4, memory) for number in range(count)]


def spread(cluster, step, work, **named):
    job = Job(run_id=cluster.run_id, started_at=None, source=None, settings=None)
    return [*cluster.spread(step, job, work, on_progress=lambda *_: None, **named).values()]


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.01)


def where(job, names, needed):
    return [get_worker().name] * len(names)


def occupy(job, names, needed):
    """Notes how many batches of each kind, by the first letter, a worker has at once."""
    key = get_worker().name, names[0][0]
    with state["lock"]:
        state["now"][key] += 1
        state["most"][key] = max(state["most"][key], state["now"][key])
    time.sleep(0.03)
    with state["lock"]:
        state["now"][key] -= 1
    return where(job, names, needed)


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


def die_once(job, names, needed):
    if "m7" in names and not state["seen"]:
        state["seen"].append(get_worker().name)
        die()
    return names


def poison(job, names, needed):
    if "m7" in names:
        state["seen"].append(get_worker().name)
        die()
        if state.get("is_replaced"):
            state["rig"].join(f"replacement-{len(state['seen'])}", 2)
    return [(name, needed) for name in names]


def test_every_model_comes_back_once_though_a_worker_dies(rig, caplog):
    rig.join("a", 2), rig.join("b", 2)
    with caplog.at_level(logging.INFO, "assay"), rig.open() as cluster:
        assert spread(cluster, die_once, models(200)) == [f"m{number}" for number in range(200)]
        (lost,) = cluster.membership.losses
    assert [lost.split()[0]] == state["seen"]
    assert {f"The worker {lost} is admitted.", f"The worker {lost} is lost."} <= set(caplog.messages)


@pytest.mark.parametrize(("workers", "allowed_failures"), [("abcde", 3), ("a", 0)])
def test_a_model_that_kills_every_worker_is_an_error_and_costs_no_other(
    rig, caplog, workers, allowed_failures
):
    """On a single worker, Dask blames every task that waits behind the guilty one."""
    rig.cluster.scheduler.allowed_failures, state["is_replaced"] = allowed_failures, len(workers) == 1
    rig.settings = replace(rig.settings, worker_wait=60)
    for name in workers:
        rig.join(name, 2)
    work = [*models(80), Work("variant", "variant", 1, needs=(6, 7))]
    with caplog.at_level(logging.INFO, "assay"), rig.open() as cluster:
        *done, variant = spread(cluster, poison, work)
    error = done.pop(7)
    assert (type(error), len(state["seen"])) == (RunError, 4)
    assert "4 workers in a row died" in str(error)
    assert done == [(f"m{number}", []) for number in range(80) if number != 7]
    assert variant == ("variant", [("m6", [])])
    assert "Giving up on m7, because workers keep dying on it." in caplog.messages


def test_losing_the_last_worker_ends_the_run(rig):
    rig.join("a")
    with rig.open() as cluster, pytest.raises(assay.UsageError, match="lost its last worker"):
        spread(cluster, poison, models(10))


def test_work_that_fitted_only_a_worker_that_died_goes_to_the_largest_left(rig):
    rig.join("small", MEMORY=GB), rig.join("large", MEMORY=10 * GB)
    work = [*models(1, 5 * GB, "baseline"), Work("m7", "m7", 1, 2 * GB, needs=(0,))]
    with rig.open() as cluster:
        assert spread(cluster, die_once, work) == ["baseline0", "m7"]
    assert state["seen"] == ["large"]


def test_a_retired_worker_is_no_loss(rig):
    rig.join("a"), rig.join("b")
    with rig.open() as cluster:
        cluster.client.retire_workers([state["workers"]["a"].address])
        until(lambda: len(cluster.membership.members) == 1)
        assert (set(spread(cluster, where, models(4))), cluster.membership.losses) == ({"b"}, ())


def with_needed(job, names, needed):
    tasks = state["rig"].cluster.scheduler.tasks
    if names == ["slow"]:
        assert state["go"].wait(60)
    if needed:
        state["seen"].append((names, needed, len(tasks[get_worker().get_current_task()].dependencies)))
        if sum(len(names) for names, *_ in state["seen"]) == 100:
            state["go"].set()
    return names


def test_a_batch_gets_what_it_needs_from_dask_and_waits_for_nothing_else(rig):
    rig.join("a", 2)
    variants = [Work(f"v{n}", f"v{n}", 1, needs=(n // 2, 0)) for n in range(100)]
    work = [*models(50), *variants, Work("slow", "slow", GB)]
    with rig.open() as cluster:
        assert spread(cluster, with_needed, work) == [one.item for one in work]
    for names, needed, dependencies in state["seen"]:
        assert sorted(needed) == sorted({"m0", *(f"m{int(name[1:]) // 2}" for name in names)})
        assert dependencies
    assert len(state["seen"]) < 25


def task_key(job, names, needed):
    state["seen"] += names
    return [get_worker().get_current_task()] * len(names)


def test_the_largest_go_first_and_progress_counts_models(rig):
    rig.join("a")
    work, told = [Work(f"caf\udce9/{n}", n, size=n) for n in (1, 3, 2)], []
    with rig.open() as cluster:
        keys = cluster.spread(task_key, None, work, on_progress=lambda *figures: told.append(figures))
    assert (state["seen"], told) == ([3, 2, 1], [(0, 3), (1, 3), (2, 3), (3, 3)])
    assert keys[0].startswith("task_key-1-caf\\udce9/1-")


def end_scheduler(job, names, needed):
    cluster = state["rig"].cluster
    asyncio.run_coroutine_threadsafe(cluster.scheduler.close(), cluster.loop.asyncio_loop).result()


def test_losing_the_scheduler_ends_the_run(rig):
    rig.join("a")
    with rig.open() as cluster, pytest.raises(assay.UsageError, match="Dask scheduler"):
        spread(cluster, end_scheduler, models(1))


def test_a_scheduler_without_workers_is_not_waited_for_forever(rig):
    with pytest.raises(assay.UsageError, match=r"got no worker within 0\.5 s"), rig.open():
        pass


def fail_with(job, names, needed):
    state["seen"] += names
    if state["faults"]:
        raise state["faults"].pop()
    return ["done"]


@pytest.mark.parametrize(
    ("faults", "attempts", "passes"),
    [
        (2 * [OutageError("down")], 3, True),
        (9 * [OutageError("down")], 3, False),
        ([assay.UsageError("no")], 1, False),
        ([KeyError("bug")], 1, False),
    ],
)
def test_only_an_outage_is_tried_again(rig, faults, attempts, passes):
    rig.join("a")
    state["faults"] = list(faults)
    with rig.open() as cluster:
        if passes:
            assert spread(cluster, fail_with, models(1)) == ["done"]
        else:
            with pytest.raises(type(faults[0]), match=str(faults[0])):
                spread(cluster, fail_with, models(1))
    assert len(state["seen"]) == attempts
    prefixes = rig.cluster.scheduler.task_prefixes.values()
    assert not any(prefix.state_counts["erred"] for prefix in prefixes)  # Dask logs a task that errs.


def test_a_task_that_is_always_lost_ends_the_run(rig, monkeypatch):
    monkeypatch.setattr(dispatch, "_MOST_LOSSES", 3)
    rig.join("a")
    state["faults"] = 9 * [LostError()]
    with rig.open() as cluster, pytest.raises(assay.UsageError, match="loses its workers"):
        spread(cluster, fail_with, models(1))


def fail_to_read(job, names, needed):
    for name in state["unreadable"].intersection(names) - job.unreadable.keys():
        error = FileOutageError(f"{name} is down")
        error.key = name
        raise error
    return [job.unreadable.get(name, name) for name in names]


def test_a_file_that_stays_unreadable_costs_only_its_model_unless_all_do(rig):
    rig.join("a")
    state["unreadable"] = {"m3"}
    with rig.open() as cluster:
        done = spread(cluster, fail_to_read, models(32))
    assert done.pop(3) == "m3 is down"
    assert done == [f"m{number}" for number in range(32) if number != 3]
    state["unreadable"] = {one.name for one in models(5)}
    with rig.open() as cluster, pytest.raises(FileOutageError):
        spread(cluster, fail_to_read, models(5))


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
        while not cluster.membership.refusals:
            assert set(spread(cluster, where, models(20))) == {"early"}
        assert set(spread(cluster, where, models(20))) == {"early"}
        (refusal,) = cluster.membership.refusals
        state["is_other"] = False
        rig.join("later", 4)
        while "later" not in (used := spread(cluster, where, models(20, prefix=time.monotonic_ns()))):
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
    fleet = [*models(4, 8 * GB, "big"), *models(2, 50 * GB, "huge"), *models(40, prefix="tiny")]
    with rig.open() as first, rig.open() as second:
        other = threading.Thread(target=spread, args=(second, occupy, fleet))
        other.start()
        assert set(spread(first, occupy, fleet)[:6]) == {"large"}
        other.join()
    assert (state["most"]["large", "b"], state["most"]["large", "h"]) == (1, 1)


def test_the_local_cluster_admits_by_memory_too():
    state.update(lock=threading.Lock(), now=Counter(), most=Counter())
    with open_cluster(assay.Settings(workers=4), "local-run") as cluster:
        spread(cluster, occupy, models(4, worker_checks.MEMORY * 2 // 3))
    assert list(state["most"].values()) == [1]


def test_the_local_cluster_pickles_no_step_and_no_item():
    lock = threading.Lock()
    work = [Work("first", lock, 1), Work("second", None, 1, needs=(0,))]
    with open_cluster(assay.Settings(workers=1), "unpickled-run") as cluster:
        assert spread(cluster, lambda job, items, needed: needed or [items[0] is lock], work) == [True, True]


def test_the_scheduler_needs_no_assay():
    class WithoutAssay(pickle.Unpickler):
        def find_class(self, module, name):
            assert not module.startswith(("assay", "tests"))
            return super().find_class(module, name)

    assert WithoutAssay(io.BytesIO(pickle.dumps(remote_call("run", "batch", where)))).load()


def pretend_devices(member, run_id, needs):
    return replace(
        member, runtime_version="1.0", cpu="cpu (x)", gpu=state["gpus"].get(member.name.split()[0], "")
    )


def test_on_cuda_only_the_ingest_goes_to_workers_without_a_gpu(rig, monkeypatch, tmp_path):
    monkeypatch.setattr(worker_checks, "_with_devices", pretend_devices)
    state["gpus"] = {"gpu-a": "cuda (A)", "gpu-b": "cuda (B)"}
    rig.join("gpu-a", 8, GPU=1), rig.join("gpu-b", 8), rig.join("cpu", 8), rig.join("broken", 8, GPU=1)
    source, store = open_backend(str(tmp_path)), Store.open(tmp_path)
    common = {"run_id": "r", "started_at": datetime.now(UTC), "settings": rig.settings, "runtime_version": ""}
    job = Job(source=source, target=Target("cuda"), **common)
    with Workers(rig.settings, "r", source, store) as workers:
        runtime = workers.runtime()
        ingested = workers.spread_for("ingest")(occupy, job, models(40, prefix="i"))
        checked = workers.spread_for("check")(occupy, job, models(40))
    assert (runtime.device, runtime.machines) == ("cuda", ("cuda (A)", "cuda (B)"))
    assert (set(ingested.values()), set(checked.values())) == (
        {"gpu-a", "gpu-b", "cpu", "broken"},
        {"gpu-a", "gpu-b"},
    )
    assert max(state["most"]["gpu-a", "m"], state["most"]["gpu-b", "m"]) <= 4


def test_the_submitted_work_does_not_grow_with_the_fleet(rig):
    rig.join("a")
    submitted = []
    with rig.open() as cluster:
        cluster.spread(
            where, None, models(6400), on_progress=lambda *_: submitted.append(len(cluster.client.futures))
        )
    assert max(submitted) < 50  # There are 100 tasks. One that is done takes a moment to be forgotten.


def test_a_worker_clears_up_after_a_coordinator_that_fell_silent(rig, monkeypatch):
    monkeypatch.setattr(worker_checks, "SILENCE_SECONDS", 0.05)
    monkeypatch.setattr(worker_checks, "heartbeat", str)
    rig.join("a")
    with rig.open() as cluster:
        until(lambda: cluster.run_id not in worker_checks._last_heartbeats)
        with pytest.raises(assay.UsageError, match="heard nothing from this run"):
            spread(cluster, where, models(1))


def test_a_tls_scheduler_takes_dasks_own_settings(tmp_path):
    options = {"n_workers": 1, "threads_per_worker": 1, "processes": False, "protocol": "tls://"}
    options |= {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": logging.CRITICAL}
    with dask.config.set(tls_settings(tmp_path / "ours")):
        remote = LocalCluster(worker_dashboard_address="127.0.0.1:0", **options)
        settings = assay.Settings(scheduler=remote.scheduler_address)
        with open_cluster(settings, "tls-run") as cluster:
            assert spread(cluster, where, models(1)) == [0]
    with remote:
        with pytest.raises(assay.UsageError, match="needs a certificate"), open_cluster(settings, "bare"):
            pass
        with (
            dask.config.set(tls_settings(tmp_path / "other")),
            pytest.raises(assay.UsageError, match="CERTIFICATE_VERIFY_FAILED"),
            open_cluster(settings, "other"),
        ):
            pass
