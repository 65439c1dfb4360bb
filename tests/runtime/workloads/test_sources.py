import io

import numpy as np
import onnx
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose

import assay
from assay.protocol.hashing import digest_bytes
from assay.protocol.seeds import derive_seed
from assay.runtime.inputs.generators import integer, uniform
from assay.storage.store import Store
from tests.rules.builders import SOME_DIGEST
from tests.runtime.workloads.drafting import NONE, W, X, generated, layer, npy, unary

RAW = "bytes/application/octet-stream"


def npz(**arrays):
    file = io.BytesIO()
    np.savez(file, **arrays)
    return file.getvalue()


SOURCES = {
    "column-major npy": lambda bundle: bundle.file(np.asfortranarray(W)),
    "big-endian npy": lambda bundle: bundle.file(W.astype(">f4")),
    "npz key": lambda bundle: bundle.file(npz(w=-W, it=W), "bytes/application/x-npz", key="it"),
    "npz of one": lambda bundle: bundle.file(npz(it=W), "bytes/application/zip"),
    "safetensors key": lambda bundle: bundle.file(safetensors.numpy.save({"w": -W, "it": W}), RAW, key="it"),
    "TensorProto": lambda bundle: bundle.file(
        onnx.numpy_helper.from_array(W).SerializeToString(), "onnx/TensorProto@1.24.0"
    ),
    "raw": lambda bundle: bundle.file(W.tobytes(), RAW),
    "local": lambda bundle: bundle.local("mine", W),
    "constant": lambda bundle: {"source": bundle.constant("c", "float[4,4]", W)},
}
FAULTS = {
    "pickled": lambda bundle: bundle.file(np.array([{}], object)),
    "holds many tensors": lambda bundle: bundle.file(npz(a=W, b=W), "bytes/application/x-npz"),
    r"60 bytes.*float\[4,4\] of the weight 'w'": lambda bundle: bundle.file(bytes(60), RAW),
    r"weight 'w' is double\[4,4\], and its type is float\[4,4\]": lambda bundle: bundle.file(W.astype(float)),
    r"weight 'w'.*does not have the digest": lambda bundle: {
        "source": bundle.local("mine", W)["source"] | {"digest": SOME_DIGEST}
    },
}


def run_with(bundle, weights):
    bundle.example({"x": X}, weights=weights)
    return bundle.session().call("run", {"x": X})["y"]


@pytest.mark.parametrize("kind", SOURCES)
def test_every_kind_of_source_gives_the_same_value(draft, kind):
    bundle = draft()
    assert_allclose(run_with(bundle, {"w": SOURCES[kind](bundle)}), layer(X))


@pytest.mark.parametrize("cause", FAULTS)
def test_a_bad_value_is_refused_with_its_cause(draft, cause):
    bundle = draft()
    with pytest.raises(assay.InvalidModelError, match=cause):
        run_with(bundle, {"w": FAULTS[cause](bundle)})


def test_a_group_gives_each_port_its_own_binding_or_seed(draft):
    bundle = draft()
    assert_allclose(run_with(bundle, {"*": bundle.local("all", {"w": W, "x": -W})}), layer(X))
    w = uniform((4, 4), np.float32, seed=derive_seed(3, "w"), lower=-1, upper=1)
    assert_allclose(
        run_with(bundle, {"*": generated("uniform", 3, lower=-1, upper=1)}), layer(X, w), atol=1e-6
    )
    assay.export_model(bundle.folder, bundle.folder / "model.onnx")
    (exported,) = onnx.load(bundle.folder / "model.onnx").graph.initializer
    assert_allclose(onnx.numpy_helper.to_array(exported), w)


def test_raw_and_generated_values_take_their_extents_from_what_is_known(draft):
    bundle = draft(unary("Neg", "int32[N,2]"))
    bundle.main["dimensions"] = {"N": {"min": 1, "max": 9}}
    drawn, source = (
        integer((3, 2), np.int32, seed=5, lower=0, upper=99),
        generated("integer", 5, lower=0, upper=99),
    )
    raw = [bundle.file(each.tobytes(), RAW) for each in (drawn, -drawn)]
    bundle.example({"x": raw[0]}, {"y": raw[1]}, name="by-size")
    bundle.example({"x": source}, {"y": raw[1]}, dimensions={"N": 3}, name="by-dimension")
    bundle.example({"x": source}, {"y": -drawn}, dimensions={"N": {"min": 2, "max": 4}}, name="by-reference")
    bundle.example({"x": source}, name="open")
    bundle.example({"x": drawn}, dimensions={"N": 2}, name="other-extent")
    bundle.example({"x": drawn}, constraints=["N < 3"], name="other-constraint")
    statuses = {name: example.status for name, example in bundle.nightly().items()}
    assert statuses == dict.fromkeys(["by-size", "by-dimension", "by-reference"], "pass") | {
        "open": "skipped",
        "other-extent": "invalid",
        "other-constraint": "invalid",
    }


