"""Every way to install gives the whole product, and nothing else. No test here uses the network."""

import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).resolve().parents[1]
LINKED = ["flows", "storage", "tasks"]
BUILD_INPUTS = ["pyproject.toml", "setup.py", "MANIFEST.in", "README.md"]


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def pip_install(source, target):
    options = ["--no-deps", "--no-index", "--no-build-isolation", "--no-compile", "--no-cache-dir"]
    return [sys.executable, "-m", "pip", "install", *options, "--target", target, source]


def files_in(folder):
    found = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {path.relative_to(folder).as_posix() for path in found}


@pytest.fixture
def clone(tmp_path):
    folder = tmp_path / "clone"
    litter = shutil.ignore_patterns("__pycache__", ".*")
    for name in ["assay", *LINKED]:
        shutil.copytree(ROOT / name, folder / name, symlinks=True, ignore=litter)
    for name in BUILD_INPUTS:
        shutil.copy(ROOT / name, folder)
    return folder


def as_clone(clone):
    return clone


def as_git_url(clone):
    run("git", "init", "--quiet", cwd=clone)
    run("git", "add", ".", cwd=clone)
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    run("git", *identity, "commit", "--quiet", "--no-verify", "--message", "Test", cwd=clone)
    return f"git+{clone.as_uri()}"


def as_built(kind):
    def build(clone):
        run(sys.executable, "-m", "build", "--no-isolation", kind, "--outdir", "../dist", cwd=clone)
        (artifact,) = (clone.parent / "dist").iterdir()
        return artifact

    return build


@pytest.mark.parametrize(
    "source",
    [as_clone, as_git_url, as_built("--sdist"), as_built("--wheel")],
    ids=["clone", "git", "sdist", "wheel"],
)
def test_an_install_has_every_file_under_assay_and_none_beside_it(clone, source, tmp_path):
    (clone / "storage" / "template.html").write_text("Data files travel too.")
    expected = {name for name in files_in(clone / "assay") if name.split("/")[0] not in LINKED}
    expected |= {f"{package}/{name}" for package in LINKED for name in files_in(clone / package)}
    site = tmp_path / "site"
    run(*pip_install(source(clone), site), cwd=tmp_path)

    assert {path.name for path in site.iterdir() if path.suffix != ".dist-info"} == {"assay", "bin"}
    assert files_in(site / "assay") == expected
    assert files_in(site / "bin") == {"assay"}

    shutil.rmtree(clone)
    script = "import assay.flows, assay.tasks, assay.storage.store as store; print(store.__file__)"
    assert Path(run(sys.executable, "-c", script, cwd=site).strip()) == site / "assay/storage/store.py"


def test_a_checkout_without_links_does_not_build(clone, tmp_path):
    # What git writes in place of a link when `core.symlinks` is false.
    for name in LINKED:
        (clone / "assay" / name).unlink()
        (clone / "assay" / name).write_text(f"../{name}")
    done = subprocess.run(pip_install(clone, tmp_path / "site"), capture_output=True, text=True)
    assert done.returncode != 0
    assert "assay/flows, assay/storage, assay/tasks should be symbolic links" in done.stdout + done.stderr
    assert not (tmp_path / "site" / "assay").exists()


@pytest.fixture
def locked():
    lines = (ROOT / "requirements.lock").read_text().splitlines()
    return [Requirement(line) for line in lines if not line.startswith("#")]


def test_the_lock_file_holds_exact_versions_and_no_address(locked):
    assert [pin for pin in locked if not re.fullmatch(r"==[\w.]+", str(pin.specifier))] == []
    assert "/" not in (ROOT / "requirements.lock").read_text()


def test_the_lock_file_meets_every_declared_dependency(locked):
    pyproject = tomllib.loads((ROOT / "pyproject.toml").read_text())
    project = pyproject["project"]
    declared = project["dependencies"] + project["optional-dependencies"]["dev"]
    for wanted in map(Requirement, declared + pyproject["build-system"]["requires"]):
        pins = [pin for pin in locked if canonicalize_name(pin.name) == canonicalize_name(wanted.name)]
        versions = [str(pin.specifier).removeprefix("==") for pin in pins]
        assert versions, f"{wanted} is not locked: run `make lock`"
        assert all(version in wanted.specifier for version in versions), f"{wanted}: run `make lock`"
