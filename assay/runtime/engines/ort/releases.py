"""Install releases of ONNX Runtime with uv, each in a cached environment of its own."""

import logging
import os
import platform
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock
from packaging.version import Version

from assay.errors import UsageError
from assay.runtime.engines.ort.package_index import run_uv
from assay.runtime.engines.ort.wheels import WHEELS
from assay.runtime.target import Hardware
from assay.settings import LATEST

_log = logging.getLogger(__name__)

# Those before it were built for numpy 1, and most do not say so.
_FIRST_FOR_NUMPY_2 = Version("1.19")
_COMPLETE = "installed"
_WHEELS_ONLY = ("--only-binary", ":all:")


@dataclass(frozen=True)
class Releases:
    """Those that the user's package index has as wheels for this machine and this Python."""

    device: Hardware = "cpu"

    def resolve(self, release: str) -> str:
        """As the index spells it. Raises `UsageError` for one that it lacks, with the nearest that it has."""
        if release != LATEST and (self._folder(release) / _COMPLETE).exists():
            return release
        if found := self._find("" if release == LATEST else f"=={release}"):
            return found
        sides = () if release == LATEST else (self._find(f"<{release}"), self._find(f">{release}", "lowest"))
        nearest = [one for one in sides if one]
        advice = f"The nearest that it has: {' and '.join(nearest)}." if nearest else "It has none."
        wheel = f"{WHEELS[self.device]} {release} for {_interpreter()}"
        raise UsageError(f"The package index has no wheel of {wheel}. {advice}")

    def between(self, first: str, last: str) -> list[str]:
        """Oldest first, with both ends. uv lists none, so each is the newest below the one before."""
        releases = [last]
        while found := self._find(f">{first},<{releases[0]}"):
            releases.insert(0, found)
        return [first, *releases]

    def python_of(self, release: str) -> Path:
        """The interpreter of an environment that has only that release and numpy."""
        folder = self._folder(release := self.resolve(release))
        python = folder / "bin/python"
        if (folder / _COMPLETE).exists() and python.exists():
            return python
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(f"{folder}.lock"):
                if not ((folder / _COMPLETE).exists() and python.exists()):
                    self._install(release, folder)
        except OSError as error:
            raise UsageError(
                f"{folder.parent} cannot hold ONNX Runtime {release}: {error.strerror}. "
                "Set XDG_CACHE_HOME to a folder that can."
            ) from None
        return python

    def _install(self, release: str, folder: Path) -> None:
        _log.info("Installing ONNX Runtime %s in %s.", release, folder)
        shutil.rmtree(folder, ignore_errors=True)
        wheel = WHEELS[self.device] + ("[cuda,cudnn]" if self.device == "cuda" else "")
        numpy = "numpy<2" if Version(release) < _FIRST_FOR_NUMPY_2 else "numpy"
        # The wheel's other dependencies serve only its tools. Those of the GPU build include CUDA.
        alone = ["--no-deps"] if self.device == "cpu" else []
        for arguments in (
            ["venv", "--no-project", "--python", sys.executable, str(folder)],
            ["pip", "install", "--python", str(folder), *_WHEELS_ONLY, *alone, f"{wheel}=={release}", numpy],
        ):
            run_uv(arguments, f"install ONNX Runtime {release}")
        (folder / _COMPLETE).touch()

    def _find(self, specifier: str, end: str = "highest") -> str | None:
        options = ["--no-deps", "--no-header", "--no-annotate", "--resolution", end, *_WHEELS_ONLY]
        pin = run_uv(
            ["pip", "compile", "-", "--python", sys.executable, *options],
            "list the releases of ONNX Runtime",
            requirements=WHEELS[self.device] + specifier,
        )
        return pin.strip().rpartition("==")[2] or None

    def _folder(self, release: str) -> Path:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser().absolute()
        name = f"{WHEELS[self.device]}-{release}-{sys.implementation.cache_tag}-{platform.machine()}"
        return cache / "assay/runtimes" / name


def _interpreter() -> str:
    python = ".".join(platform.python_version_tuple()[:2])
    return f"Python {python} on {platform.system()} {platform.machine()}"
