"""Where MinIO cannot be had, the S3 tests skip and say why, and in CI they fail."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.minio import find_minio

SCRIPT = Path(__file__).resolve().parents[2] / "scripts" / "install_minio.py"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """A checkout on a machine with nothing on PATH but its `bin`, and no package index."""
    for name in ("bin", "scripts"):
        (tmp_path / name).mkdir()
    shutil.copy(SCRIPT, tmp_path / "scripts")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.delenv("PIP_FIND_LINKS", raising=False)
    monkeypatch.delenv("CI", raising=False)
    return tmp_path


def add_program(machine, name, body):
    (machine / "bin" / name).write_text(f"#!/bin/sh\nPATH=/bin:/usr/bin\n{body}\n")
    (machine / "bin" / name).chmod(0o755)


def install(machine):
    command = [sys.executable, machine / "scripts" / SCRIPT.name]
    return subprocess.run(command, cwd=machine, capture_output=True, text=True, check=True).stdout


def outcome(machine):
    with pytest.raises((pytest.skip.Exception, pytest.fail.Exception)) as raised:
        find_minio(machine / ".tools")
    return raised.value


def test_a_failed_install_skips_with_its_reasons_and_fails_in_ci(machine, monkeypatch):
    add_program(machine, "conda", "echo 'no route' >&2; exit 1")
    install(machine)
    skipped = outcome(machine)
    assert isinstance(skipped, pytest.skip.Exception)
    assert "conda failed (no route); py-rattler failed" in str(skipped)
    monkeypatch.setenv("CI", "true")
    assert isinstance(outcome(machine), pytest.fail.Exception)


def test_before_any_install_the_skip_names_the_target(machine):
    assert "make minio" in str(outcome(machine))


def test_the_next_tool_is_tried_and_a_working_server_is_kept(machine):
    server = ".tools/minio/bin/minio"
    add_program(machine, "micromamba", "exit 1")
    add_program(machine, "conda", f"mkdir -p .tools/minio/bin; echo '#!/bin/sh' >{server}; chmod +x {server}")
    assert install(machine).endswith("with conda.\n")
    assert find_minio(machine / ".tools") == str(machine / server)
    assert install(machine) == ""
