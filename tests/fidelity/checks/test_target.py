"""Named targets, on the CPU: `fast` swaps GELU for an approximation, and `plain` is not optimized."""

import json
from dataclasses import replace

import numpy as np
import onnxruntime
import pyarrow.parquet as pq
import pytest

import assay
from assay import Settings, TargetSettings
from assay.cli import main
from assay.fidelity.history.targets import carried, target_changes
from assay.fidelity.results import Agreement, TargetResult
from assay.storage.metrics_reading import read_measurements
from assay.storage.store import Store
from tests.fleets import X, model, save, write

pytestmark = pytest.mark.usefixtures("warm_sandboxes")

GELU = """(float[N,3] x) => (float[N,3] y) {
    b = Add(x, bias) g = com.microsoft.Gelu(b) d = Sub(g, offset) y = Mul(d, gain)
}"""
CHAOS = """(float[N,3] x) => (float[N,3] y) { g = com.microsoft.Gelu(x) m = Mul(g, gain) y = Sin(m) }"""
MS = ', "com.microsoft" : 1'
APPROXIMATE = {"optimization.enable_gelu_approximation": True}
TARGETS = {"plain": TargetSettings(optimizer="off"), "fast": TargetSettings(session_options=APPROXIMATE)}
NEAR = np.float32([[2.7, 2.7001, 2.6999], [2.7002, 2.6998, 2.7003]])
# At 2.7 GELU is 2.69064, and its approximation 4.7e-4 more. The offset sets how much that weighs.
SLIGHT, LOUD = 2.5, 2.6896


def gelu(offset=0.0):
    weights = {"bias": np.zeros(3, np.float32), "offset": np.float32(offset), "gain": np.float32(1)}
    return model(GELU, imports=MS, **weights)


def night(root, targets=TARGETS, **more):
    run = assay.nightly(root / "fleet", root / "store", settings=Settings(workers=1, targets=targets, **more))
    return run, {result.model.partition("/")[0]: result for result in run.models}


def statuses(result):
    return {target.name: target.status for target in result.targets}


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    root = tmp_path_factory.mktemp("targets")
    save(root / "fleet/same", x=X)
    save(root / "fleet/slight", gelu(SLIGHT), x=NEAR)
    save(root / "fleet/loud", gelu(LOUD), x=NEAR)
    save(root / "fleet/chaotic", model(CHAOS, imports=MS, gain=np.float32(1e8)), x=NEAR)
    write(root / "fleet/broken/model.onnx", b"no model")
    return root, *night(root)


def test_each_target_is_judged_by_tolerance_then_noise(first):
    _, run, results = first
    assert statuses(results["same"]) == {"plain": "pass", "fast": "pass"}
    assert statuses(results["slight"]) == {"plain": "pass", "fast": "measured"}
    assert statuses(results["chaotic"]) == {"plain": "pass", "fast": "pass"}
    assert "differs as much from itself" in results["chaotic"].warnings[0]
    assert [results[name].status for name in ("same", "slight", "chaotic")] == ["pass"] * 3
    assert results["broken"].targets == ()
    assert not run.regressions


def test_a_target_that_was_never_close_is_no_pass_on_any_night(first):
    root, _, results = first
    for result in (results["loud"], night(root, reuse_days=0)[1]["loud"]):
        assert result.status == "inconclusive"
        assert result.message.startswith(
            "On the target 'fast': samples.npz: the output 'y' differs from the CPU's"
        )


def test_the_table_names_each_rows_target_and_reuse_keeps_them(first):
    root, run, _ = first
    again, results = night(root)
    assert results["slight"].cached
    for one in (run, again):
        rows = pq.read_table(root / "store" / one.metrics).to_pylist()
        wanted = ("slight/model.onnx", "device", "max_abs")
        gaps = {r["target"]: r["value"] for r in rows if (r["model"], r["comparison"], r["metric"]) == wanted}
        assert gaps == {"plain": pytest.approx(0, abs=1e-6), "fast": pytest.approx(4.73e-4, rel=0.01)}


def test_a_table_from_before_there_were_targets_is_still_read(first):
    root, run, _ = first
    store = Store.open(root / "store")
    pq.write_table(pq.read_table(root / "store" / run.metrics).drop_columns("target"), root / "store/old")
    rows = read_measurements(store, "old", run.run_id)
    assert {row.target for row in rows["slight/model.onnx"]} == {None}


def test_a_target_that_gets_worse_is_a_fidelity_regression_until_accepted(tmp_path):
    save(tmp_path / "fleet/m", gelu(LOUD), x=NEAR)
    before, _ = night(tmp_path, {"fast": TargetSettings()})
    worse = {"fast": TARGETS["fast"]}
    after, results = night(tmp_path, worse)
    (regression,) = after.regressions
    assert (results["m"].status, regression.kind, regression.cause) == ("regressed", "fidelity", "settings")
    assert "On the target 'fast'" in regression.message

    page, store = tmp_path / "page.html", tmp_path / "store"
    report = assay.make_report(store, against=before.run_id, html=page)
    assert [one.kind for one in report.regressions] == ["fidelity"]
    assert "device (fast)" in page.read_text()
    assert not assay.make_report(store, against=after.run_id).regressions

    assay.accept(store)
    accepted, results = night(tmp_path, worse)
    assert (results["m"].status, accepted.regressions) == ("pass", ())


