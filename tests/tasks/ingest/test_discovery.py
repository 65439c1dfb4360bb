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


def test_an_ort_file_has_the_claim_of_the_onnx_file_that_it_was_made_from():
    found = listing(
        *("a/net.onnx", "a/net.ort", "a/net.with_runtime_opt.ort"),
        *("b/model.ORT", "b/model_int8.ort", "c/encoder.onnx", "c/decoder.ort"),
    )
    claims = [*[Claim.OWNER] * 4, Claim.BORROWER, Claim.PEER, Claim.PEER]
    assert [model.samples.claim for model in found.models] == claims
    assert [model.kind for model in found.models] == ["onnx", *["ort"] * 4, "onnx", "ort"]


def test_weights_do_not_tie_the_models_of_a_folder_together():
    others = "a.bin", "b.onnx.bin", "pytorch_model.bin", "saved_model.pb", "voices.bin", "weights.npz", "a.pt"
    assert not any(model.shares_samples for model in listing("a.onnx", "b.onnx", *others).models)
