"""Samples come and go. Each scenario is one model of a shared fleet, so that a few nights serve them all."""

import shutil

import msgspec
import numpy as np
import onnx
import pytest

import assay
from tests.fleets import X, model, save
from tests.history.nights import GOOD, UNRELATED, kinds, linear, statuses

pytestmark = pytest.mark.usefixtures("warm_sandboxes")

# Made-up inputs are far below 100, so only the samples reach the weight `high`.
GATED = """(float[N,3] x) => (float[N,3] y) {
    limit = Constant<value = float {100}>()
    big = Greater(x, limit)
    low = MatMul(x, w)
    other = MatMul(x, high)
    y = Where(big, other, low)
}"""
TWO_OUTPUTS = "(float[N,3] x) => (float[N,3] y, float[N,3] z) { y = MatMul(x, w) z = MatMul(x, v) }"
BIG = 1000 * np.abs(X)
RIGHT, WRONG = {"x": X, "y": X @ GOOD}, {"x": X, "y": X @ UNRELATED}


def gated(high):
    return model(GATED, w=GOOD, high=high)


def trees(threshold, leaf):
    node = onnx.helper.make_node(
        "TreeEnsembleRegressor",
        ["x"],
        ["y"],
        domain="ai.onnx.ml",
        n_targets=1,
        nodes_treeids=[0, 0, 0],
        nodes_nodeids=[0, 1, 2],
        nodes_featureids=[0, 0, 0],
        nodes_modes=["BRANCH_LEQ", "LEAF", "LEAF"],
        nodes_values=[threshold, 0.0, 0.0],
        nodes_truenodeids=[1, 0, 0],
        nodes_falsenodeids=[2, 0, 0],
        target_treeids=[0, 0],
        target_nodeids=[1, 2],
        target_ids=[0, 0],
        target_weights=[leaf, 2 * leaf],
    )
    proto = model("(float[N,3] x) => (float[N,1] y) { y = Identity(x) }", imports=', "ai.onnx.ml" : 3')
    proto.graph.node[0].CopyFrom(node)
    return proto


def exported_again(proto):
    proto.doc_string = "Exported again."
    return proto


# The model and its samples on three nights, and the regression of the third.
SCENARIOS = {
    "arrive": ([gated(GOOD), gated(GOOD), gated(UNRELATED)], [{}, {"x": BIG}, {"x": BIG}], "drift"),
    "replace-others": (
        [gated(GOOD), gated(GOOD), gated(UNRELATED)],
        [{"x": X}, {"x": BIG}, {"x": BIG}],
        "drift",
    ),
    "arrive-and-leave": ([gated(GOOD), gated(GOOD), gated(UNRELATED)], [{}, {"x": BIG}, {}], "drift"),
    "arrive-harmlessly": ([linear(), linear(), exported_again(linear())], [{}, RIGHT, RIGHT], None),
    "output-arrives": (
        [linear(), model(TWO_OUTPUTS, w=GOOD, v=GOOD.T), model(TWO_OUTPUTS, w=GOOD, v=UNRELATED)],
        [{}] * 3,
        "drift",
    ),
    "failed-and-vanish": ([linear()] * 3, [WRONG, {}, {}], "status"),
    "failed-later-and-vanish": ([linear()] * 3, [RIGHT, WRONG, {}], "status"),
    "failed-and-lose-references": ([linear()] * 3, [WRONG, WRONG, {"x": X}], "status"),
    "failed-and-renewed": ([linear()] * 3, [WRONG, {}, RIGHT], None),
    "failed-and-swapped": ([linear()] * 3, [WRONG, WRONG, {"x": 2 * X, "y": 2 * X @ GOOD}], "status"),
    "failed-on-another-output": (
        [model(TWO_OUTPUTS, w=GOOD, v=GOOD)] * 3,
        [WRONG, WRONG, {"x": X, "z": X @ GOOD}],
        "status",
    ),
    "failed-and-retrained": (
        [linear(), linear(), linear(2 * GOOD)],
        [WRONG, WRONG, {"x": -X, "y": -2 * X @ GOOD}],
        None,
    ),
    "leave-and-return": ([gated(GOOD), gated(GOOD), gated(UNRELATED)], [{"x": BIG}, {}, {"x": BIG}], "drift"),
    "leave-and-return-harmlessly": (
        [linear(), linear(), exported_again(linear())],
        [{"x": X}, {}, {"x": X}],
        None,
    ),
    "failed-and-mended": ([linear(), linear(), linear(UNRELATED)], [WRONG] * 3, None),
    "passed-and-vanish": ([linear()] * 3, [RIGHT, {}, {}], None),
    "trees-replaced": ([trees(17.25, 1.5), trees(17.25, 1.5), trees(41.5, 0.0)], [{}] * 3, "drift"),
    "trees-exported-again": (
        [trees(17.25, 1.5), trees(17.25, 1.5), exported_again(trees(17.25, 1.5))],
        [{}] * 3,
        None,
    ),
    "trees-get-samples": (
        [trees(17.25, 1.5), trees(17.25, 1.5), exported_again(trees(17.25, 1.5))],
        [{}, {"x": X}, {"x": X}],
        None,
    ),
}


