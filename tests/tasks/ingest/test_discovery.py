from assay.runtime.inputs.examples import Claim
from assay.storage.backends.base import Entry
from assay.tasks.ingest.discovery import discover


def listing(*keys):
    return discover(Entry(key, 1, "v") for key in keys)


def test_models_are_told_from_other_files():
    found = listing(
        *("a/Model.ONNX", "top.onnx", "b/workload.json", "zoo.tar.gz", "c/more.ZIP"),
        *("a/model.onnx_data", "a/README.md", "a/._Model.ONNX", "__MACOSX/x.onnx", ".no_exist/r/model.onnx"),
        *("b/objects/source.onnx", "b/objects/workload.json", "b/private/samples.npz"),
    )
    assert {model.id: model.kind for model in found.models} == {
        "a/Model.ONNX": "onnx",
        "top.onnx": "onnx",
        "b/workload.json": "bundle",
    }
    assert ([entry.key for entry in found.archives], found.warnings) == (["zoo.tar.gz", "c/more.ZIP"], [])


def test_samples_belong_to_their_own_folder_in_number_order():
    sets = [f"a/test_data_set_{number}/input_0.pb" for number in (10, 9)]
    found = listing(
        "a/m.onnx", *sets, "a/samples_b.npz", "a/test_data_set_9/.DS_Store", "a/deeper/samples.npz"
    )
    (model,) = found.models
    assert [samples.name for samples in model.samples.sets] == [
        "samples_b.npz",
        "test_data_set_9",
        "test_data_set_10",
    ]
    assert found.warnings == ["a/deeper/samples.npz has no model in its folder, so it judges nothing."]


def test_model_onnx_owns_the_references_of_its_folder():
    found = listing("a/model.onnx", "a/model_int8.onnx", "b/alone.onnx", "c/encoder.onnx", "c/decoder.onnx")
    claims = [Claim.OWNER, Claim.BORROWER, Claim.OWNER, Claim.PEER, Claim.PEER]
    assert [model.samples.claim for model in found.models] == claims


def test_a_file_named_almost_like_a_sample_is_a_warning_where_the_model_has_no_samples():
    (warning,) = listing("a/model.onnx", "a/test_data_0.npz", "a/voices.npz").warnings
    assert warning.startswith("a/test_data_0.npz is not read")
    assert listing("a/model.onnx", "a/samples.npz", "a/sample.npz", "b/input_0.pb").warnings == []
