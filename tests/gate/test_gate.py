import json
import shutil
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from msgspec import structs

import assay
from assay.report.markdown import render_markdown
from tests.fleets import X, files_of, model, save, save_with_data, write
from tests.gate.conftest import SETTINGS
from tests.history.nights import GOOD, UNRELATED, linear

pytestmark = pytest.mark.usefixtures("warm_sandboxes")

ALREADY_BAD = {"drifted": "regressed", "failing": "fail", "gone": "missing", "invalid": "invalid"}


def short(model):
    return model.removesuffix("/model.onnx")


def ran(report):
    assert {one.model for one in report.gate.changes} == {
        one.model for one in report.models if not one.cached
    }
    return {short(one.model): one.reason for one in report.gate.changes}


def worse(report):
    assert report.exit_code == bool(report.gate.worse)
    return set(map(short, report.gate.worse))


def already_bad(report):
    return {short(one.model): one.status for one in report.gate.already_bad}


def test_a_fresh_checkout_runs_nothing_and_what_was_bad_does_not_block(gate):
    report = gate()
    assert (ran(report), worse(report), report.regressions) == ({}, set(), ())
    assert already_bad(report) == ALREADY_BAD


def test_one_broken_model_runs_alone_and_the_store_keeps_every_byte(accepted, checkout, shell, tmp_path):
    save(checkout / "plain", linear(UNRELATED))
    before, times = files_of(shell.store), [one.stat().st_mtime_ns for one in shell.store.rglob("*")]
    forms = {form: tmp_path / form for form in ("markdown", "junit", "html")}
    code, run = shell(
        "gate", checkout, *(word for form, path in forms.items() for word in (f"--{form}", path))
    )
    assert (code, [one["model"] for one in run["models"] if not one["cached"]]) == (1, ["plain/model.onnx"])
    assert (files_of(shell.store), [one.stat().st_mtime_ns for one in shell.store.rglob("*")]) == (
        before,
        times,
    )

    copy = shutil.copytree(shell.store, tmp_path / "store")
    nightly = {one.model: one for one in assay.nightly(checkout, copy, settings=SETTINGS).regressions}
    (regression,) = run["regressions"]
    assert (regression["kind"], regression["message"]) == ("drift", nightly["plain/model.onnx"].message)

    blocking, _, apart = forms["markdown"].read_text().partition("Already bad")
    assert "makes 1 model worse" in blocking
    assert ("failing/" in blocking, "failing/" in apart, "gone/" in apart) == (False, True, True)
    cases = ElementTree.parse(forms["junit"]).iter("testcase")
    outcomes = {short(case.get("name")): {part.tag for part in case} - {"system-out"} for case in cases}
    expected = {"plain": {"failure"}, **{name: {"skipped"} for name in ALREADY_BAD}}
    assert {name: tags for name, tags in outcomes.items() if tags} == expected
    assert "makes 1 model worse" in forms["html"].read_text()
    assert "makes 1 model worse" in shell.text("gate", checkout)[1]


def test_every_file_that_a_result_rests_on_is_seen(gate, checkout):
    np.savez(checkout / "sampled/samples.npz", x=X, y=X @ UNRELATED)
    np.savez(checkout / "found/io.npz", x=X, y=X @ UNRELATED)
    np.savez(checkout / "plain/arrived.npz", x=X, y=X @ UNRELATED)
    (checkout / "external/weights/all.bin").write_bytes(UNRELATED.tobytes())
    write(checkout / "labelled/test.npz", (checkout / "labelled/test.npz").read_bytes()[:-9])
    next((checkout / "bundle/private").glob("*.safetensors")).unlink()
    write(checkout / "pool/README.md", "It bears on no result.")
    report = gate()
    expected = dict.fromkeys(("sampled", "found", "plain"), "samples") | {"external": "model"}
    assert ran(report).items() >= expected.items()
    assert ran(report).keys() - expected.keys() == {"labelled", "bundle/workload.json"}
    assert worse(report) >= {*expected, "bundle/workload.json"}


def test_a_full_run_finds_what_the_last_night_did(gate):
    report = gate(full=True, only=["drifted", "failing", "pair"])
    assert ran(report) == dict.fromkeys(["drifted", "failing", "pair", "pair/model_int8.onnx"], "full")
    assert (worse(report), already_bad(report)) == (set(), {"drifted": "regressed", "failing": "fail"})


def test_other_labels_are_a_change(gate, checkout):
    rows = dict(np.load(checkout / "labelled/test.npz"))
    np.savez(checkout / "labelled/test.npz", x=rows["x"][:-1], labels=rows["labels"][:-1])
    assert ran(gate()) == {"labelled": "samples"}


