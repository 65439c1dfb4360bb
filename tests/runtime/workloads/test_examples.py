import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from safetensors.numpy import load_file

import assay

EXAMPLES = Path(__file__).resolve().parents[3] / "examples"


@pytest.mark.parametrize("name", ["kv-cache", "quantized"])
def test_an_example_bundle_passes_with_no_warning(name):
    outcome = assay.run(EXAMPLES / name)
    assert (outcome.status, outcome.compared, outcome.warnings) == ("pass", True, ())


def test_a_prefill_and_several_decodes_equal_one_full_pass():
    x = np.random.default_rng(0).uniform(-1, 1, (8, 4)).astype(np.float32)
    checkpoint = load_file(EXAMPLES / "kv-cache/objects/checkpoint.safetensors")
    q, k, v = (x @ checkpoint[name] for name in ("wq", "wk", "wv"))
    scores = np.tril(np.exp(q @ k.T / 2))
    expected = scores / scores.sum(1, keepdims=True) @ v
    with assay.Session(EXAMPLES / "kv-cache") as session:
        assert_allclose(session.call("prefill", {"x": x})["y"], expected, atol=1e-6)
        rows = [session.call("prefill", {"x": x[:3]})["y"]]
        rows += [session.call("decode", {"x": token[None]})["y"] for token in x[3:]]
        assert_allclose(np.concatenate(rows), expected, atol=1e-6)
        assert_allclose(session.get_state("key_cache"), k, atol=1e-6)


def test_the_quantized_example_computes_what_its_readme_says():
    folder = EXAMPLES / "quantized"
    tensors = json.loads((folder / "workload.json").read_text())["files"]["tensors.json"]["content"][
        "tensors"
    ]
    w = np.reshape(tensors["w.codes"]["values"], (4, 3)) * tensors["w.scale"]["values"]
    rounded = np.clip(np.rint(np.load(folder / "objects/x.npy") * 128), -128, 127) / 128
    assert_allclose(np.load(folder / "objects/y.npy"), np.maximum(rounded @ w, 0), atol=1e-6)
