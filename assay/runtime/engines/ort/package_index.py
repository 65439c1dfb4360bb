"""Run uv on the user's own package index. uv reads only its own settings, and most people have pip's."""

import os
import subprocess
import sys
from ast import literal_eval
from collections.abc import Sequence
from functools import cache

from uv import find_uv_bin

from assay.errors import UsageError

_NO_SOLUTION = 1
_OWN_INDEX = ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX", "UV_CONFIG_FILE")
# pip's sections, the weakest first.
_SECTIONS = ("global", "install", ":env:")


def run_uv(arguments: Sequence[str], purpose: str, *, requirements: str | None = None) -> str:
    """Its output. That is empty if nothing meets the `requirements` that it is to resolve."""
    environment, flags = _as_pip_would() if arguments[0] == "pip" else ({}, [])
    done = subprocess.run(
        [find_uv_bin(), "--quiet", "--color=never", "--no-python-downloads", *arguments, *flags],
        input=requirements or "",
        # Like pip, it then trusts the machine's own certificates.
        env={"UV_SYSTEM_CERTS": "true", **environment, **os.environ},
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode and not (requirements and done.returncode == _NO_SOLUTION):
        raise UsageError(f"uv could not {purpose}. {' '.join(done.stderr.split())}")
    return "" if done.returncode else done.stdout


def _as_pip_would() -> tuple[dict[str, str], list[str]]:
    """uv's variables and flags for pip's settings. A URL can hold a password, so it is never a flag."""
    stated = {} if any(map(os.environ.get, _OWN_INDEX)) else _pip_settings()
    variables = {
        "UV_DEFAULT_INDEX": stated.get("index-url"),
        "UV_EXTRA_INDEX_URL": stated.get("extra-index-url"),
        # pip chooses among the files of all its indexes.
        "UV_INDEX_STRATEGY": stated.get("extra-index-url") and "unsafe-best-match",
        "UV_FIND_LINKS": ",".join(stated.get("find-links", "").split()),
        "UV_INSECURE_HOST": stated.get("trusted-host"),
        "SSL_CERT_FILE": stated.get("cert"),
        "HTTPS_PROXY": stated.get("proxy"),
    }
    has_no_index = stated.get("no-index", "").lower() in ("1", "true", "yes", "on")
    return {name: value for name, value in variables.items() if value}, ["--no-index"] * has_no_index


def _pip_settings() -> dict[str, str]:
    return dict(_listed_by_pip(tuple(item for item in os.environ.items() if item[0].startswith("PIP_"))))


@cache
def _listed_by_pip(variables: tuple[tuple[str, str], ...]) -> tuple[tuple[str, str], ...]:
    """Asking takes a while. An environment that has no pip has only the variables."""
    command = [sys.executable, "-m", "pip", "config", "list"]
    lines = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True).stdout
    listed = {
        name: literal_eval(text) for name, _, text in (line.partition("=") for line in lines.splitlines())
    }
    listed |= {f":env:.{name[4:].lower().replace('_', '-')}": value for name, value in variables}
    return tuple(
        (name.removeprefix(f"{section}."), value.strip())
        for section in _SECTIONS
        for name, value in listed.items()
        if name.startswith(f"{section}.")
    )
