"""Night after night: what is a regression, what is not, and what gets the blame.

Each scenario is one model of a shared fleet, so that a few nights serve them all.
"""

import json
import shutil
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest

import assay
from assay import ModelSettings, Settings
from assay.api.one_model import one_model
from assay.fidelity.history.accepted import as_accepted
from assay.fidelity.results import Status
from assay.storage.store import Store
from assay.tasks.execute.drift import compare_with_history
from assay.tasks.records import Outcome
from assay.tasks.worker.local_model import LocalModel
from tests.fleets import X, files_of, model, save, write

pytestmark = pytest.mark.usefixtures("warm_sandboxes")

W = np.random.default_rng(3).normal(0, 1, (3, 3)).astype(np.float32)
MATMUL = "(float[N,3] x) => (float[N,3] y) { y = MatMul(x, w) }"
NOISY = "(float[N,3] x) => (float[N,3] y) { n = RandomNormalLike(x) m = MatMul(x, w) y = Add(m, n) }"
PICKED = "(float[N,3] x) => (float[N,3] y) { m = Gather<axis=1>(x, s) y = MatMul(m, w) }"


def linear(w=W, text=MATMUL, **more):
    return model(text, w=np.float32(w), **more)


def with_note(proto):
    proto.doc_string = "Exported again."
    return proto


# The model on the first night, the model from then on, its samples, then its status and its regression.
CHANGES = {
    "same": (linear(), linear(), {}, "pass", None),
    "exported-again": (linear(), with_note(linear()), {}, "pass", None),
    "rounding": (linear(), linear(np.nextafter(W, 9)), {}, "pass", None),
    "transposed": (linear(), linear(W.T), {}, "regressed", "drift"),
    "tiny-outputs": (linear(W * 1e-9), linear(W.T * 1e-9), {}, "regressed", "drift"),
    "huge-outputs": (linear(W * 1e9), linear(np.nextafter(np.float32(W * 1e9), 0)), {}, "pass", None),
    "random": (linear(text=NOISY), with_note(linear(text=NOISY)), {}, "pass", None),
    "random-and-transposed": (linear(text=NOISY), linear(W.T, NOISY), {}, "regressed", "drift"),
    "made-random": (linear(), linear(text=NOISY), {}, "regressed", "drift"),
    "input-renamed": (linear(), linear(text=MATMUL.replace("x", "a")), {}, "regressed", "drift"),
    "output-renamed": (linear(), linear(text=MATMUL.replace("y", "z")), {}, "regressed", "drift"),
    "now-nan": (linear(), linear(W * np.nan), {}, "fail", "status"),
    "now-rejects": (linear(), linear(text=PICKED, s=np.array([0, 1, 7])), {}, "error", "status"),
    "always-nan": (linear(W * np.nan), linear(W * np.nan), {}, "fail", None),
    "now-unsupported": (
        linear(),
        model("(float[N,3] x) => (float[N,3] y) { y = my.Op(x) }", imports=', "my" : 1'),
        {},
        "regressed",
        "status",
    ),
    "truncated": (linear(), linear().SerializeToString()[:40], {}, "invalid", "status"),
    "breaks-reference": (linear(), linear(W.T), {"x": X, "y": X @ W}, "fail", "status"),
    "always-failed": (linear(W.T), linear(2 * W), {"x": X, "y": X @ W}, "fail", None),
    "mended": (linear(W.T), linear(), {"x": X, "y": X @ W}, "pass", None),
}


def kinds(run):
    return {regression.model.partition("/")[0]: regression.kind for regression in run.regressions}


def result_of(run, name):
    return next(result for result in run.models if result.model.startswith(f"{name}/"))


@pytest.fixture(scope="module", params=["public", "private"])
def nights(request, tmp_path_factory):
    fleet, store = tmp_path_factory.mktemp("fleet"), tmp_path_factory.mktemp("store")
    settings, runs = Settings(publish_samples=request.param == "public"), []
    for night in (0, 1, 1):
        for name, change in CHANGES.items():
            save(fleet / name, change[night], **change[2])
        runs.append(assay.nightly(fleet, store, settings=settings))
    return request.param, store, runs


