"""Sandboxes stay inside their container's memory limit together, and none is blamed for its neighbours."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import psutil
import pytest

from assay.errors import OutsideFaultError, UsageError
from assay.runtime.sandbox import parent, turns
from assay.runtime.sandbox.container import find_container
from assay.runtime.sandbox.parent import Limits, Sandbox, SandboxError
from tests.fleets import write
from tests.runtime.sandbox import containers
from tests.runtime.sandbox.containers import SHARE, Pretended

AMPLE = Limits(seconds=60, memory=2**32)
V1, V2 = "memory.limit_in_bytes", "memory.max"
UNLIMITED_V1 = 9223372036854771712
USAGE = {
    V1: "cache 900\nrss 1\nshmem 1\ntotal_cache 900\ntotal_rss 300\ntotal_rss_huge 200\ntotal_shmem 20\n",
    V2: "anon 300\nfile 900\nkernel 50\nshmem 20\nanon_thp 200\ninactive_anon 250\n",
}


@pytest.mark.parametrize(
    ("groups", "limits", "found"),
    [
        ("0::/", {V2: 1000}, V2),
        ("0::/pods/pod/own", {f"pods/pod/own/{V2}": 1000, f"pods/{V2}": 5000}, f"pods/pod/own/{V2}"),
        ("0::/job/step", {f"job/step/{V2}": "max", f"job/{V2}": 1000}, f"job/{V2}"),
        ("4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n0::/", {f"memory/{V1}": 1000}, f"memory/{V1}"),
        ("0::/", {V2: "max"}, None),
        ("4:memory:/", {f"memory/{V1}": UNLIMITED_V1}, None),
        (None, {}, None),
    ],
    ids=["kubernetes", "host's namespace", "limit above", "docker on v1", "v2", "v1", "not linux"],
)
def test_the_lowest_limit_is_found_and_cached_files_do_not_count(tmp_path, groups, limits, found):
    if groups:
        write(tmp_path / "proc/self/cgroup", f"{groups}\n")
    for name, limit in limits.items():
        file = write(tmp_path / "sys/fs/cgroup" / name, f"{limit}\n")
        write(file.with_name("memory.stat"), USAGE[file.name])
    container = find_container(tmp_path, machine_bytes=10**6)
    expected = found and (tmp_path / "sys/fs/cgroup" / found, 1000, 320)
    assert (container and (container.limit_file, container.limit, container.used())) == expected


@pytest.fixture
def container(tmp_path, monkeypatch):
    write(tmp_path / "memory.stat", "")
    outsiders = frozenset(process.pid for process in psutil.Process().children(recursive=True))
    pretended = Pretended(write(tmp_path / V2, ""), 21 * SHARE // 10, outsiders)
    monkeypatch.setattr(parent, "own_container", lambda: pretended)
    monkeypatch.setattr(turns, "_CLEARING_SECONDS", 60)
    return pretended


def test_two_that_do_not_fit_together_both_finish(container, tmp_path):
    def work(own, other):
        with Sandbox() as sandbox:
            return sandbox.call(AMPLE, containers.hold_until_another_is_stopped, own, other)

    starts = [tmp_path / "first", tmp_path / "second"]
    with ThreadPoolExecutor() as slots:
        assert list(slots.map(work, starts, reversed(starts))) == [SHARE, SHARE]
    assert sum(len(file.read_text().split()) for file in starts if file.exists()) in (3, 4)


def test_an_idle_sandbox_gives_up_its_memory_and_serves_again(container, tmp_path):
    with Sandbox() as idle, Sandbox() as busy:
        first = idle.call(AMPLE, containers.keep_a_share)
        work = containers.hold_until_another_is_stopped, tmp_path / "starts", tmp_path / "nobody"
        assert busy.call(AMPLE, *work) == SHARE
        assert idle.call(AMPLE, containers.keep_a_share) != first


def test_work_that_does_not_fit_alone_is_to_blame_whatever_its_own_limit(container):
    with Sandbox() as sandbox:
        with pytest.raises(SandboxError, match=r"more memory than its container's 0\.42 GB") as caught:
            sandbox.call(AMPLE, containers.hold, 2)
        assert (caught.value.checkpoint, caught.value.crashed) == ("halfway", False)
        assert sandbox.call(AMPLE, abs, -2) == 2


def test_a_container_that_something_else_has_filled_is_no_verdict(container, monkeypatch):
    monkeypatch.setattr(parent, "own_container", lambda: replace(container, other_bytes=3 * SHARE // 2))
    with Sandbox() as sandbox, pytest.raises(OutsideFaultError, match=r"0\.3 GB of its 0\.42 GB are in use"):
        sandbox.call(AMPLE, containers.hold, 1)


def test_nothing_starts_beside_work_that_runs_alone_and_a_stop_ends_the_wait(container):
    with turns.alone(container, lambda: None), ThreadPoolExecutor() as slots, Sandbox() as sandbox:
        waiting = slots.submit(sandbox.call, AMPLE, abs, -2)
        with pytest.raises(TimeoutError):
            waiting.result(0.1)
        assert container.used() == 0
        sandbox.close()
        with pytest.raises(UsageError, match="stopped"):
            waiting.result()
