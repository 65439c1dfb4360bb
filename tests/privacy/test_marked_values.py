"""Marked private values, planted in every form, reach no store, report or log through any command."""

import base64
import gzip
import io
import json
import logging
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import assay
from assay.cli import main
from tests import fleets
from tests.fleets import files_of, write
from tests.privacy import forms
from tests.privacy.marks import Marks

SEED = 13


def plant_fleet(fleet, marks):
    """Labels that start with `private` are of values that no setting publishes."""
    shutil.rmtree(fleet, ignore_errors=True)
    models, bundles = forms.save_models(fleet / "models", marks), fleet / "bundles"
    for name, path in models.items():
        assay.import_model(path, bundles / name)
    lookup = forms.save_lookup(fleet / ".git/rows", marks, "private rows")
    forms.publish_reference(assay.import_model(lookup, bundles / "rows").bundle, lookup)
    # A variant that is far from its baseline has its nodes located, and a wrong reference fails.
    fleets.save(fleet / "models/initializer", forms.initializer(marks, "variant"), name="model_int8.onnx")
    fleets.save(fleet / "models/wrong", forms.constant(marks, "wrong"), x=fleets.X, y=np.ones((2, 4), "f"))

    forms.write_graph_inline(forms.bundle_of(forms.linear(marks, "inline"), bundles / "inline"))
    forms.bundle_of(forms.vocabulary(marks, "quoted"), bundles / "quoted", publish_weights=True)
    attached = forms.initializer(marks, "attached")
    forms.attach_source(forms.bundle_of(attached, bundles / "attached"), attached)
    local = forms.save_original(fleet / ".git/local", marks, "private samples")
    assay.import_model(local, bundles / "local", settings=assay.Settings(publish_samples=False))

    home = forms.bundle_of(forms.initializer(marks, "private weights"), bundles / "home")
    original = forms.save_original(home / "private/original/deep", marks, "private original").parent
    assay.import_model(original, home / "private/inner")
    write(home / "private/old.tar.gz", forms.packed(files_of(original), "gz"))
    contents = forms.under("home/", files_of(home))
    for name, form in {"a.tar.gz": "gz", "b.zip": "zip", "c.tar.xz": "xz"}.items():
        write(fleet / "archives" / name, forms.packed(contents, form))
    write(fleet / "archives/nested.zip", forms.packed({"in.tgz": forms.packed(contents, "gz")}, "zip"))
    public_part = {name: data for name, data in files_of(bundles / "linear").items() if "private" not in name}
    write(fleet / "archives/linear.tgz", forms.packed(public_part, "gz"))
    public_part = {name: data for name, data in files_of(bundles / "rows").items() if "private" not in name}
    write(fleet / "archives/rows.zip", forms.packed(public_part, "zip"))
    (bundles / "alias").symlink_to(original)
    forms.save_original(bundles / "vault", marks, "private vault")
    (home / "private/vault").symlink_to(bundles / "vault")

    write(bundles / "broken/workload.json", "{")
    forms.save_original(bundles / "broken/private/original", marks, "private in a broken bundle")
    spoiled = forms.bundle_of(forms.linear(marks, "private in an invalid graph"), bundles / "spoiled")
    graph = json.loads((spoiled / "objects/graph.json").read_text())
    graph["graph"]["nodes"][0]["attributes"]["coefficients"]["kind"] = "ints"
    forms.add_object(spoiled, "graph.json", json.dumps(graph).encode(), role="model", format="json")
    shutil.rmtree(fleet / ".git")


