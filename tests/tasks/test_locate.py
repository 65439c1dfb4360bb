"""The nightly names the node behind a regression, with whatever other side it has."""

import numpy as np
import pytest

import assay
from assay.storage.store import blob_key
from tests.fidelity.locate.networks import INPUTS, W, named, network, quantized
from tests.fleets import files_of, model, save

pytestmark = pytest.mark.usefixtures("warm_sandboxes")


def by_folder(run):
    return {regression.model.partition("/")[0]: regression for regression in run.regressions}


@pytest.fixture(scope="module")
def nights(tmp_path_factory):
    """The second and third night of a fleet with private weights, and its store."""
    root = tmp_path_factory.mktemp("nights")
    fleet, store, settings = root / "fleet", root / "store", assay.Settings(workers=1)
    for name in ("private", "variant", "steady"):
        save(fleet / name, network())
    save(fleet / "lost-table", network(b0=-W["b0"]))
    save(fleet / "variant", quantized(network(), root), name="model_int8.onnx")
    # Its reference is what the nodes give as written. Folding the Add into the bias gives something else.
    text = "(float[1,1,2] x) => (float[1,1,2] y) { c = Conv(x, k, low) a = Add(c, high) y = Abs(a) }"
    weights = {"k": np.float32([[[1]]]), "low": np.float32([-(2**26)]), "high": np.float32([[2**26]])}
    zeros = np.zeros((1, 1, 2), np.float32)
    save(fleet / "fused", named(model(text, **weights)), x=zeros, y=zeros)
    first = assay.nightly(fleet, store, settings=settings)
    (store / blob_key(next(one.digests for one in first.models if "lost" in one.model))).unlink()
    for name in ("private", "lost-table"):
        save(fleet / name, network(w1=W["w1"].T))
    save(fleet / "variant", quantized(network(w2=W["w2"].T), root), name="model_int8.onnx")
    np.savez(fleet / "fused" / "samples.npz", x=zeros + 0.5, y=zeros)
    return (
        assay.nightly(fleet, store, settings=settings),
        assay.nightly(fleet, store, settings=settings),
        store,
    )


def test_digests_name_the_weight_of_a_private_model_that_is_gone(nights):
    regression = by_folder(nights[0])["private"]
    found = regression.located
    assert (found.kind, found.node, found.changed_weights, found.points) == (
        "changed",
        "node-m1",
        ("w1",),
        (),
    )
    assert regression.message.endswith("The node 'node-m1' (MatMul) changed. Changed weights: 'w1'.")
    stored = b"".join(files_of(nights[2]).values())
    assert not any(weight.tobytes()[:16] in stored for weight in W.values())


def test_a_variant_is_located_against_its_baseline(nights):
    found = by_folder(nights[0])["variant"].located
    assert (found.against, found.kind, found.baseline_node) == ("baseline", "fault", "node-m2")
    assert "w2_quantized" in found.changed_weights
    assert found.points


def test_an_unchanged_model_is_located_against_itself_with_the_optimizer_off(nights):
    found = by_folder(nights[0])["fused"].located
    assert (found.against, found.op_type) == ("unoptimized", "Conv")


def test_a_regression_that_cannot_be_located_stands_all_the_same(nights):
    regression = by_folder(nights[0])["lost-table"]
    assert (regression.kind, regression.located) == ("drift", None)
    assert [one.located for one in nights[0].models if "steady" in one.model] == [None]


def test_the_node_stays_with_the_regression_and_in_the_store(nights):
    second, third, store = nights
    assert third.regressions == second.regressions == assay.load_run(store).regressions


def test_published_weights_rebuild_the_accepted_model(tmp_path):
    fleet, store = tmp_path / "fleet", tmp_path / "store"
    settings = assay.Settings(workers=1, publish_weights=True)
    for name in ("drifts", "breaks"):
        save(fleet / name, network(), **INPUTS)
    assay.nightly(fleet, store, settings=settings)
    save(fleet / "drifts", network(w1=W["w1"] * np.float32(1.02)))
    save(fleet / "breaks", network(w2=W["w2"][:5]))
    regressions = by_folder(assay.nightly(fleet, store, settings=settings))
    found = regressions["drifts"].located
    assert (found.against, found.node, found.added) == ("accepted", "node-m1", 0.02)
    assert [point.error > 0 for point in found.points] == [False] * 3 + [True] * 6
    assert (regressions["breaks"].kind, regressions["breaks"].located.node) == ("status", "node-m2")
