"""The scratch folders of a killed run are cleared, and no others."""

import os
import shutil
import subprocess
import tempfile

import psutil

import assay
from tests.fleets import ENDLESS, X, model, save, write
from tests.outside.commands import COMMAND
from tests.runtime.faults import ends


def test_a_night_clears_the_folders_of_a_killed_run_and_no_others(tmp_path, monkeypatch):
    def night():
        assay.nightly(tmp_path / "healthy", tmp_path / "other-store")
        return set(scratch.iterdir())

    save(tmp_path / "endless", model(ENDLESS), x=X)
    save(tmp_path / "healthy", x=X, y=2 * X)
    scratch = tmp_path / "tmp"
    others = {write(scratch / name / "notes", "Mine.").parent for name in ("assay-1234abcd", "assay-dask-x")}
    monkeypatch.setenv("TMPDIR", str(scratch))
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    command = [*COMMAND, "nightly", tmp_path / "endless", "--store", tmp_path / "store", "--verbose"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert any("Checking model.onnx: execute" in line for line in process.stderr)
            live = set(scratch.iterdir()) - others
            assert len(live) == 2
            assert night() == others | live
            children = psutil.Process(process.pid).children(recursive=True)
        finally:
            process.kill()
    assert all(map(ends, children))

    first, second = sorted(live)
    others.add(shutil.copytree(first, scratch / "assay-kept-for-a-look"))
    if os.geteuid() == 0:
        os.chown(second, 65534, 65534)
        assert night() == others | {second}
        os.chown(second, 0, 0)
    assert night() == others
