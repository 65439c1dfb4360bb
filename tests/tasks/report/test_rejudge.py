"""`--against` and other limits. Where it can, a real nightly says what the answer should be."""

import shutil
from types import SimpleNamespace

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import assay
from assay import ModelSettings, Settings
from assay.storage.store import blob_key
from tests.fleets import X, files_of, model, save, write

pytestmark = pytest.mark.usefixtures("warm_sandboxes")


def scaled(factor):
    return model("(float[N,3] x) => (float[N,3] y) { y = Mul(x, w) }", w=np.float32(factor) * np.ones(3, "f"))


def play(folder, publish_samples):
    """Three nights. The third undoes the second's change to `drifts`."""
    fleet, store, runs = folder / "fleet", folder / "store", []
    settings = Settings(workers=1, publish_samples=publish_samples)
    for name, error in {"close": 1e-4, "off": 1e-2}.items():
        save(fleet / name, scaled(2 + 2 * error), x=X, y=2 * X)
    for name in ("drifts", "creeps", "goes", "variant", "resampled"):
        save(fleet / name, scaled(2), x=X)
    save(fleet / "variant", scaled(2.02), name="model_int8.onnx")
    write(fleet / "junk/model.onnx", "not a model")
    runs.append(assay.nightly(fleet, store, settings=settings))
    save(fleet / "drifts", scaled(2.02))
    save(fleet / "creeps", scaled(2.0002))
    save(fleet / "resampled", scaled(3), x=X + 1)
    shutil.rmtree(fleet / "goes")
    runs.append(assay.nightly(fleet, store, settings=settings))
    shutil.copytree(store, folder / "two-nights")
    shutil.copytree(fleet, folder / "second-fleet")
    save(fleet / "drifts", scaled(2))
    runs.append(assay.nightly(fleet, store, settings=settings))
    shutil.rmtree(fleet)
    (folder / "second-fleet").rename(fleet)
    return SimpleNamespace(
        folder=folder, fleet=fleet, store=store, runs=runs, ids=[run.run_id for run in runs]
    )


@pytest.fixture(scope="module")
def public(tmp_path_factory):
    return play(tmp_path_factory.mktemp("public"), publish_samples=True)


@pytest.fixture(scope="module")
def private(tmp_path_factory):
    return play(tmp_path_factory.mktemp("private"), publish_samples=False)


def short(model_id):
    return model_id.removesuffix("/model.onnx")


def kinds(run):
    return {short(one.model): one.kind for one in run.regressions}


def statuses(run):
    return {short(one.model): one.status for one in run.models}


def unjudged(report):
    return {short(note.model) for note in report.unjudged}


def limits(pattern="*", **stated):
    return Settings(workers=1, models={pattern: ModelSettings(**stated)})


@pytest.mark.parametrize(
    "stated",
    [
        {"*": ModelSettings(rtol=0.05), "variant": ModelSettings(fidelity="sqnr_db >= 45")},
        {"*": ModelSettings(rtol=1e-6, atol=0.0, fidelity="cosine >= 0.9")},
    ],
    ids=["looser", "tighter, and a limit with no baseline"],
)
def test_other_limits_give_what_a_nightly_with_them_gives(public, private, tmp_path, stated):
    before, settings = files_of(public.store), Settings(workers=1, models=stated)
    report = assay.make_report(public.store, run_id=public.ids[1], limits=settings)
    assert files_of(public.store) == before
    store = shutil.copytree(public.folder / "two-nights", tmp_path / "s")
    real = assay.nightly(public.fleet, store, settings=settings)
    assert (statuses(report), kinds(report), report.unjudged) == (statuses(real), kinds(real), ())
    assert kinds(real) != kinds(public.runs[1])
    assert statuses(real) != statuses(public.runs[1])

    hidden = assay.make_report(private.store, run_id=private.ids[1], limits=settings)
    # Metrics cannot say whether the failing elements were floats; the replaced inputs are gone for good.
    assert unjudged(hidden) == ({"off", "resampled"} if "variant" in stated else {"resampled"})
    assert statuses(hidden) == statuses(real) | {"off": "fail"}
    assert kinds(hidden) | {"resampled": kinds(real)["resampled"]} == kinds(real)


def test_a_latency_limit_fails_only_its_models_and_blames_the_settings(public):
    report = assay.make_report(public.store, limits=limits("close", max_latency=1e-12))
    assert statuses(report) == statuses(public.runs[2]) | {"close": "fail"}
    assert [(one.kind, one.cause) for one in report.regressions if short(one.model) == "close"] == [
        ("status", "settings")
    ]


def test_a_limit_that_the_run_had_is_lifted_only_when_named(tmp_path):
    save(tmp_path / "fleet", scaled(2), x=X, y=2 * X)
    save(tmp_path / "fleet", scaled(2.02), name="model_int8.onnx")
    assay.nightly(
        tmp_path / "fleet", tmp_path / "s", settings=limits(max_latency=1e-12, fidelity="sqnr_db >= 45")
    )
    for stated, expected in [
        ({"rtol": 0.5}, ["fail", "fail"]),
        ({"max_latency": 1e3}, ["pass", "fail"]),
        ({"max_latency": 1e3, "fidelity": "sqnr_db >= 35"}, ["pass", "pass"]),
        ({"max_latency": 1e3, "fidelity": ""}, ["pass", "fail"]),
    ]:
        report = assay.make_report(tmp_path / "s", limits=limits(**stated))
        assert [status for _, status in sorted(statuses(report).items())] == expected, stated
    assert unjudged(report) == {"model_int8.onnx"}  # The run did not hold it to the default tolerance.


