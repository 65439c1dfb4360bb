"""The metadata is in pyproject.toml. This file only stops a build that would lack three packages."""

from pathlib import Path

from setuptools import setup

# A checkout has these as links to the top-level folders; an sdist has them as folders.
LINKED = ("assay/flows", "assay/storage", "assay/tasks")

broken = [name for name in LINKED if not (Path(__file__).parent / name / "__init__.py").is_file()]
if broken:
    raise SystemExit(
        f"Cannot build Assay: {', '.join(broken)} should be symbolic links, and this checkout has none. "
        "Clone again with `git clone -c core.symlinks=true` on a file system that has links, "
        "or install a wheel or an sdist."
    )

setup()
