"""NeatapticTS files in a fleet, and in each command that takes a model."""

import hashlib
import json
import subprocess
import sys

import numpy as np
import onnx
import pytest

import assay
from assay import Settings
from tests.fleets import X, data_set, files_of, model, save, save_with_data, tar_gz, upload, write
from tests.formats.neataptic.networks import LAYOUTS, assert_computes, outputs_of, repaired

NETWORK = LAYOUTS["recurrent"](batch=False)
TEXT = NETWORK.text()
TOKENIZER = json.dumps({"model": {"vocab": {"graph": 1, "node": 2} | {f"t{n}": n for n in range(9000)}}})
LFS = "version https://git-lfs.github.com/spec/v1\n"


def place(folder, content=TEXT, name="model.json", **changed):
    path = write(folder / name, content)
    np.savez(folder / "samples.npz", **NETWORK.samples() | changed)
    return path


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    root = tmp_path_factory.mktemp("fleet")
    place(root / "good", name="Best.JSON")
    write(root / "good/config.json", '{"hidden_size": 4}')
    off = NETWORK.samples()["output"] + 0.01
    place(root / "wrong", output=off)
    write(root / "wrong/second.json", TEXT)
    *inputs, _ = NETWORK.samples().values()
    write(root / "loose/model.json", TEXT)
    data_set(root / "loose", inputs, [off])
    write(root / "loose/data.json", '{"atol": 0.1}')
    write(root / "cut/a.json", TEXT[:300])
    write(root / "cut/classifier.json", "")
    place(root / "pointer", LFS, "xor.json")
    save(root / "onnx", x=X, y=2 * X)
    write(root / "onnx/tokenizer.json", TOKENIZER)
    write(root / "onnx/notes.json", "")
    write(root / "text/tokenizer.json", LFS)
    write(root / "packed.tar.gz", tar_gz({f"m/{k}": v for k, v in files_of(root / "good").items()}))
    write(root / "dataset.tar.gz", tar_gz({"a.json": b'{"rows": []}', "../never-unpacked": b""}))
    return root


@pytest.fixture(scope="module")
def night(fleet, tmp_path_factory):
    store = tmp_path_factory.mktemp("store")
    return store, assay.nightly(fleet, store, settings=Settings(workers=2))


def test_models_are_found_by_content_and_broken_ones_are_reported(night):
    run = night[1]
    assert {one.model: (one.status, one.compared) for one in run.models} == {
        "good/Best.JSON": ("pass", True),
        "packed.tar.gz/m/Best.JSON": ("pass", True),
        "wrong/model.json": ("fail", True),
        "wrong/second.json": ("pass", False),
        "loose/model.json": ("pass", True),
        "cut/a.json": ("invalid", False),
        "pointer/xor.json": ("invalid", False),
        "onnx/model.onnx": ("pass", True),
    }
    messages = {one.model: one.message for one in run.models}
    assert "a.json is truncated" in messages["cut/a.json"]
    assert "Git LFS" in messages["pointer/xor.json"]
    assert [warning.split()[0] for warning in run.warnings] == ["cut/classifier.json"]


def test_a_result_has_the_digest_of_the_json_and_lists_the_repairs(night):
    result = next(one for one in night[1].models if one.model == "good/Best.JSON")
    assert result.model_digest == f"sha256:{hashlib.sha256(TEXT.encode()).hexdigest()}"
    assert result.workload
    (warning,) = result.warnings
    assert all(repair in warning for repair in repaired(NETWORK.document()).repairs)


def test_no_weight_reaches_the_store(night):
    stored = b"".join(files_of(night[0]).values())
    for tensor in NETWORK.weights:
        value = tensor["float_data"][0]
        assert np.float32(value).tobytes() not in stored
        assert f"{value:.9f}"[:8].encode() not in stored


def test_s3_gives_the_same_results_with_nothing_kept_between_stages(fleet, night, minio, bucket):
    upload(minio, f"{bucket}/fleet", fleet)
    run = assay.nightly(f"{bucket}/fleet", f"{bucket}/store", settings=Settings(workers=2, cache_size=0))

    def essence(run):
        return [(one.model, one.status, one.model_digest, one.contract_digest) for one in run.models]

    assert (essence(run), run.warnings) == (essence(night[1]), night[1].warnings)


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("good", "pass"),
        ("wrong/model.json", "fail"),
        ("cut/a.json", "invalid"),
        ("pointer/xor.json", "invalid"),
    ],
)
def test_one_file_runs(fleet, path, status):
    assert assay.run(fleet / path).status == status


def test_a_model_without_samples_runs_on_made_up_inputs(tmp_path):
    outcome = assay.run(write(tmp_path / "net.json", LAYOUTS["pools"]().text()))
    assert (outcome.status, outcome.compared) == ("pass", False)


def test_an_imported_model_exports_to_either_format(tmp_path):
    imported = assay.import_model(place(tmp_path / "source"), tmp_path / "bundle")
    assert imported.valid
    assert imported.warnings[0].startswith("Repaired for ONNX: named the graph")
    assay.export_model(imported.bundle, tmp_path / "out.onnx")
    assert_computes(onnx.load(tmp_path / "out.onnx"), NETWORK)
    assert assay.export_model(imported.bundle, tmp_path / "out.json", format="neataptic") == ()
    assert_computes(repaired(json.loads((tmp_path / "out.json").read_text())).model, NETWORK)


def test_an_onnx_file_exports_with_its_external_data(tmp_path):
    weights = np.arange(9, dtype=np.float32).reshape(3, 3)
    proto = model("(float[N,3] x) => (float[N,3] y) { y = MatMul(x, w) }", w=weights)
    source = save_with_data(tmp_path / "source", proto)
    assay.export_model(source, tmp_path / "whole.onnx")
    assert outputs_of(onnx.load(tmp_path / "whole.onnx"), {"x": X}).tolist() == (X @ weights).tolist()
    assay.export_model(source, tmp_path / "net.json", format="neataptic")
    np.savez(tmp_path / "samples.npz", input=X, output=X @ weights)
    outcome = assay.run(tmp_path / "net.json")
    assert (outcome.status, outcome.compared) == ("pass", True)


def test_the_export_command_lists_repairs_and_repeats_its_bytes(tmp_path):
    def export(*arguments):
        command = [sys.executable, "-m", "assay", "export", source, "--out", *arguments]
        return subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)

    source = write(tmp_path / "model.json", TEXT)
    assert "- connected the output to 'Layer_4'" in export("a.onnx").stdout
    assert json.loads(export("b.onnx", "--json").stdout)["changes"] == list(
        repaired(NETWORK.document()).repairs
    )
    assert (tmp_path / "a.onnx").read_bytes() == (tmp_path / "b.onnx").read_bytes()
    assert export("half.json", "--format", "neataptic", "--float16").returncode == 0
    half = json.loads((tmp_path / "half.json").read_text())
    assert {tensor["data_type"] for tensor in half["graph"]["initializer"]} == {10}
    assert_computes(repaired(half).model, NETWORK, tolerance=2e-3)


@pytest.mark.parametrize(
    ("out", "options", "cause"),
    [
        ("model.json", {"format": "neataptic"}, "the source itself"),
        ("a.onnx", {"float16": True}, "Add --format neataptic"),
        ("a.pt", {"format": "torch"}, "not 'torch'"),
    ],
)
def test_a_wrong_export_writes_nothing(tmp_path, out, options, cause):
    with pytest.raises(assay.UsageError, match=cause):
        assay.export_model(write(tmp_path / "model.json", TEXT), tmp_path / out, **options)
    assert files_of(tmp_path) == {"model.json": TEXT.encode()}