@pytest.fixture(scope="module", params=[True, False], ids=["public", "private"])
def nights(request, tmp_path_factory):
    """Three nights, and a fourth after every regression is accepted."""
    fleet, store = tmp_path_factory.mktemp("fleet"), tmp_path_factory.mktemp("store")
    settings, runs = assay.Settings(publish_samples=request.param, workers=1), []
    for night in range(3):
        for name, (models, samples, _) in SCENARIOS.items():
            shutil.rmtree(fleet / name, ignore_errors=True)
            save(fleet / name, models[night], **samples[night])
        runs.append(assay.nightly(fleet, store, settings=settings))
    assay.accept(store)
    return msgspec.to_builtins([*runs, assay.nightly(fleet, store, settings=settings)])


@pytest.mark.parametrize("name", SCENARIOS)
def test_the_third_night_knows_what_the_second_had(nights, name):
    kind = SCENARIOS[name][2]
    assert (kinds(nights[2]).get(name), statuses(nights[2])[name]) == (kind, "regressed" if kind else "pass")


def test_a_failure_outlasts_its_samples_until_the_loss_is_accepted(nights):
    assert [statuses(run)["failed-and-vanish"] for run in nights] == [
        "fail",
        "regressed",
        "regressed",
        "pass",
    ]
    (regression,) = (one for one in nights[2]["regressions"] if one["model"].startswith("failed-and-vanish"))
    assert (regression["cause"], regression["since"]) == ("samples", nights[1]["run_id"])
    assert "It failed on samples.npz" in regression["message"]
    assert not nights[3]["regressions"]


def test_mending_an_accepted_failure_is_no_drift(shell, fleet):
    for weight in (GOOD, UNRELATED):
        save(fleet, linear(weight), **RIGHT)
        shell.night(fleet)
    shell("accept")
    save(fleet, linear())
    assert shell.night(fleet)[0] == 0


def test_a_sample_whose_blob_is_lost_guards_again_once_it_is_restored(shell, fleet, store):
    save(fleet, gated(GOOD), x=BIG)
    digest = shell.night(fleet)[1]["models"][0]["examples"][0]["inputs"]["x"]["digest"]
    (fleet / "samples.npz").unlink()
    blob = store / "blobs" / digest.replace(":", "/")
    backup = blob.rename(store / "backup")
    assert "has lost its accepted inputs" in shell.night(fleet)[1]["models"][0]["warnings"][0]
    backup.rename(blob)
    save(fleet, gated(UNRELATED))
    assert "differs from the accepted one" in shell.night(fleet)[1]["regressions"][0]["message"]


def test_a_history_is_not_rebuilt_without_the_samples_that_only_it_had(shell, fleet, store):
    shell.night(save(fleet, gated(GOOD), x=BIG).parent)
    (fleet / "samples.npz").unlink()
    ledger = shell.night(fleet)[1]["ledger"]
    shell.gc("--keep-runs", 1)
    (store / "blobs" / ledger.replace(":", "/")).unlink()
    assert (shell.night(fleet)[0], "cannot rebuild them for model.onnx" in shell.errors) == (2, True)


def test_samples_that_are_replaced_every_night_do_not_pile_up(shell, fleet, store):
    def is_stored(scale):
        return any((scale * X).tobytes() in path.read_bytes() for path in store.glob("blobs/sha256/*"))

    for scale in (3, 5, 7, 9):
        save(fleet, linear(), x=scale * X)
        run = shell.night(fleet)[1]
    replays = run["models"][0]["replays"]
    assert len(replays) == 2 * len(run["models"][0]["examples"])
    shell.gc("--keep-runs", 1)
    assert all(map(is_stored, (3, 5, 7, 9)))

    assert len(shell.gc("--keep-runs", 1, "--keep-revisions", 1)[1]["released"]) == 3
    assert [scale for scale in (3, 5, 7, 9) if is_stored(scale)] == [3, 7, 9]
    shell("accept", "model.onnx")
    shell.night(fleet)
    (released,) = shell.gc("--keep-runs", 1, "--keep-revisions", 1)[1]["released"]
    assert released.startswith("acceptances/")
    assert (is_stored(5), is_stored(7), is_stored(9), shell.faults()) == (False, False, True, {})

    save(fleet, linear(), x=11 * X)
    shell.night(fleet)
    shell("accept", "model.onnx")
    shell.night(fleet)
    shell.gc("--keep-runs", 1, "--keep-revisions", 1)
    assert ([scale for scale in (3, 9, 11) if is_stored(scale)], shell.faults()) == ([11], {})
    save(fleet, linear(UNRELATED))
    assert shell.night(fleet)[1]["regressions"][0]["kind"] == "drift"


def test_a_bundles_version_stays_claimed_when_gc_has_taken_its_files(shell, fleet, tmp_path):
    def night(scale, version):
        shutil.rmtree(fleet, ignore_errors=True)
        assay.import_model(save(tmp_path / "source", linear(), x=scale * X), fleet)
        request = msgspec.json.decode((fleet / "workload.json").read_bytes())
        (fleet / "workload.json").write_bytes(
            msgspec.json.encode(request | {"name": "net", "version": version})
        )
        return shell.night(fleet)[1]["models"][0]["status"]

    assert [night(1, "r1"), night(2, "r2")] == ["pass", "pass"]
    assert shell.gc("--keep-runs", 1, "--keep-revisions", 1)[1]["released"] == ["revisions/net/r1.json"]
    assert [night(3, "r1"), night(1, "r1"), shell.faults()] == ["invalid", "pass", {}]
