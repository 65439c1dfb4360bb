"""Download the older releases of ONNX Runtime that the tests install, so that no test needs an index."""

import subprocess
import sys
from importlib import metadata
from pathlib import Path

FOLDER = Path(__file__).resolve().parent.parent / ".tools" / "runtimes"
RELEASES = ("1.19.2", "1.20.0", "1.23.2")


def main() -> None:
    wanted = [("numpy", metadata.version("numpy")), *(("onnxruntime", release) for release in RELEASES)]
    for name, version in wanted:
        if not any(FOLDER.glob(f"{name}-{version}-*.whl")):
            options = ["--quiet", "--no-deps", "--only-binary=:all:", "--dest", str(FOLDER)]
            command = [sys.executable, "-m", "pip", "--disable-pip-version-check", "download", *options]
            if subprocess.run([*command, f"{name}=={version}"], check=False).returncode:
                print(
                    f"There is no {name} {version} for this Python, so its tests will skip.", file=sys.stderr
                )


if __name__ == "__main__":
    main()