@pytest.mark.parametrize("name", CHANGES)
def test_a_replaced_file_is_judged_by_its_accepted_outputs(nights, name):
    _, _, (first, *later) = nights
    status, kind = CHANGES[name][3:]
    assert not first.regressions
    for run in later:
        assert (result_of(run, name).status, kinds(run).get(name)) == (status, kind)
        for regression in (one for one in run.regressions if one.model.startswith(f"{name}/")):
            expected = "model", first.run_id, later[0].run_id
            assert (regression.cause, regression.accepted_run, regression.since) == expected


def test_drift_is_measured_to_parquet(nights):
    _, store, runs = nights
    wanted = {"run_id": runs[1].run_id, "model": "transposed/model.onnx", "comparison": "history"}
    rows = pq.read_table(store / "metrics", filters=[(key, "==", value) for key, value in wanted.items()])
    rows = {row["metric"]: row for row in rows.to_pylist() if not row["example"].startswith("probe(")}
    assert rows["sqnr_db"]["value"] < 10
    assert [row["passed"] for row in rows.values() if row["limit"] is not None] == [False]
    assert rows["sqnr_db"]["latency_seconds"] > 0
    assert rows["sqnr_db"]["peak_memory_bytes"] > 10**6


@pytest.fixture
def night(tmp_path):
    def run(proto=None, *, fleet="fleet", settings=None, **samples):
        if proto is not None:
            save(tmp_path / fleet / "m", proto, **samples)
        return assay.nightly(tmp_path / fleet, tmp_path / "store", settings=settings)

    return run


def test_slow_drift_adds_up_and_stays_until_it_is_accepted(night, tmp_path):
    assert [bool(night(linear(W * (1 + 7e-4 * step)), x=X).regressions) for step in range(3)] == [
        False,
        False,
        True,
    ]
    acceptance = assay.accept(tmp_path / "store", reason="Trained further", by="release team")
    assert (acceptance.models, acceptance.by) == (("m/model.onnx",), "release team")
    assert not night().regressions
    assert kinds(night(linear())) == {"m": "drift"}


def test_the_accepted_inputs_judge_a_model_that_came_with_new_samples(night):
    night(linear(), x=X, y=X @ W)
    assert not night(linear(), x=2 * X, y=2 * X @ W).regressions
    run = night(linear(W.T), x=3 * X, y=3 * X @ W.T)
    assert (run.models[0].status, kinds(run), run.regressions[0].cause) == (
        "regressed",
        {"m": "drift"},
        "model",
    )
    assert [one.name for one in run.models[0].replays if not one.probe] == [
        "samples.npz (earlier)",
        "samples.npz",
    ]


def test_the_blame_goes_to_what_changed_since_the_last_good_night(night):
    night(linear(), x=X, y=X @ W + 1e-6)
    assert not night(with_note(linear())).regressions
    (regression,) = night(settings=Settings(models={"m": ModelSettings(rtol=0, atol=0)})).regressions
    assert (regression.cause, regression.event) == ("settings", "the settings changed (atol, rtol)")
    assert "the model's file changed" in regression.message
    assert night(with_note(linear()), x=X, y=X).regressions[0].cause == "samples"


def test_new_private_inputs_for_a_known_model_become_the_accepted_ones(night):
    private = Settings(publish_samples=False)
    night(linear(), settings=private, x=X)
    assert night(linear(), settings=private, x=2 * X).models[0].warnings == ()
    assert kinds(night(linear(W.T), settings=private)) == {"m": "drift"}


def test_a_vanished_model_is_missing_until_that_is_accepted(night, tmp_path):
    save(tmp_path / "fleet/old")
    write(tmp_path / "fleet/junk/model.onnx", b"")
    night(linear())
    for name in ("old", "junk"):
        shutil.rmtree(tmp_path / "fleet" / name)
    assert kinds(night(linear(W.T))) == {"m": "drift", "old": "missing"}
    with pytest.raises(assay.UsageError, match="Did you mean 'old/model"):
        assay.accept(tmp_path / "store", ["m", "old/modle.onnx"])
    assert assay.accept(tmp_path / "store", "old").models == ("old/model.onnx",)
    assert kinds(night()) == {"m": "drift"}


