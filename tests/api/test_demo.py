import subprocess
import sys
from pathlib import Path

import pytest

from assay.api.demo.folder import clean_stage
from tests.fleets import files_of, write

README = Path(__file__).resolve().parents[2] / "README.md"


def make_files(folder):
    with clean_stage(folder) as stage:
        assert not (stage / "store").exists()
        for name in ("fleet/a/model.onnx", "store/runs/1.json", "report.html"):
            write(stage / name, "the demo's")
    return stage


def test_the_demo_prints_what_the_readme_shows_and_ends_with_the_page(tmp_path):
    make_files(tmp_path / "assay-demo")
    command = [sys.executable, "-m", "assay", "demo"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    lines = done.stdout.splitlines()
    assert [line.split()[2:5:2] for line in lines[:5]] == [
        list(pair) for pair in ("00", "02", "11", "11", "21")
    ]
    assert "\n".join(lines[:5]) in README.read_text()
    assert lines[-2:] == [
        "2 regressions and 1 other bad model.",
        f"The page: {tmp_path}/assay-demo/report.html",
    ]
    assert "vision/classifier/model_int8.onnx" in (tmp_path / "assay-demo/report.html").read_text()


def test_it_clears_its_own_files_and_leaves_their_neighbours(tmp_path):
    write(tmp_path / "notes.txt", "mine")
    assert make_files(tmp_path) == make_files(tmp_path) == tmp_path
    assert (tmp_path / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("played_before", [False, True])
@pytest.mark.parametrize(
    "name", ["fleet/mine.onnx", "fleet/a/model.onnx", "store/runs/2.json", "report.html"]
)
def test_it_moves_aside_for_a_file_that_it_did_not_make(tmp_path, name, played_before):
    if played_before:
        make_files(tmp_path)
    write(tmp_path / name, "mine")
    before = files_of(tmp_path)
    assert make_files(tmp_path) == make_files(tmp_path) == tmp_path / "2"
    assert files_of(tmp_path).items() >= before.items()


def test_it_follows_no_link(tmp_path):
    make_files(tmp_path / "demo")
    (tmp_path / "demo/store").rename(tmp_path / "kept")
    (tmp_path / "demo/store").symlink_to(tmp_path / "kept")
    assert make_files(tmp_path / "demo") == tmp_path / "demo/2"
    assert files_of(tmp_path / "kept") == {"runs/1.json": b"the demo's"}