def test_a_harmless_change_passes_and_a_new_model_gets_a_first_night(gate, checkout):
    (again := linear()).doc_string = "Saved again."
    save(checkout / "plain", again)
    save_with_data(checkout / "arrived", linear())
    report = gate()
    assert (ran(report), worse(report)) == ({"plain": "model", "arrived": "new"}, set())
    assert any(
        one.probe for result in report.models if short(result.model) == "arrived" for one in result.examples
    )

    shutil.rmtree(checkout / "arrived")
    save(checkout / "plain", linear())
    variant = onnx.load(checkout / "pair/model_int8.onnx")
    scale = next(one for one in variant.graph.initializer if one.name == "w_scale")
    scale.CopyFrom(onnx.numpy_helper.from_array(3 * onnx.numpy_helper.to_array(scale), scale.name))
    save(checkout / "pair", variant, name="model_quantized.onnx")
    report = gate()
    assert (ran(report), worse(report)) == (
        {"pair/model_quantized.onnx": "new"},
        {"pair/model_quantized.onnx"},
    )


def test_the_variants_of_a_changed_model_run_even_outside_the_globs(gate, checkout):
    save(
        checkout / "pair",
        model("(float[N,3] x) => (float[N,64] y) { y = MatMul(x, w) }", w=np.ones((3, 64), "f")),
    )
    report = gate(only=["pair/model.onnx"])
    assert ran(report) == {"pair": "model", "pair/model_int8.onnx": "baseline"}
    assert worse(report) == {"pair", "pair/model_int8.onnx"}


def test_a_removed_model_blocks_unless_it_is_outside_the_globs(gate, checkout):
    shutil.rmtree(checkout / "plain")
    save(checkout / "sampled", linear(UNRELATED))
    report = gate(only=["p*", "failing"])
    assert (ran(report), worse(report), already_bad(report)) == ({}, {"plain"}, {"failing": "fail"})
    assert [one.kind for one in report.regressions] == ["missing"]
    report = gate(only="found")
    assert ([one.model for one in report.models], worse(report)) == (["found/model.onnx"], set())
    with pytest.raises(assay.UsageError, match="'fuond' matches no model"):
        gate(only=["found", "fuond"])


def test_a_sparse_checkout_holds_a_variant_to_its_stored_baseline(gate, checkout):
    variant = onnx.load(checkout / "pair/model_int8.onnx")
    shutil.rmtree(checkout)
    save(checkout / "pair", variant, name="model_int8.onnx")
    assert ran(gate(only=["*int8*"])) == {}
    variant.doc_string = "Saved again."
    save(checkout / "pair", variant, name="model_int8.onnx")
    (result,) = gate(only=["*int8*"]).models
    assert (result.cached, result.baseline.model, result.drift) == (False, "pair/model.onnx", "")


@pytest.mark.parametrize(
    ("weights", "blocking"),
    [
        ({"failing": GOOD * 1.09, "drifted": GOOD + UNRELATED / 12}, set()),
        ({"failing": GOOD * 1.2, "drifted": GOOD + UNRELATED / 5}, {"failing", "drifted"}),
    ],
)
def test_a_bad_model_blocks_only_if_it_gets_worse(gate, checkout, weights, blocking):
    for name, weight in weights.items():
        save(checkout / name, linear(weight))
    write(checkout / "invalid/model.onnx", "still no model")
    report = gate()
    assert (ran(report).keys(), worse(report)) == ({*weights, "invalid"}, blocking)
    assert already_bad(report).keys() == ALREADY_BAD.keys() - blocking


def test_a_fault_of_another_kind_blocks_and_a_renamed_sample_does_not(gate, checkout):
    save(checkout / "invalid", linear(UNRELATED), x=X, y=X @ GOOD)
    save(checkout / "drifted", model("(float[N,3] x) => (float[N,2] y) { y = MatMul(x, w) }", w=GOOD[:, :2]))
    (checkout / "failing/samples.npz").rename(checkout / "failing/io.npz")
    report = gate()
    assert (ran(report).keys(), worse(report)) == ({"invalid", "drifted", "failing"}, {"invalid", "drifted"})


def test_drift_beyond_a_sketch_blocks_any_new_file_and_a_damaged_night_judges_nothing(tmp_path):
    fleet, store, settings = tmp_path / "fleet", tmp_path / "store", replace(SETTINGS, publish_samples=False)
    for weight in (GOOD, GOOD + UNRELATED / 10):
        save(fleet, linear(weight))
        night = assay.nightly(fleet, store, settings=settings)
    assert worse(assay.gate(fleet, store, settings=settings)) == set()
    save(fleet, linear(UNRELATED))
    assert worse(assay.gate(fleet, store, settings=settings)) == {"model.onnx"}
    for key, words in {
        night.metrics: "Nothing tells how bad",
        f"runs/{night.run_id}.json": "last night",
    }.items():
        write(store / key, "cut")
        with pytest.raises(assay.StorageError, match=words):
            assay.gate(fleet, store, settings=settings)