def test_only_drawn_values_excuse_a_mismatch_and_never_of_shape(draft):
    bundle, drawn = draft(), generated("uniform", lower=0, upper=1)
    bundle.example({"x": drawn}, {"y": layer(X)}, {"w": W}, name="input")
    for name in ("weight", "weight-compiled-already"):
        bundle.example({"x": X}, {"y": layer(X)}, {"*": drawn}, name=name)
    bundle.example({"x": drawn}, {"y": X[0]}, {"w": W}, name="shape")
    bundle.example({"x": generated("fixed", value=1)}, {"y": layer(X)}, {"w": W}, name="fixed")
    statuses = {name: example.status for name, example in bundle.nightly().items()}
    assert statuses == {"shape": "fail", "fixed": "fail"} | dict.fromkeys(
        ["input", "weight", "weight-compiled-already"], "inconclusive"
    )


def test_stated_statistics_are_compared_with_the_values(draft):
    bundle, y = draft(), layer(X)
    true = {"minimum": -6, "maximum": 5, "nonzero_fraction": 0.875, "distinct": 8}
    cases = {
        "true": true,
        "minimum": {"minimum": -5},
        "maximum": {"maximum": 9},
        "zeros": {"nonzero_fraction": 1},
        "distinct": {"distinct": 7},
    }
    for name, statistics in cases.items():
        bundle.example({"x": bundle.file(X) | {"statistics": statistics}}, weights={"w": W}, name=name)
    for name, maximum in {"group-within": 9, "group-beyond": 1}.items():
        group = bundle.checkpoint(w=W) | {"statistics": {"maximum": maximum}}
        bundle.example({"x": X}, weights={"*": group}, name=name)
    for name, maximum in {"output-true": float(y.max()), "output-false": float(y.max()) + 1}.items():
        bundle.example({"x": X}, {"y": NONE | {"statistics": {"maximum": maximum}}}, {"w": W}, name=name)
    statuses = {name: example.status for name, example in bundle.nightly().items()}
    expected = dict.fromkeys(["true", "group-within", "output-true"], "pass") | {"output-false": "fail"}
    assert statuses == dict.fromkeys(statuses, "invalid") | expected


def test_a_stored_file_is_found_in_the_store_or_skips_the_example(draft, tmp_path):
    bundle = draft()
    name = bundle.example({"x": X}, {"y": layer(X)}, {"w": W})["weights"]["w"]["source"]["file"]
    bundle.request["files"][name]["location"] = {"kind": "stored"}
    Store.open(str(tmp_path / "store"), create=True).put_blob(bundle.objects.pop(name))
    assert bundle.run().status == "skipped"
    assert bundle.nightly()["one"].status == "pass"
    assert assay.run(bundle.write(), store=tmp_path / "store").status == "pass"
    assert_allclose(bundle.session(store=tmp_path / "store").call("run", {"x": X})["y"], layer(X))


def test_local_values_and_what_is_made_from_them_stay_out_of_the_store(draft, tmp_path):
    bundle = draft()
    bundle.example({"x": bundle.local("x", X)}, weights={"w": W}, name="input")
    bundle.example({"x": -X}, {"y": bundle.local("y", layer(-X))}, {"w": W}, name="reference")
    bundle.example({"x": 2 * X}, weights={"w": W}, name="public")
    results = bundle.nightly()
    stored = {f"sha256:{blob.name}" for blob in (tmp_path / "store/blobs/sha256").iterdir()}
    assert {example.status for example in results.values()} == {"pass"}
    assert [name for name, example in results.items() if example.outputs["y"].digest in stored] == ["public"]
    assert stored.isdisjoint(digest_bytes(npy(secret)) for secret in (X, layer(X), layer(-X)))
