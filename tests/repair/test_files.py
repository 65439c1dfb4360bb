import os

import numpy as np
import onnx
import pytest

import assay
from assay.cli import main
from assay.errors import StorageError, UsageError
from assay.formats.onnx_export import model_file
from assay.tasks.repair import destination
from tests.repair.cases import NO_PROBES, deep, rows, saved, sqnr_db, variant_of

pytestmark = pytest.mark.usefixtures("in_process")

OPTIONS = {"limit": "sqnr_db >= 20", "settings": NO_PROBES}


@pytest.fixture(scope="module")
def candidate():
    return variant_of(deep(), "dynamic").SerializeToString()


@pytest.fixture
def pair(tmp_path, candidate):
    """Each keeps its weights in a file that has the same name as the other's."""
    paths = tmp_path / "a/model.onnx", tmp_path / "b/model.onnx"
    for path, model in zip(paths, (deep(), onnx.load_from_string(candidate)), strict=True):
        path.parent.mkdir()
        onnx.save(model, path, save_as_external_data=True, location="new.onnx.data", size_threshold=512)
    np.savez(tmp_path / "a/samples.npz", x=rows(64, 2))
    return paths


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_result_stands_alone_and_the_inputs_stay(tmp_path, pair):
    before = contents(tmp_path)
    result = assay.repair(*pair, tmp_path / "new.onnx", **OPTIONS)
    assert contents(tmp_path) == before | {result.out: result.out.read_bytes()}
    assert sqnr_db(result.out, deep()) >= 20
    assert result.repaired_cost.file_bytes == result.out.stat().st_size
    assert (
        result.candidate_cost.file_bytes < result.repaired_cost.file_bytes < result.baseline_cost.file_bytes
    )


def test_a_result_too_large_for_one_file_gets_external_data_under_a_free_name(tmp_path, pair, monkeypatch):
    monkeypatch.setattr(model_file, "MAX_FILE_BYTES", 8000)
    before = contents(tmp_path)
    result = assay.repair(*pair, tmp_path / "b/new.onnx", **OPTIONS)
    after = contents(tmp_path)
    assert sorted(path.name for path in after.keys() - before.keys()) == ["new.onnx", "new.onnx.1.data"]
    assert before.items() <= after.items()
    assert sqnr_db(result.out, deep()) >= 20


@pytest.mark.parametrize(
    "name",
    [
        *("a/model.onnx", "b/model.onnx", "a/new.onnx.data", "b/new.onnx.data", "a/samples.npz"),
        *("link", "hard", "absent/../a/model.onnx"),
    ],
)
def test_no_input_is_overwritten(tmp_path, pair, name):
    (tmp_path / "link").symlink_to(pair[0])
    os.link(tmp_path / "b/new.onnx.data", tmp_path / "hard")
    before = contents(tmp_path)
    with pytest.raises(UsageError, match="which the repair reads"):
        assay.repair(*pair, tmp_path / name, **OPTIONS)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["assay.toml", "metric.py"])
def test_the_settings_and_the_user_s_metric_are_not_overwritten(tmp_path, pair, monkeypatch, capsys, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "assay.toml").write_text('[models."*"]\nmetric = "metric.py:score"')
    (tmp_path / "metric.py").write_text("def score(outputs, labels):\n    return 1")
    np.savez("rows.npz", x=rows(4, 3), labels=np.arange(4))
    before, flags = contents(tmp_path), ["--config", "assay.toml", "--data", "rows.npz", "--out", name]
    assert main(["repair", *map(str, pair), *flags]) == 2
    assert "which the repair reads" in capsys.readouterr().err
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"out": "a"}, "is a folder"),
        ({"out": "absent/.."}, "is a folder"),
        ({"out": "absent/."}, "is a folder"),
        ({"out": "new.ort"}, "End the name with .onnx"),
        ({"out": "s3:/bucket/new.onnx"}, "on this machine"),
        ({"out": "s3://bucket/new.onnx"}, "on this machine"),
        ({"out": "a/model.onnx/new.onnx"}, "a file stands where a folder is needed"),
        ({"budget": "soon"}, "such as 90s"),
        ({"budget": 0}, "above 0"),
        ({"limit": "cosin >= 0.9"}, "Did you mean 'cosine'"),
        ({"limit": "accuracy >= 0.9"}, "has no data set"),
        ({"limit": "accuracy >= 0.9", "data": "a/samples.npz"}, "gives only"),
        ({"data": "absent.npz"}, "does not exist"),
    ],
)
def test_bad_arguments_are_named(tmp_path, pair, monkeypatch, options, said):
    monkeypatch.chdir(tmp_path)
    with pytest.raises((UsageError, StorageError), match=said):
        assay.repair(*pair, **{"out": "new.onnx", "settings": NO_PROBES} | options)
    assert not (tmp_path / "new.onnx").exists()


def test_a_candidate_that_is_no_model_is_invalid_and_an_earlier_result_stays(tmp_path):
    paths = saved(tmp_path, deep(), deep())
    paths[1].write_bytes(paths[1].read_bytes()[:500])
    (out := tmp_path / "earlier.bin").write_text("kept")
    result = assay.repair(*paths, out)
    assert (result.status, out.read_text()) == ("invalid", "kept")
    assert result.message.startswith("The candidate: ")


def test_data_is_taken_back_if_its_model_cannot_be_written(tmp_path):
    (made := tmp_path / "made").mkdir()
    for name in ("new.onnx", "new.onnx.data"):
        (made / name).write_text(name)
    (out := tmp_path / "out/new.onnx").mkdir(parents=True)
    with pytest.raises(StorageError, match="a folder stands"):
        destination.deliver(made / "new.onnx", out)
    assert list(out.parent.iterdir()) == [out]