@pytest.fixture
def command(tmp_path, monkeypatch, capfd, caplog):
    """Runs a command, and keeps in out/ all that it and its child processes print and log."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ASSAY_WORKERS", "1")
    caplog.set_level(logging.DEBUG)

    def run(line, code):
        exit_code = main(line.split())
        printed = capfd.readouterr()
        number = len(list((tmp_path / "out").glob("*.txt")))
        write(tmp_path / f"out/{number}-{line.split()[0]}.txt", printed.out + printed.err + caplog.text)
        caplog.clear()
        assert exit_code == code, printed.out + printed.err
        return printed.out

    return run


def test_no_command_lets_a_private_value_out(tmp_path, command):
    marks, store, out = Marks(SEED), tmp_path / "store", tmp_path / "out"
    plant_fleet(tmp_path / "fleet", marks)
    first = json.loads(command("nightly fleet --store store --json", 1))
    bad = {one["model"] for one in first["models"] if one["status"] not in ("pass", "measured")}
    assert bad - {"models/initializer/model_int8.onnx"} == {
        "models/wrong/model.onnx",
        "archives/rows.zip/workload.json",  # It lacks its weights.
        "bundles/broken/workload.json",
        "bundles/spoiled/workload.json",
    }

    plant_fleet(tmp_path / "fleet", marks)  # Every model gets other weights.
    command("nightly fleet --store store", 1)
    second = assay.load_run(store)
    assert len(second.regressions) > 20
    assert any(result.located for result in second.models)
    command("report --store store --html out/page.html --markdown out/summary.md --junit out/junit.xml", 1)
    command("report --store store --json", 1)
    command("accept --store store --reason retrained", 0)

    upload = json.loads(command("upload fleet/bundles fleet/archives --store store --json", 1))
    assert {failure["path"] for failure in upload["failures"]} == {
        *(f"archives/{path.name}" for path in (tmp_path / "fleet/archives").iterdir()),
        *(f"bundles/{form.__name__}/workload.json" for form in forms.IN_ATTRIBUTES),
        *(
            f"bundles/{name}/workload.json"
            for name in ("inline", "quoted", "attached", "broken", "spoiled", "leaves", "rows")
        ),
    }
    command("upload fleet/bundles/linear --exclude workload.json --store store", 1)
    command("upload fleet/bundles/home fleet/bundles/local fleet/bundles/vault --store store --tag some", 0)
    command("nightly tag:some --store store", 2)
    command("run fleet/models/tree", 0)
    command("run fleet/bundles/linear --record --json", 0)
    command("check fleet/bundles/spoiled fleet/bundles/linear", 1)
    command("compare fleet/models/constant fleet/models/function --locate --json", 1)
    command("trace fleet/models/subgraph --json", 0)
    command("inspect fleet/models/tree/model.onnx --json", 0)
    command("store verify --store store", 0)
    assert marks.found_under(store) == {}

    command("store gc --store store --delete --keep-runs 1 --grace-hours 0", 0)
    assert marks.found_under(store, out) == {}


def test_the_search_finds_the_weights_once_they_are_published(tmp_path, command, monkeypatch):
    marks = Marks(SEED)
    plant_fleet(tmp_path / "fleet", marks)
    assert marks.labels_under(tmp_path / "fleet") == marks.labels
    monkeypatch.setenv("ASSAY_PUBLISH_WEIGHTS", "true")
    command("nightly fleet --store store", 1)
    public = {label for label in marks.labels if not label.startswith("private")}
    assert marks.labels_under(tmp_path / "store", tmp_path / "out") == public


def parquet(values):
    pq.write_table(pa.table({"value": values}), buffer := io.BytesIO(), compression="zstd")
    return buffer.getvalue()


@pytest.mark.parametrize(
    "encode",
    [
        lambda values: b"." + values.tobytes(),
        lambda values: values[:1].astype(float).tobytes(),
        lambda values: f"found {values[0]}.".encode(),
        lambda values: f"{values[0]:.8e}".encode(),
        lambda values: b'"%s"' % base64.b64encode(gzip.compress(json.dumps(values.tolist()).encode())),
        lambda values: forms.packed({"a": forms.packed({"b": values.tobytes()}, "xz")}, "zip"),
        lambda values: parquet([f"it was {values[0]}"] * 9),
    ],
)
def test_the_search_sees_through_each_encoding(encode):
    marks = Marks(SEED)
    assert marks.found_in(encode(marks.numbers("planted", 4))) == {"planted"}
    assert marks.found_in(encode(Marks(SEED + 1).numbers("other", 4))) == set()
