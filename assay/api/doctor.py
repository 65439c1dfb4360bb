"""Check what a nightly needs of this machine and its services, and say how to mend what is wrong.

Each check imports what it examines, so that a broken ONNX Runtime is a finding and not a crash.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal
from uuid import uuid4

from assay.errors import AssayError, NotFoundError, UsageError
from assay.flows.prefect.tracking import api_is_configured
from assay.runtime.engines.ort.wheels import WHEELS, installed_wheels
from assay.runtime.sandbox.parent import Limits, Sandbox, SandboxError
from assay.settings import Settings
from assay.storage.backends.guarantees import may_delete, try_guarantees
from assay.storage.backends.locations import open_backend
from assay.storage.leases import LEASES
from assay.storage.store import MARKER, Store
from assay.text import counted

Health = Literal["ok", "warning", "fault", "skipped"]

_LIMITS = Limits(seconds=120, memory=16 * 2**30)
_DEFAULT_LOCALE = "en_US.UTF-8"
"""ONNX Runtime's, for a StringNormalizer that names none."""


@dataclass(frozen=True)
class Checkup:
    name: str
    health: Health
    message: str
    repair: str = ""


@dataclass(frozen=True)
class Diagnosis:
    checks: tuple[Checkup, ...]

    @property
    def is_bad(self) -> bool:
        return any(check.health == "fault" for check in self.checks)


_Found = tuple[Health, str, str]


def doctor(store: str | os.PathLike[str] | None = None, *, settings: Settings | None = None) -> Diagnosis:
    """Check ONNX Runtime's wheels, CUDA, the named targets, the store, the scheduler, Prefect and the locale.

    It writes one small file to the store, and removes it. A fault is a finding, not an exception.
    """
    settings = settings or Settings()
    runtime = _checked("runtime", partial(_runtime, settings))
    on_runtime = {"cuda": _cuda, "targets": _targets, "scheduler": _scheduler}
    later = [
        Checkup(name, "skipped", "ONNX Runtime must be mended first.")
        if runtime.health == "fault"
        else _checked(name, partial(check, settings))
        for name, check in on_runtime.items()
    ]
    others: dict[str, Callable[[], _Found]] = {
        "store": partial(_store, store),
        "prefect": _prefect,
        "locale": partial(_locale, settings),
    }
    return Diagnosis((runtime, *later, *(_checked(name, check) for name, check in others.items())))


def _checked(name: str, check: Callable[[], _Found]) -> Checkup:
    try:
        return Checkup(name, *check())
    except SandboxError as fault:
        return Checkup(
            name, "fault", f"The check {fault}.", "Check the driver, and ONNX Runtime's libraries."
        )
    except AssayError as error:  # Its last sentence is the repair.
        cause, stop, repair = str(error).rpartition(". ")
        return Checkup(name, "fault", f"{cause}." if stop else repair, repair if stop else "Mend that.")


def _runtime(settings: Settings) -> _Found:
    wheels = installed_wheels()
    is_for_gpu = WHEELS["cuda"] in wheels or (settings.device == "cuda" and not settings.scheduler)
    repair = f"Run `assay doctor --install {'cuda' if is_for_gpu else 'cpu'}`."
    listed = " and ".join(f"{name} {version}" for name, version in wheels.items())
    if len(wheels) > 1:
        return "fault", f"{listed} are installed together, and overwrite each other's files.", repair
    try:
        with Sandbox() as sandbox:
            version, failure = sandbox.call(_LIMITS, _runtime_version), ""
    except AssayError as error:
        version, failure = "", f"Starting it {error}." if isinstance(error, SandboxError) else str(error)
    if failure:
        return "fault", f"ONNX Runtime does not work. {failure}", repair
    return "ok", f"{listed or f'ONNX Runtime {version}'} is the only build, and runs a model.", ""


def _runtime_version() -> str:
    try:
        from assay.runtime.engines.ort.devices import choose_device, obstacle_to
        from assay.runtime.target import Target
    except (ImportError, AttributeError) as error:
        raise UsageError(f"It cannot be imported: {error}.") from None
    if obstacle := obstacle_to(Target()):
        raise UsageError(obstacle.cause)
    return choose_device("cpu").version


