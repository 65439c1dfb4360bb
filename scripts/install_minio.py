"""Install MinIO from conda-forge into .tools/minio for the S3 tests.

A failure is no error here. Its reason goes into a note, which the tests quote when they skip or fail.
"""

import asyncio
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

TOOLS = Path(__file__).resolve().parents[1] / ".tools"
PREFIX = TOOLS / "minio"
NOTE = TOOLS / "minio-unavailable.txt"
RATTLER_FOLDER = TOOLS / "rattler"

CHANNEL = "conda-forge"
# Older servers do not honour conditional writes.
PACKAGE = "minio-server>=2025.01"
RATTLER = "py-rattler==0.28.0"
STEP_TIMEOUT_S = 300


def installers() -> Iterator[tuple[str, list[list[str]]]]:
    """Each way to install, as a name and its commands. The last needs nothing but pip."""
    for tool in ("micromamba", "mamba", "conda"):
        if shutil.which(tool):
            options = ["--yes", "--quiet", "--override-channels", "--channel", CHANNEL]
            yield tool, [[tool, "create", *options, "--prefix", str(PREFIX), PACKAGE]]
    pip = [sys.executable, "-m", "pip", "--disable-pip-version-check", "install", "--quiet", "--upgrade"]
    yield (
        "py-rattler",
        [[*pip, "--target", str(RATTLER_FOLDER), RATTLER], [sys.executable, __file__, "--with-rattler"]],
    )


async def install_with_rattler() -> None:
    sys.path.insert(0, str(RATTLER_FOLDER))
    import rattler

    records = await rattler.solve([CHANNEL], [PACKAGE], virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, PREFIX, show_progress=False)


def fault_of(command: list[str]) -> str | None:
    """The last line that a failing command printed; nothing if it succeeds."""
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=STEP_TIMEOUT_S
        )
    except subprocess.TimeoutExpired:
        return f"no result in {STEP_TIMEOUT_S} s"
    except OSError as error:
        return str(error)
    if done.returncode == 0:
        return None
    lines = (done.stderr.strip() or done.stdout.strip()).splitlines()
    return lines[-1].strip() if lines else f"exit status {done.returncode}"


def main() -> None:
    version = [str(PREFIX / "bin" / "minio"), "--version"]
    if fault_of(version) is None:
        return
    TOOLS.mkdir(exist_ok=True)
    NOTE.unlink(missing_ok=True)
    faults = []
    for name, commands in installers():
        print(f"Installing MinIO from {CHANNEL} with {name}.", flush=True)
        shutil.rmtree(PREFIX, ignore_errors=True)
        fault = next(filter(None, map(fault_of, [*commands, version])), None)
        if fault is None:
            return
        faults.append(f"{name} failed ({fault})")
    shutil.rmtree(PREFIX, ignore_errors=True)
    why = f"{'; '.join(faults)}. Run `make minio` again, or put `minio` on PATH."
    NOTE.write_text(why + "\n")
    print(f"MinIO could not be installed: {why}", file=sys.stderr)


if __name__ == "__main__":
    if sys.argv[1:] == ["--with-rattler"]:
        asyncio.run(install_with_rattler())
    else:
        main()
