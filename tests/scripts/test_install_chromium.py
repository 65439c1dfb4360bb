"""Where Chromium cannot be had, the page's tests skip and say why, and in CI they fail."""

import importlib

import pytest

from tests.chromium import SCRIPTS, require_chromium


@pytest.fixture
def installer(tmp_path, monkeypatch):
    """The script, on a machine with no browser. Each test gives it installers of its own."""
    monkeypatch.syspath_prepend(SCRIPTS)
    module = importlib.import_module("install_chromium")
    places = {
        "TOOLS": tmp_path,
        "BROWSERS": tmp_path / "browsers",
        "NOTE": tmp_path / "note",
        "MACOS_CHROME": "",
    }
    for name, value in places.items():
        monkeypatch.setattr(module, name, value)
    for name in ("CHROMIUM", "CI", "PLAYWRIGHT_BROWSERS_PATH", "DEBIAN_FRONTEND"):
        monkeypatch.setenv(name, "")
    monkeypatch.setenv("PATH", str(tmp_path))
    return module


def shell(script):
    return [["/bin/sh", "-c", f"PATH=/bin:/usr/bin; {script}"]]


def test_a_failed_install_skips_with_its_reason_and_fails_in_ci(installer, monkeypatch):
    monkeypatch.setattr(installer, "installers", lambda: [("apt-get", shell("echo 'no route' >&2; exit 1"))])
    installer.main()
    with pytest.raises(pytest.skip.Exception, match=r"apt-get failed \(no route\)"):
        require_chromium()
    monkeypatch.setenv("CI", "true")
    with pytest.raises(pytest.fail.Exception):
        require_chromium()


def test_the_next_way_is_tried_and_a_working_browser_is_kept(installer, monkeypatch, capsys):
    program = installer.BROWSERS / "chromium-1/chrome-headless-shell"
    download = shell(f"mkdir -p {program.parent}; echo '#!/bin/sh' >{program}; chmod +x {program}")
    monkeypatch.setattr(installer, "installers", lambda: [("first", shell("exit 1")), ("second", download)])
    installer.main()
    installer.main()
    assert require_chromium() == str(program)
    assert capsys.readouterr().out.count("Installing") == 2