def test_accepting_a_broken_file_keeps_the_outputs_that_judge_its_repair(night, tmp_path):
    night(linear())
    night(b"")
    assay.accept(tmp_path / "store")
    assert not night().regressions
    assert kinds(night(linear(W.T))) == {"m": "drift"}


def test_history_works_on_s3(tmp_path, bucket):
    save(tmp_path, linear(), x=X)
    assay.nightly(tmp_path, bucket)
    save(tmp_path, linear(W.T), x=2 * X)
    assert assay.nightly(tmp_path, bucket).regressions[0].kind == "drift"
    assay.accept(bucket)
    assert not assay.nightly(tmp_path, bucket).regressions


def test_latency_fails_a_model_only_under_the_users_limit(night):
    limited = {limit: Settings(models={"*": ModelSettings(max_latency=limit)}) for limit in (1e-12, 1e6)}
    assert night(linear(), settings=limited[1e6]).models[0].status == "pass"
    assert "max_latency" in night(settings=limited[1e-12]).models[0].message


HALF = "(float16[N,3] x) => (float16[N,3] out) { out = MatMul(x, w) }"
TENTHS = "(float[N,3] x) => (float[N,3] y) { w = DequantizeLinear(codes, scale) y = MatMul(x, w) }"


def stored_bundle(store, result, digest, folder):
    for name, blob in {"../workload.json": digest, **result.files}.items():
        write((folder / "objects" / name).resolve(), Store.open(store).read_blob(blob))
    return folder


@pytest.mark.parametrize("publish_samples", [True, False])
def test_a_variant_is_held_to_its_own_history_against_its_baseline(night, tmp_path, publish_samples):
    settings, folder = Settings(publish_samples=publish_samples), tmp_path / "fleet/m"
    codes = np.rint(W * 10).astype(np.int8)
    save(folder, model(TENTHS, codes=codes, scale=np.float32(0.1)), name="model_rough.onnx")
    save(folder, model(HALF, w=np.float16(W)), name="model_fp16.onnx")
    results = {result.model: result for result in night(linear(), settings=settings, x=X).models}
    rough, half = (results[f"m/model_{name}.onnx"].baseline.agreements[0] for name in ("rough", "fp16"))
    assert (20 < rough.value < 50, half.value > 50) == (True, True)
    assert results["m/model.onnx"].baseline is None
    assert not night(settings=settings).regressions

    night(linear(2 * W - codes / 10), settings=settings)  # Twice as far from the codes.
    assay.accept(tmp_path / "store", "m/model.onnx")
    stale = night(settings=settings).regressions
    assert [(one.kind, one.event) for one in stale] == [
        (kind, "its baseline changed") for kind in ("status", "fidelity")
    ]
    assert f"went from {rough.value:.3g} to" in stale[1].message
    assay.accept(tmp_path / "store")
    assert not night(settings=settings).regressions


@pytest.mark.parametrize(
    ("weight", "limits", "status", "outcome"),
    [
        (W, None, "pass", "supports"),
        (1.1 * W, "sqnr_db >= 15 and cosine >= 0.99", "pass", "supports"),
        (1.1 * W, "sqnr_db >= 25", "fail", "refutes"),
    ],
)
def test_a_limit_judges_a_variant_and_becomes_evidence(night, tmp_path, weight, limits, status, outcome):
    save(tmp_path / "fleet/small", linear(weight))
    run = night(
        linear(), settings=Settings(models={"small": ModelSettings(baseline="m/model.onnx", fidelity=limits)})
    )
    result = result_of(run, "small")
    assert (result.status, result.compared) == (status, True)
    bundle = stored_bundle(tmp_path / "store", result, result.baseline.evidence, tmp_path / "bundle")
    assert assay.check(bundle).findings == ()
    request = json.loads((bundle / "workload.json").read_text())
    (evidence,) = (
        entry for entry in request["knowledge"].values() if entry["purpose"] == "baseline_fidelity"
    )
    assert (evidence["outcome"], request["previous"]) == (outcome, result.revision_digest)
    assert request["baseline"]["contract"] == result_of(run, "m").contract_digest