@pytest.mark.parametrize(("limit", "status"), [("max_abs <= 1e-3", "pass"), ("max_abs <= 1e-4", "fail")])
def test_the_users_limits_take_the_place_of_noise_and_history(tmp_path, limit, status):
    path = save(tmp_path / "team", gelu(LOUD), x=NEAR)
    targets = {
        "fast": replace(TARGETS["fast"], fidelity=limit, models=("team",)),
        "elsewhere": TargetSettings(models=("other/*",)),
    }
    outcome = assay.run(path, settings=Settings(targets=targets))
    assert (outcome.status, statuses(outcome)) == (status, {"fast": status})
    assert [row.passed for row in outcome.metrics if row.limit is not None and row.target] == [
        status == "pass"
    ]


def test_looser_tolerances_do_not_cure_a_target_that_fails(tmp_path):
    save(tmp_path / "fleet/m", gelu(LOUD), x=NEAR, y=NEAR)
    night(tmp_path, {"fast": replace(TARGETS["fast"], fidelity="max_abs <= 1e-4")})
    limits = Settings(models={"*": assay.ModelSettings(atol=100)})
    (result,) = assay.make_report(tmp_path / "store", limits=limits).models
    assert (result.status, result.message[:20]) == ("fail", "On the target 'fast'")


def test_a_bundle_with_private_samples_is_compared_too(tmp_path):
    assay.import_model(save(tmp_path / "m", gelu(SLIGHT), x=NEAR), tmp_path / "bundle")
    outcome = assay.run(tmp_path / "bundle", settings=Settings(targets=TARGETS, publish_samples=False))
    assert statuses(outcome) == {"plain": "pass", "fast": "measured"}


@pytest.mark.skipif(
    "AzureExecutionProvider" not in onnxruntime.get_available_providers(), reason="no such one"
)
def test_nodes_that_fall_back_to_the_cpu_are_recorded(tmp_path):
    """This provider of the CPU build takes no standard operator, and so sends nothing anywhere."""
    proto = model()
    proto.graph.node[0].name = "doubling"
    outcome = assay.run(
        save(tmp_path, proto), settings=Settings(targets={"t": TargetSettings(provider="Azure")})
    )
    assert outcome.targets[0].placement == assay.Placement(
        provider="AzureExecutionProvider", nodes=1, cpu_operators={"Add": 1}, cpu_nodes=("doubling",)
    )
    assert "all fell back to the CPU" in outcome.warnings[0]


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ('provider = "CPUU"', "The target 't' is not usable"),
        ('optimizer = "most"', '"off", "basic"'),
        ('fidelity = "close"', "fidelity is not usable"),
        ('models = "a"', "a list of patterns"),
        ("session_options = { session.x = 1 }", "keys in quotes"),
        ('optimiser = "off"', "Did you mean 'optimizer'"),
    ],
)
def test_a_target_that_cannot_be_used_stops_the_nightly(tmp_path, capsys, table, words):
    save(tmp_path / "fleet")
    config = write(tmp_path / "assay.toml", f"[targets.t]\n{table}")
    assert (
        main(["nightly", f"{tmp_path}/fleet", "--store", f"{tmp_path}/store", "--config", str(config)]) == 2
    )
    assert words in capsys.readouterr().err


def test_targets_come_from_the_file(tmp_path, capsys):
    text = '[targets.t]\noptimizer = "off"\nsession_options = { "session.disable_prepacking" = true }'
    main(["run", str(save(tmp_path)), "--json", "--config", str(write(tmp_path / "assay.toml", text))])
    assert json.loads(capsys.readouterr().out)["targets"][0]["settings"] == {
        "provider": "CPUExecutionProvider",
        "optimizer": "off",
        "session.disable_prepacking": "1",
    }


def on_gpu(device="driver 1", decline="", **figures):
    agreements = tuple(
        Agreement(example="e", inputs=key, output="y", metric="sqnr_db", value=value)
        for key, value in figures.items()
    )
    return TargetResult(
        name="t", status=assay.Status.PASS, device=device, agreements=agreements, decline=decline
    )


def test_history_keeps_the_first_figure_and_learns_new_inputs():
    assert carried([on_gpu(a=60, gone=1)], [on_gpu(a=58, b=70)]) == (on_gpu(a=60, b=70),)


def test_a_targets_new_driver_gets_the_blame_only_if_it_got_worse():
    assert target_changes([on_gpu()], [on_gpu("driver 2")]) == {}
    assert list(target_changes([on_gpu()], [on_gpu("driver 2", "It fell.")])) == ["device"]
