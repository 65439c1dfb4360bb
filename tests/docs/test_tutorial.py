"""The tutorial's own commands, run as a reader runs them, print what the page shows."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import duckdb
import pytest

from tests.docs.test_links import ROOT, tokens_of

END = "@@ exit"
# These depend on the CPU and on the versions of the libraries. Counts and names do not.
FIGURE = re.compile(r"-?\b(\d+\.\d+(e-?\d+)?|\d+(?=%| dB)|inf\b)|(?<=sqnr_db=)\S+")


def blocks_of(page, language):
    tokens = tokens_of(ROOT / "docs" / page)
    return [token.content for token in tokens if token.type == "fence" and token.info == language]


def steps_of(page):
    """Each command with its output, and its exit code: 0 unless an `echo $?` follows."""
    steps = []
    for text in re.split(r"^\$ ", "".join(blocks_of(page, "console")), flags=re.MULTILINE)[1:]:
        command, _, shown = text.partition("\n")
        if command == "echo $?":
            steps[-1] = (*steps[-1][:2], int(shown))
        else:
            steps.append((command, shown, 0))
    return steps


def is_shown(printed, shown):
    def plain(text):
        return FIGURE.sub("#", " ".join(text.split()))

    pattern = ".*".join(re.escape(plain(part)) for part in re.split(r"(?:\.\.\.\s*)+", shown))
    return re.search(pattern, plain(printed)) is not None


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    """The reader's folder, and what each command printed and returned, all in one shell."""
    clone = tmp_path_factory.mktemp("clone")
    shutil.copytree(ROOT / "examples/tutorial", clone / "examples/tutorial")
    script = "".join(f'{command}\necho "{END} $?"\n' for command, _, _ in steps_of("tutorial.md"))
    activated = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(
        ["sh", "-c", f"exec 2>&1\n{script}"],
        cwd=clone,
        env=os.environ | activated,
        capture_output=True,
        text=True,
    )
    return clone / "build/tutorial", re.findall(rf"(.*?){END} (\d+)\n", done.stdout, re.DOTALL)


def test_output_may_be_cut_and_differ_in_its_figures_but_not_in_its_words():
    printed = "check: 2 of 2\n1 regression\nIt has clipped 95%\n    (SQNR -0.5 dB)."
    assert is_shown(printed, "...\n1 regression\n... clipped 96% (SQNR 0 dB).")
    assert not is_shown(printed, "2 regression")
    assert not is_shown(printed, "clipped ... 1 regression")


def test_each_command_exits_and_prints_as_the_page_shows(played):
    steps = steps_of("tutorial.md")
    commands = {command.split()[1] for command, _, _ in steps if command.startswith("assay ")}
    assert commands == {"run", "nightly", "gate", "report", "repair"}
    for (command, shown, code), (printed, returned) in zip(steps, played[1], strict=True):
        assert (int(returned), is_shown(printed, shown)) == (code, True), f"$ {command}\n{printed}"


def test_the_guides_queries_find_the_tutorials_three_nights(played):
    with chdir(played[0]), duckdb.connect() as database:
        queries = blocks_of("guides/query-the-history.md", "sql")
        regressions, _, accuracy, variants, costs = (database.execute(query).fetchall() for query in queries)
    assert [row[:3] for row in regressions] == [("digits/model_int8.onnx", "status", "model")]
    assert [(status, value > 0.9) for _, status, value in accuracy] == [
        ("pass", True),
        ("fail", False),
        ("pass", True),
    ]
    assert [sqnr_db > 20 for _, _, sqnr_db in variants] == [True, False, True]
    assert {row[0] for row in costs} == {"digits/model.onnx", "digits/model_int8.onnx"}