def test_a_variant_that_fails_with_no_limit_gets_no_supporting_evidence(night, tmp_path):
    save(tmp_path / "fleet/small", linear(1.1 * W))
    run = night(linear(), settings=Settings(models={"small": ModelSettings(baseline="m/model.onnx")}))
    assert (result_of(run, "small").status, result_of(run, "small").baseline.evidence) == ("fail", None)


@pytest.mark.parametrize(("limits", "status"), [(None, "pass"), ("cosine >= 0.9", "inconclusive")])
def test_a_baseline_that_is_not_there_meets_no_limit(night, limits, status):
    settings = Settings(models={"m": ModelSettings(baseline="absent.onnx", fidelity=limits)})
    (result,) = night(linear(), settings=settings).models
    assert result.status == status
    assert "absent.onnx" in result.message + "".join(result.warnings)


def test_a_variant_with_no_model_beside_it_meets_no_limit(night, tmp_path):
    for name in ("limited", "free"):
        save(tmp_path / "fleet" / name, linear(), name="model_int8.onnx")
    run = night(settings=Settings(models={"limited": ModelSettings(fidelity="cosine >= 0.9")}))
    assert [result_of(run, name).status for name in ("limited", "free")] == ["inconclusive", "pass"]
    assert "no baseline" in result_of(run, "limited").message


def imported(tmp_path, name, proto, **changes):
    """A bundle in the fleet `name`, with private weights."""
    folder = tmp_path / name / "bundle"
    shutil.rmtree(folder, ignore_errors=True)
    contract = assay.import_model(save(tmp_path / "source", proto, x=X), folder).contract_digest
    request = json.loads((folder / "workload.json").read_text())
    write(folder / "workload.json", json.dumps(request | {"name": name, "knowledge": {}} | changes))
    return contract


def test_a_bundle_drifts_with_its_private_weights_and_finds_its_baseline_in_the_store(night, tmp_path):
    contract = imported(tmp_path, "plain", linear())
    night(fleet="plain")
    link = {"contract": contract, "revision": None, "title": "plain"}
    imported(tmp_path, "variant", linear(1.1 * W, MATMUL.replace("N", "batch")), baseline=link)
    (result,) = night(fleet="variant", settings=Settings(fleet="variants")).models
    assert result.baseline.agreements[0].value == pytest.approx(20, abs=0.01)

    imported(tmp_path, "plain", linear(W.T))
    (regression,) = night(fleet="plain").regressions
    assert (regression.kind, regression.cause) == ("drift", "model")


def test_neither_a_new_name_nor_an_unsupported_example_hides_the_drift_of_a_bundle(night, tmp_path):
    for version, (name, weight) in enumerate([("first", W), ("renamed", W.T)]):
        imported(tmp_path, "fleet", linear(weight), version=f"r{version}")
        path = tmp_path / "fleet/bundle/workload.json"
        request = json.loads(path.read_text())
        write(path, json.dumps(request | {"examples": {name: request["examples"].popitem()[1]}}))
        run = night()
    assert kinds(run) == {"bundle": "drift"}

    # Another example that this runtime can never run would give the model this status.
    first = assay.load_run(tmp_path / "store", run.regressions[0].accepted_run)
    with one_model(str(path), Settings()) as one:
        job = replace(one.job, history=Store.open(tmp_path / "store"))
        model = replace(one.model, accepted=as_accepted(first.run_id, first.models[0]))
        outcome = Outcome(model, run.models[0], is_judged=True).noting(status=Status.UNSUPPORTED, drift="")
        assert "differs" in compare_with_history(LocalModel(job, model, one.stack), outcome).result.drift


def test_a_private_output_reaches_the_store_in_no_form(night, tmp_path):
    secret = np.float32([[0.731234, 1.918273, -2.564738]])
    night(
        model("(float[1,3] x) => (float y) { y = ReduceMax<keepdims=0>(x) }"),
        settings=Settings(publish_samples=False),
        x=secret,
    )
    stored = b"".join(files_of(tmp_path / "store").values())
    assert b"1.91827" not in stored
    assert all(form(secret[0, 1]).tobytes() not in stored for form in (np.float32, np.float64))
