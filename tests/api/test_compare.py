"""`assay compare`: its verdicts, its inputs, and what it takes as a model."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import assay
from assay.cli import main
from assay.runtime.sandbox.parent import Sandbox
from tests.fidelity.locate.networks import INPUTS, W, halved, network, quantized
from tests.fleets import ENDLESS, model, save, save_with_data, upload

NOISY = ("m1 = MatMul(r0", "n = RandomNormalLike(r0) z = Add(r0, n) m1 = MatMul(z")
PADDED = ("m0 = MatMul(x", "i = Neg(x) j = Neg(i) m0 = MatMul(j")
SEEDED = ("RandomNormalLike", "RandomNormalLike<seed=7.0>")

VERDICTS = {
    "rounding": (network(), network(w1=np.nextafter(W["w1"], 9)), "pass", ""),
    "scaled": (network(), network(w1=W["w1"] * np.float32(1.02)), "fail", "differs from its baseline"),
    "tiny-outputs": (
        *(network(w2=w * 1e-9, b2=0 * W["b2"]) for w in (W["w2"], W["w2"].T)),
        "fail",
        "differs",
    ),
    "float16": (network(), halved(network()), "pass", "rounding predicts"),
    "float16-first": (halved(network()), network(), "fail", "right order"),
    "float16-nan": (network(), halved(network(b2=W["b2"] * np.nan)), "fail", "NaN"),
    "other-shape": (network(), network(("y = Add(m2, b2)", "y = Concat<axis=0>(m2, m2)")), "fail", "float["),
    "nan-in-both": (*[network(b2=W["b2"] * np.nan)] * 2, "inconclusive", "add samples"),
    "same-noise": (network(NOISY), network(NOISY, PADDED), "pass", ""),
    "same-noise-and-a-fault": (network(NOISY), network(NOISY, b2=0 * W["b2"]), "fail", "differs"),
    "other-noise": (network(NOISY), network(NOISY, SEEDED), "inconclusive", "random"),
    "made-random": (network(), network(NOISY), "fail", "differs"),
    "ports-renamed": (network(), network(("x", "q"), ("y", "u"), ("Leaku", "Leaky")), "pass", ""),
    "input-added": (network(), network(("x)", "x, float[1] more)")), "fail", "'more'"),
    "output-lost": (network(("y)", "y, float[N,24] r0)")), network(), "fail", "no output 'r0'"),
    "candidate-truncated": (network(), network().SerializeToString()[:900], "invalid", "The candidate: "),
    "baseline-empty": (b"", network(), "invalid", "The baseline: "),
}


def pair(folder, baseline, candidate, **samples):
    return save(folder / "a", baseline, **samples), save(folder / "b", candidate)


@pytest.fixture
def in_process(monkeypatch):
    """Starting a sandbox takes far longer than these models do."""
    monkeypatch.setattr(Sandbox, "call", lambda self, limits, function, *arguments: function(*arguments))


@pytest.mark.usefixtures("in_process")
@pytest.mark.parametrize("case", VERDICTS)
def test_the_verdict(tmp_path, case):
    baseline, candidate, status, words = VERDICTS[case]
    result = assay.compare(*pair(tmp_path, baseline, candidate))
    assert (result.status, result.located) == (status, None)
    assert words in result.message
    assert "loosen" not in result.message  # There is no limit to loosen.


@pytest.mark.usefixtures("in_process")
def test_a_limit_judges_a_quantized_model(tmp_path):
    paths = pair(tmp_path, network(), quantized(network(), tmp_path))
    strict = assay.Settings(models={"b/model.onnx": assay.ModelSettings(fidelity="sqnr_db >= 90")})
    assert assay.compare(*paths).status == "pass"
    assert assay.compare(*paths, settings=strict).status == "fail"
    assert assay.compare(*paths, settings=strict, limit="cosine >= 0.99").status == "pass"


@pytest.mark.usefixtures("in_process")
def test_noise_explains_a_difference_between_optimizer_levels(tmp_path):
    text = "(float[N,24] x) => (float[N,24] y) { g = Mul(x, c) m = MatMul(g, w0) y = Sin(m) }"
    path = save(tmp_path, network(text=text, c=np.float32(1.1e6)), **INPUTS)
    assert assay.compare(path, path, baseline_optimizer="off").status == "inconclusive"


@pytest.mark.usefixtures("in_process")
def test_inputs_come_from_the_baseline_then_from_the_candidate(tmp_path):
    """Only on negative inputs do the two differ."""
    first, second = pair(
        tmp_path, *(model(f"(float[N] x) => (float[N] y) {{ y = {op}(x) }}") for op in ("Abs", "Relu"))
    )
    np.savez(second.with_name("samples.npz"), x=np.float32([-3, 4]))
    rows = {row.metric: row.value for row in assay.compare(first, second).metrics}
    assert rows["max_abs"] == 3
    np.savez(first.with_name("samples.npz"), x=np.float32([3, 4]))
    assert assay.compare(first, second).status == "pass"
    np.savez(first.with_name("samples.npz"), z=np.float32([3, 4]), other=np.float32([1]))
    assert assay.compare(first, second).status == "invalid"


def test_a_bundle_compares_with_a_file_and_is_located_in(tmp_path):
    source, broken = pair(tmp_path, network(), network(w1=W["w1"].T), **INPUTS)
    assay.import_model(source, tmp_path / "bundle")
    assert assay.compare(source, tmp_path / "bundle", locate=True).located is None
    assert assay.compare(tmp_path / "bundle", broken, locate=True).located.node == "node-m1"


def test_two_models_of_one_name_are_fetched_apart_with_their_data(tmp_path, minio, bucket):
    save_with_data(tmp_path / "a", network())
    save_with_data(tmp_path / "b", network(w1=W["w1"].T))
    upload(minio, bucket, tmp_path)
    assert assay.compare(f"{bucket}/a/model.onnx", f"{bucket}/b", locate=True).located.node == "node-m1"


def test_a_candidate_that_hangs_is_an_error(tmp_path):
    result = assay.compare(*pair(tmp_path, model(), model(ENDLESS)), settings=assay.Settings(timeout=1))
    assert result.status == "error"
    assert "timed out" in result.message


@pytest.mark.usefixtures("in_process")
def test_a_candidate_that_no_longer_loads_is_still_located(tmp_path):
    result = assay.compare(*pair(tmp_path, network(), network(w1=W["w1"][:5])), locate=True)
    assert (result.status, result.located.node) == ("invalid", "node-m1")


def test_the_command_prints_json_and_its_reproducer_fails_however_slight_the_fault(tmp_path, capsys):
    paths = list(map(str, pair(tmp_path, network(), network(b1=W["b1"] * np.float32(1.002)))))
    assert main(["compare", *paths, "--json", "--reproducer", str(tmp_path / "out")]) == 1
    printed = json.loads(capsys.readouterr().out)
    assert (printed["status"], printed["located"]["node"], printed["located"]["op_type"]) == (
        "fail",
        "node-a1",
        "Add",
    )
    assert printed["metrics"][0].keys() >= {"example", "output", "metric", "value"}
    assert assay.run(tmp_path / "out").status == "fail"
    assert main(["compare", paths[0], paths[0], "--json", "--reproducer", str(tmp_path / "none")]) == 0
    assert json.loads(capsys.readouterr().out)["located"] is None
    assert not (tmp_path / "none").exists()


@pytest.mark.usefixtures("in_process")
def test_the_command_names_the_node_as_text(tmp_path, capsys):
    broken = network(w1=W["w1"].T)
    broken.graph.node[3].name = "\x1b[2J"
    main(["compare", *map(str, pair(tmp_path, network(), broken)), "--reproducer", str(tmp_path / "out")])
    printed = capsys.readouterr().out
    assert r"The first node at fault is '\x1b[2J' (MatMul)" in printed
    assert "real weights and inputs" in printed


@pytest.mark.parametrize(
    ("more", "words"),
    [
        (["nowhere.onnx"], "does not exist"),
        (["model.onnx", "--limit", "cosin >= 1"], "Did you mean 'cosine'"),
        (["model.onnx", "--limit", " "], "is empty"),
        (["model.onnx", "--reproducer", "."], "is in use"),
    ],
)
def test_bad_arguments_exit_2(tmp_path, monkeypatch, capsys, more, words):
    monkeypatch.chdir(save(tmp_path).parent)
    assert main(["compare", "model.onnx", *more]) == 2
    assert words in capsys.readouterr().err


@pytest.mark.parametrize("renamed", [False, True])
def test_each_example_of_a_bundle_goes_to_its_own_entrypoint(tmp_path, renamed):
    original = Path(__file__).parents[2] / "examples/kv-cache"
    copy = shutil.copytree(original, tmp_path / "copy")
    if renamed:
        request = json.loads((copy / "workload.json").read_text())
        request["examples"] = {f"other_{name}": one for name, one in request["examples"].items()}
        (copy / "workload.json").write_text(json.dumps(request))
    comparison = assay.compare(original, copy)
    assert (comparison.status, comparison.message) == ("pass", "")
    assert {row.example for row in comparison.metrics} == {"prompt", "token"}