def test_a_bundle_runs_when_the_baseline_that_it_names_may_have_arrived(tmp_path):
    fleet, store = tmp_path / "fleet", tmp_path / "store"
    original = assay.import_model(save(tmp_path / "a", linear()), tmp_path / "original")
    negated = model("(float[N,3] x) => (float[N,3] y) { p = MatMul(x, w) y = Neg(p) }", w=GOOD)
    assay.import_model(save(tmp_path / "b", negated, name="other.onnx"), fleet / "variant")
    request = json.loads((path := fleet / "variant/workload.json").read_text())
    link = {"title": "The original", "contract": original.contract_digest, "revision": None}
    write(path, json.dumps(request | {"baseline": link}))
    assert not assay.nightly(fleet, store, settings=SETTINGS).is_bad
    assert ran(assay.gate(fleet, store)) == {}
    shutil.copytree(tmp_path / "original", fleet / "original")
    assert "variant/workload.json" in worse(assay.gate(fleet, store, settings=SETTINGS))


def test_mending_a_model_takes_it_off_the_list(gate, checkout):
    for name in ("failing", "drifted", "invalid", "gone"):
        save(checkout / name, linear())
    report = gate()
    assert (worse(report), already_bad(report)) == (set(), {})


def test_an_acceptance_counts_before_the_next_night(accepted, checkout, tmp_path):
    store = shutil.copytree(accepted[1], tmp_path / "store")
    assay.accept(store)
    assert already_bad(assay.gate(checkout, store)).keys() == {"failing", "invalid"}
    save(checkout / "drifted", linear())
    assert worse(assay.gate(checkout, store)) == {"drifted"}


def test_changed_settings_run_the_models_that_they_bear_on(gate):
    models = {"pair/model_int8.onnx": assay.ModelSettings(fidelity="sqnr_db >= 90")}
    targets = {"plain": assay.TargetSettings(optimizer="off", models=("found",))}
    report = gate(replace(SETTINGS, models=models, targets=targets, scheduler="tcp://127.0.0.1:9"))
    assert ran(report) == {"pair/model_int8.onnx": "settings", "found": "settings"}
    assert worse(report) == {"pair/model_int8.onnx"}


def test_a_borrower_that_becomes_the_owner_of_its_samples_runs(tmp_path):
    fleet, store = tmp_path / "fleet", tmp_path / "store"
    save(fleet, linear(), x=X, y=X @ GOOD)
    save(fleet, linear(UNRELATED), name="other.onnx")
    assert not assay.nightly(fleet, store, settings=replace(SETTINGS, probes=False)).is_bad
    assert set(ran(assay.gate(fleet, store, only="other.onnx")).values()) == {"settings"}
    (fleet / "model.onnx").unlink()
    report = assay.gate(fleet, store, only="**/*.onnx", settings=assay.Settings(probes=False))
    assert (ran(report), worse(report)) == ({"other.onnx": "samples"}, {"other.onnx", "model.onnx"})
    sparse = assay.gate(fleet, store, only="other.onnx")
    assert (ran(sparse), worse(sparse)) == ({"other.onnx": "settings"}, set())


def test_the_models_that_share_a_folders_samples_run_together(tmp_path):
    fleet, store = tmp_path / "fleet", tmp_path / "store"
    for folder in ("changes", "loses", "stays"):
        for name in ("ant", "bee", "cat", "dog"):
            save(fleet / folder, linear(), name=f"{name}.onnx", x=X, y=X @ GOOD)
    assay.nightly(fleet, store, settings=SETTINGS)
    save(fleet / "changes", linear(UNRELATED), name="bee.onnx")
    (fleet / "loses/cat.onnx").unlink()
    peers = ["changes/ant", "changes/cat", "changes/dog", "loses/ant", "loses/bee", "loses/dog"]
    expected = {"changes/bee.onnx": "model"} | {f"{one}.onnx": "samples" for one in peers}
    report = assay.gate(fleet, store, settings=SETTINGS)
    assert (ran(report), worse(report)) == (expected, {"changes/bee.onnx", "loses/cat.onnx"})


def test_no_history_is_never_a_pass(accepted, shell, checkout, tmp_path):
    save(other := tmp_path / "other", name="unknown.onnx")
    assay.upload(other, tmp_path / "uploads")
    for arguments, words in {
        (other,): "has no history for the models",
        (checkout / "plain",): "has no history for the models",
        (checkout, "--fleet", "staging"): "has no fleet 'staging'",
        (checkout / "plain", "--fleet", accepted[0]): "has none of the models",
    }.items():
        assert shell("gate", *arguments) == (2, None)
        assert words in shell.errors
    for store, words in {"absent": "does not exist", "uploads": "has no history"}.items():
        with pytest.raises(assay.AssayError, match=words):
            assay.gate(checkout, tmp_path / store)
    assert not (tmp_path / "absent").exists()


def test_the_markdown_fits_a_comment_whatever_the_names(gate):
    report = gate()
    loud = [assay.AlreadyBad(model="@" * (900 + n), status="fail", message="&" * 999) for n in range(99)]
    text = render_markdown(structs.replace(report, gate=assay.Gate(already_bad=tuple(loud))))
    assert 10_000 < len(text) < 65_536
