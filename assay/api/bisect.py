"""Find the first release of ONNX Runtime on which a model's outputs change, and why they do."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from packaging.version import Version

from assay.api.given import ModelLike, location_of, unused_folder
from assay.api.one_model import one_model, require_no_outside_fault
from assay.errors import AssayError, UsageError
from assay.fidelity.bisection.reproducer import Story
from assay.fidelity.bisection.searches import first_change
from assay.fidelity.checks.release import Difference
from assay.fidelity.results import Located
from assay.outside_faults import raise_if_outside_fault
from assay.runtime.engines.ort.releases import Releases
from assay.runtime.machine import describe_device
from assay.runtime.sandbox.parent import SandboxError
from assay.runtime.target import Target
from assay.settings import Settings, release_named
from assay.storage.backends.disk import explained
from assay.tasks.bisect import ModelOnReleases
from assay.tasks.validate import validate
from assay.tasks.worker.devices import probe_device


@dataclass(frozen=True, kw_only=True)
class TriedRelease:
    release: str
    differs: bool | None
    """None for one that could not be tried."""
    message: str = ""


@dataclass(frozen=True, kw_only=True)
class Bisection:
    last_same: str
    first_changed: str | None
    """None if the last release gives the outputs of the first."""
    message: str
    tried: tuple[TriedRelease, ...]
    optimization: str | None = None
    """Its name for `disabled_optimizers`. Several that matter only together are joined by commas."""
    located: Located | None = None
    reproducer: Path | None = None
    warnings: tuple[str, ...] = ()

    @property
    def is_bad(self) -> bool:
        return self.first_changed is not None


def bisect(
    model: ModelLike,
    from_version: str,
    to_version: str,
    *,
    settings: Settings | None = None,
    reproducer: str | os.PathLike[str] | None = None,
    progress: Callable[[TriedRelease], None] | None = None,
) -> Bisection:
    """Hold a model's outputs on the releases up to `to_version` to those on `from_version`, by halving.

    The model is whatever `run` takes. `reproducer` is a new or empty folder, by default a new one in the
    working folder. It gets real weights and inputs. `progress` hears of each release once it is tried.
    """
    folder = None if reproducer is None else unused_folder(reproducer)
    ends = release_named(from_version), release_named(to_version)
    with ExitStack() as stack:
        one = stack.enter_context(one_model(location_of(model, stack), settings or Settings()))
        device = probe_device(one.job.run_id, one.job.settings.device).device
        releases = Releases(device)
        first, last = map(releases.resolve, ends)
        if first == last:
            raise UsageError(f"--from and --to are both {first}. Give two releases.")
        local, outcome = one.converted(replace(one.job, target=Target.of(one.job.settings, device)), validate)
        work = ModelOnReleases(local, releases)
        require_no_outside_fault(work.start_on(first, outcome))
        search = _Search(work, {first: local.job.target, last: work.target_of(last)}, progress)
        if not search.differs(last):
            message = f"{last} gives the outputs of {first}. The releases between them were not tried."
            return Bisection(last_same=last, first_changed=None, message=message, tried=tuple(search.tried))
        ordered = releases.between(*sorted((first, last), key=Version))
        same, changed = first_change(ordered if ordered[0] == first else ordered[::-1], search.differs)
        return _explained(search, first, same, changed, folder)


class _Search:
    def __init__(
        self,
        work: ModelOnReleases,
        targets: dict[str, Target],
        progress: Callable[[TriedRelease], None] | None,
    ) -> None:
        self.work, self.targets, self._progress = work, targets, progress
        self.differences: dict[str, Difference] = {}
        self.tried: list[TriedRelease] = []

    def differs(self, release: str) -> bool | None:
        try:
            self.targets[release] = self.targets.get(release) or self.work.target_of(release)
        except UsageError as error:
            tried = TriedRelease(release=release, differs=None, message=str(error))
        else:
            if found := self.work.difference(self.work.local.job.target, self.targets[release]):
                self.differences[release] = found
            tried = TriedRelease(release=release, differs=bool(found), message=found.message if found else "")
        self.tried.append(tried)
        if self._progress:
            self._progress(tried)
        return tried.differs


def _explained(search: _Search, first: str, same: str, changed: str, folder: Path | None) -> Bisection:
    """Whatever goes wrong here leaves the two releases standing."""
    work, targets, found = search.work, search.targets, search.differences[changed]
    warnings = [
        f"{one.release} was passed over. {one.message}" for one in search.tried if one.differs is None
    ]
    message, names, located, written = f"The outputs change with {changed}. {found.message}", None, None, None
    # A difference can build up over several releases, so that two neighbours still agree.
    other = same if work.difference(targets[same], targets[changed]) else first
    with _optional("Explaining the change", warnings):
        dispute = work.dispute(targets[other], targets[changed], found.example)
        with _optional("Switching optimizations off", warnings):
            message += " " + _cause(names := work.optimizations(dispute))
        with _optional("Locating the node", warnings):
            located = work.node(dispute) if found.example else None
            if found.example and not located:
                warnings.append("No node was found that adds more than a rounding error.")
        summary, machine = (
            f"{message} {located.message if located else ''}",
            describe_device(targets[other].device),
        )
        story = Story(summary.strip(), other, changed, names or (), dispute.changed, machine)
        with _optional("Writing a reproducer", warnings):
            written = work.reproducer(dispute, located, story)
    if written:
        folder = folder or _new_folder(changed)
        with explained("write", folder):
            shutil.copytree(written, folder, dirs_exist_ok=True)
    return Bisection(
        last_same=same,
        first_changed=changed,
        message=message,
        tried=tuple(search.tried),
        optimization=",".join(names) if names else None,
        located=located,
        reproducer=folder if written else None,
        warnings=tuple(warnings),
    )


def _cause(optimizations: list[str] | None) -> str:
    if optimizations is None:
        return "They differ with the optimizer off too, so no optimization causes it."
    if not optimizations:
        return "They agree with the optimizer off, though none of its named optimizations accounts for that."
    return f"They agree with disabled_optimizers={optimizations!r}."


@contextmanager
def _optional(step: str, warnings: list[str]) -> Iterator[None]:
    try:
        yield
    except SandboxError as fault:
        warnings.append(f"{step} {fault}. {fault.advice}")
    except AssayError as error:
        raise_if_outside_fault(error)
        warnings.append(f"{step} failed. {error}")


def _new_folder(release: str) -> Path:
    names = (f"reproducer-{release}" + (f"-{number}" if number > 1 else "") for number in count(1))
    return Path(next(name for name in names if not os.path.lexists(name))).absolute()
