"""Get a Chromium for the tests of the report's page, unless the machine has one.

A failure is no error here. Its reason goes into a note, which the tests quote when they skip or fail.
"""

import os
import shutil
import sys
from collections.abc import Iterator

from install_minio import TOOLS, fault_of

BROWSERS = TOOLS / "browsers"
NOTE = TOOLS / "chromium-unavailable.txt"
NAMES = ("chromium", "google-chrome", "chromium-browser")
MACOS_CHROME = "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome"


def find_chromium() -> str | None:
    downloaded = sorted(path for path in BROWSERS.rglob("*headless[-_]shell") if path.is_file())
    found = (
        shutil.which(name) for name in (os.environ.get("CHROMIUM", ""), *NAMES, MACOS_CHROME, *downloaded)
    )
    # Ubuntu's chromium-browser can be a script that only says to install a snap.
    return next((str(path) for path in found if path and fault_of([str(path), "--version"]) is None), None)


def installers() -> Iterator[tuple[str, list[list[str]]]]:
    if shutil.which("apt-get") and os.geteuid() == 0:
        install = ["apt-get", "install", "--yes", "--quiet", "--no-install-recommends"]
        yield "apt-get", [["apt-get", "update", "--quiet"], [*install, "chromium", "fonts-dejavu-core"]]
    yield "playwright", [[sys.executable, "-m", "playwright", "install", "--only-shell", "chromium"]]


def main() -> None:
    if find_chromium():
        return
    TOOLS.mkdir(exist_ok=True)
    NOTE.unlink(missing_ok=True)
    os.environ.update(PLAYWRIGHT_BROWSERS_PATH=str(BROWSERS), DEBIAN_FRONTEND="noninteractive")
    faults = []
    for name, commands in installers():
        print(f"Installing Chromium with {name}.", flush=True)
        fault = next(filter(None, map(fault_of, commands)), None)
        if find_chromium():
            return
        faults.append(f"{name} failed ({fault or 'what it installed does not start'})")
    why = f"{'; '.join(faults)}. Put `chromium` on PATH, or set CHROMIUM to its path."
    NOTE.write_text(why + "\n")
    print(f"Chromium could not be installed: {why}", file=sys.stderr)


if __name__ == "__main__":
    main()