def _cuda(settings: Settings) -> _Found:
    from assay.runtime.engines.ort.devices import obstacle_to
    from assay.runtime.machine import describe_device
    from assay.runtime.target import Target

    if settings.device == "cpu":
        return "skipped", "The settings choose the CPU.", ""
    with Sandbox() as sandbox:
        obstacle = sandbox.call(_LIMITS, obstacle_to, Target.of(settings, "cuda"))
    if obstacle is None:
        return "ok", f"A trial model ran on {describe_device('cuda')}.", ""
    if settings.device == "cuda" and not settings.scheduler:
        return "fault", *obstacle
    if shutil.which("nvidia-smi") or WHEELS["cuda"] in installed_wheels():
        return "warning", f"This machine would use its CPU. {obstacle.cause}", obstacle.repair
    return "skipped", "There is no sign of a GPU, so this machine uses its CPU.", ""


def _targets(settings: Settings) -> _Found:
    from assay.tasks.worker.devices import probe_targets
    from assay.tasks.worker.workspace import close_workspace

    if not settings.targets or settings.scheduler:
        return "skipped", "They run on the workers." if settings.targets else "The settings name none.", ""
    run_id = f"doctor-{uuid4().hex}"
    try:
        probe_targets(run_id, settings)
    finally:
        close_workspace(run_id)
    return "ok", f"A trial model ran on {', '.join(settings.targets)}.", ""


def _scheduler(settings: Settings) -> _Found:
    if not settings.scheduler:
        return "skipped", "None is set, so the nightly starts its own cluster.", ""
    from assay.flows.cluster.pool import examine_cluster

    workers, device, notes = examine_cluster(settings, f"doctor-{uuid4().hex}")
    found = f"{settings.scheduler} has {counted(workers, 'usable worker')}, and would run models on {device}."
    if notes:
        return "warning", " ".join([found, *notes]), "Run `assay doctor` on those workers."
    return "ok", found, ""


def _store(location: str | os.PathLike[str] | None) -> _Found:
    if location is None:
        return "skipped", "No store was named.", ""
    backend = open_backend(os.fspath(location))
    if (marker := backend.local_path(MARKER)) and not marker.parent.exists():
        return "warning", f"{backend.location} does not exist.", "Check the path, or let a nightly make it."
    backend.check(write=True)
    try:
        Store.open(backend.location, create=False)
        kind = "is a store"
    except NotFoundError:
        kind = "is not a store yet"
    # The policies of a nightly allow deleting among the leases, where gc also clears what a kill leaves.
    folder = f"doctor-{uuid4().hex}" if marker else f"{LEASES}/doctor-{uuid4().hex}"
    if not may_delete(backend, folder):
        lack = (
            f"{backend.location} {kind} and takes writes, but these credentials may not delete in {LEASES}/. "
            "Its guarantees were not tried, since that would leave a file behind."
        )
        return "warning", lack, f"Allow s3:DeleteObject in {LEASES}/ and progress/."
    if not try_guarantees(backend, folder):
        lack = f"{backend.location} ignores conditional writes, so two writers can both create one key."
        return "warning", lack, "Upgrade the server, or run one nightly, upload or gc at a time."
    return "ok", f"{backend.location} {kind}. New files are read and listed at once, and never replaced.", ""


def _prefect() -> _Found:
    if not api_is_configured():
        return "skipped", "No API is configured, so flows run untracked.", ""
    from prefect.settings import get_current_settings

    from assay.flows.prefect.server import LEASES_ON_DISK
    from assay.flows.prefect.tracked import keeps_leases_in_memory, require_answer

    require_answer(get_current_settings().api.url or "", "to run untracked")
    if keeps_leases_in_memory():
        risk = (
            "Its server keeps concurrency leases in memory. If it restarts during a run of `assay serve`, "
            "every later run of that flow can wait for ever."
        )
        return "warning", risk, f"Start the server with {'='.join(LEASES_ON_DISK)}."
    return "ok", "Its API answers.", ""


def _locale(settings: Settings) -> _Found:
    if settings.scheduler:
        return "skipped", "Models run on the workers.", ""
    # A locale is the whole process's, so it is not tried in the caller's.
    trial = f"import locale; locale.setlocale(locale.LC_ALL, {_DEFAULT_LOCALE!r})"
    if subprocess.run([sys.executable, "-I", "-S", "-c", trial], capture_output=True).returncode == 0:
        return "ok", f"{_DEFAULT_LOCALE} is installed.", ""
    lack = f"This machine lacks {_DEFAULT_LOCALE}, so a model with a StringNormalizer node is unsupported."
    return "warning", lack, "If you have such models, install that locale. Debian has it in locales-all."
