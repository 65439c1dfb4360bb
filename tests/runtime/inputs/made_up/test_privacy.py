import pytest

import assay
from tests import fleets
from tests.runtime.inputs.made_up.trials import TREE, model

MODELS = {
    "words": """(string[4] x) => (int64[] y) {
        y = ai.onnx.ml.LabelEncoder<keys_strings = ["confidential"], values_int64s = [1]>(x) }""",
    "keys": """(map(string, float) x) => (float[] y) {
        y = ai.onnx.ml.DictVectorizer<string_vocabulary = ["confidential"]>(x) }""",
    "thresholds": f"(float[4,2] x) => (float[] y) {{ y = {TREE}(x) }}",
    "plain": fleets.DOUBLE,
}


@pytest.mark.parametrize("publish", [False, True])
def test_inputs_drawn_from_what_a_model_learned_are_as_private_as_its_weights(tmp_path, publish):
    for name, text in MODELS.items():
        fleets.save(tmp_path / "fleet" / name, model(text))
    settings = assay.Settings(workers=1, publish_weights=publish)
    run = assay.nightly(tmp_path / "fleet", tmp_path / "store", settings=settings)
    assert {result.status for result in run.models} == {"pass"}
    public = {
        result.model.split("/")[0] for result in run.models if not result.examples[0].inputs["x"].private
    }
    assert public == (MODELS.keys() if publish else {"plain"})
    assert any(b"confidential" in data for data in fleets.files_of(tmp_path / "store").values()) == publish