def test_limits_for_no_model_change_nothing_and_are_named(public):
    report = assay.make_report(public.store, limits=limits("clsoe", rtol=1.0))
    assert (report.models, report.regressions) == (public.runs[2].models, public.runs[2].regressions)
    assert "'clsoe' match no model" in report.warnings[0]


def test_any_two_runs_compare(public, tmp_path):
    def against(run, other, **more):
        return assay.make_report(public.store, run_id=public.ids[run], against=public.ids[other], **more)

    assert kinds(against(1, 0)) == kinds(public.runs[1])
    assert kinds(against(1, 1)) == {}
    undone = against(2, 1, html=tmp_path / "page.html")
    assert (kinds(undone), undone.unjudged, undone.against) == ({"drifts": "drift"}, (), public.ids[1])
    assert (undone.regressions[0].cause, undone.regressions[0].accepted_run) == ("model", public.ids[1])
    assert "the other run's" in undone.regressions[0].message
    assert kinds(against(2, 1, limits=limits(rtol=0.05))) == {}
    backwards = against(0, 1)
    assert (kinds(backwards), unjudged(backwards)) == ({"drifts": "drift"}, {"resampled"})


def test_private_outputs_are_told_by_what_the_run_measured_or_not_at_all(private):
    first = assay.make_report(private.store, run_id=private.ids[1], against=private.ids[0])
    assert (kinds(first), unjudged(first)) == ({"drifts": "drift", "goes": "missing"}, {"resampled"})
    undone = assay.make_report(private.store, against=private.ids[1])
    assert (kinds(undone), unjudged(undone)) == ({}, {"drifts"})
    assert "private" in undone.unjudged[0].message


def excuse(store, run, name):
    """Rewrite a run as if it had found the model's drift to be noise."""
    table = pq.read_table(store / run.metrics, partitioning=None)
    rows = [
        row | {"passed": True} if short(row["model"]) == name and row["passed"] is False else row
        for row in table.to_pylist()
    ]
    pq.write_table(pa.Table.from_pylist(rows, table.schema), store / run.metrics)
    manifest = msgspec.to_builtins(run)
    manifest["models"] = [
        one | {"drift": ""} if short(one["model"]) == name else one for one in manifest["models"]
    ]
    manifest["regressions"] = [one for one in manifest["regressions"] if short(one["model"]) != name]
    (store / f"runs/{run.run_id}.json").write_bytes(msgspec.json.encode(manifest))


def test_a_difference_that_the_run_excused_as_noise_stays_excused(public, tmp_path):
    store = shutil.copytree(public.store, tmp_path / "store")
    excuse(store, public.runs[1], "drifts")
    for how in ({"against": public.ids[0]}, {"limits": limits(rtol=1e-6, atol=0.0)}):
        report = assay.make_report(store, run_id=public.ids[1], **how)
        assert "drifts" not in {*kinds(report), *unjudged(report)}
        assert "resampled" in kinds(report)


def test_an_acceptance_covers_what_the_run_found_and_nothing_else(public, tmp_path):
    store = shutil.copytree(public.store, tmp_path / "store")
    assay.accept(store, ["resampled", "creeps/model.onnx"], by="search-team", reason="Retrained.")
    report = assay.make_report(store)
    assert [(short(one.regression.model), one.by, one.reason) for one in report.accepted] == [
        ("resampled", "search-team", "Retrained.")
    ]
    assert kinds(report) == {"goes": "missing"}
    assert "resampled" in kinds(assay.make_report(store, run_id=public.ids[1]))
    assert "creeps" in kinds(assay.make_report(store, limits=limits(rtol=1e-6, atol=0.0)))


def test_a_lost_output_is_named_and_its_regression_stands(public, tmp_path):
    store = shutil.copytree(public.store, tmp_path / "store")
    result = next(one for one in public.runs[1].models if short(one.model) == "drifts")
    key = blob_key(result.examples[0].outputs["y"].digest)
    (store / key).unlink()
    report = assay.make_report(store, run_id=public.ids[1], limits=limits("drifts", rtol=0.05))
    assert (kinds(report), unjudged(report)) == (kinds(public.runs[1]), {"drifts"})
    assert key in report.damaged[0]


def test_lost_accepted_results_lift_no_regression(public, tmp_path):
    store = shutil.copytree(public.store, tmp_path / "store")
    (store / "blobs" / public.runs[1].ledger.replace(":", "/")).unlink()
    report = assay.make_report(store, run_id=public.ids[1], limits=limits("drifts", rtol=0.05))
    assert (kinds(report), unjudged(report)) == (kinds(public.runs[1]), {"drifts"})
