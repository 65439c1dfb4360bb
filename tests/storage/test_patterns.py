"""The expected lists are what `rclone lsf -R --files-only` prints for the same tree and flags."""

import shutil
import subprocess

import pytest

from assay.errors import UsageError
from assay.storage.patterns import Patterns
from tests.storage.trees import plant

PATHS = ["a.onnx", "a.txt", "ba.onnx", "m/a.onnx", "m/old/b.onnx", "m/x1.pb", "old/c.onnx", "x[1].pb"]
CASES = [
    (["--include", "*.onnx"], "a.onnx ba.onnx m/a.onnx m/old/b.onnx old/c.onnx"),
    (["--include", "a.onnx"], "a.onnx m/a.onnx"),
    (["--include", "/a.*"], "a.onnx a.txt"),
    (["--include", "m/*"], "m/a.onnx m/x1.pb"),
    (["--include", "m/**"], "m/a.onnx m/old/b.onnx m/x1.pb"),
    (
        ["--include", "?.{txt,on*}", "--include", "x[0-9].pb"],
        "a.onnx a.txt m/a.onnx m/old/b.onnx m/x1.pb old/c.onnx",
    ),
    (["--include", r"x\[1\].pb"], "x[1].pb"),
    (["--include", "[^a].onnx"], "m/old/b.onnx old/c.onnx"),
    (["--include", "x[[:digit:]].pb"], "m/x1.pb"),
    (["--include", r"{{x\d+}}.pb"], "m/x1.pb"),
    (["--include", "*.ONNX"], ""),
    (["--exclude", "old/**"], "a.onnx a.txt ba.onnx m/a.onnx m/x1.pb x[1].pb"),
    (["--exclude", "/old/"], "a.onnx a.txt ba.onnx m/a.onnx m/old/b.onnx m/x1.pb x[1].pb"),
    (["--exclude", "old"], " ".join(PATHS)),
    (["--exclude", "/a.*", "--include", "*.txt"], "a.txt"),
    (["--filter", "- old/**", "--filter", "+ *.onnx", "--filter", "- **"], "a.onnx ba.onnx m/a.onnx"),
]


def patterns(flags):
    pairs = list(zip(flags[::2], flags[1::2], strict=True))
    kinds = ("--include", "--exclude", "--filter")
    return Patterns(*([value for flag, value in pairs if flag == kind] for kind in kinds))


@pytest.mark.parametrize(("flags", "expected"), CASES)
def test_patterns_take_what_rclone_takes(flags, expected, tmp_path):
    chosen = patterns(flags)
    assert list(filter(chosen.takes, PATHS)) == expected.split()
    assert not any(chosen.skips(path.rpartition("/")[0] + "/") for path in expected.split() if "/" in path)
    if shutil.which("rclone"):
        command = ["rclone", "lsf", "-R", "--files-only", "--config", "", *flags, tmp_path]
        plant(tmp_path, dict.fromkeys(PATHS, b""))
        assert sorted(subprocess.check_output(command, text=True).split()) == expected.split()


@pytest.mark.parametrize("glob", ["{a,b", "a}", "[a", "***", "a\\", "{{(}}", "", "[[:nothing:]]"])
def test_a_malformed_pattern_is_refused(glob):
    with pytest.raises(UsageError, match="The pattern"):
        Patterns([glob], [], [])


def test_a_filter_needs_its_sign():
    with pytest.raises(UsageError, match="must start with"):
        Patterns([], [], ["*.tmp"])
