"""Which files beside a model become its samples, and what is said of the rest."""

import base64
import io
import json
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest
from onnx import numpy_helper

from assay.formats.onnx_file import open_model
from assay.settings import ModelSettings, Settings
from assay.storage.backends.locations import open_backend
from assay.tasks.convert.samples import find_samples
from assay.tasks.ingest.listing import ingest
from assay.tasks.records import Job
from assay.tasks.worker.local_model import LocalModel
from tests.fleets import X, files_of, model, save, save_with_data, write

Y, OTHER = 2 * X, X[:1] + 7
ONE_EXAMPLE = [({"x": X}, {"y": Y})]
TWO_EXAMPLES = [*ONE_EXAMPLE, ({"x": OTHER}, {"y": 2 * OTHER})]
INPUTS_ALONE = [({"x": X}, {})]
PAIR = "(float[N,3] a, float[N,3] b) => (float[N,3] y, float[N,3] z) { y = Neg(a) z = Neg(b) }"
PAIRED = [({"a": X, "b": Y}, {"y": -X, "z": -Y})]
LFS = b"version https://git-lfs.github.com/spec/v1\n"
POLYGRAPHY = files_of(Path(__file__).parents[2] / "fixtures/polygraphy")


@pytest.fixture(autouse=True)
def _no_sandbox(monkeypatch):
    monkeypatch.setattr(LocalModel, "own_work", lambda _, work, *arguments: work(*arguments))


def as_bytes(name, content):
    buffer = io.BytesIO()
    if isinstance(content, bytes):
        return content
    if name.endswith(".pb"):
        return numpy_helper.from_array(content).SerializeToString()
    if name.endswith((".bin", ".raw")):
        return content.tobytes()
    if isinstance(content, np.ndarray):
        np.save(buffer, content)
    else:
        np.savez(buffer, **content) if isinstance(content, dict) else np.savez(buffer, *content)
    return buffer.getvalue()


def found(folder, files, proto=None, name="model.onnx"):
    """Each example's inputs and references, and the notes."""
    if not (folder / name).exists():
        save(folder, proto, name=name)
    for path, content in files.items():
        write(folder / path, as_bytes(path, content))
    job = Job(run_id="", started_at=datetime.now(UTC), source=open_backend(str(folder)), settings=Settings())
    (listed,) = (one for one in ingest(job, None, job.source.list())[0] if one.id == name)
    with ExitStack() as stack:
        find_samples(local := LocalModel(job, listed, stack))
    samples, opened = local.model.samples, open_model(folder / name)
    examples = samples.examples(opened, samples.uses_by(opened), ModelSettings())
    return [(one.inputs, one.references) for one in examples], samples.notes


def assert_same(examples, expected):
    def plain(listed):
        sides = (side for example in listed for side in example)
        return [{name: (one.dtype, one.tolist()) for name, one in side.items()} for side in sides]

    assert plain(examples) == plain(expected)


def table(*cases):
    return [pytest.param(*case, id=" ".join(case[0])[:60]) for case in cases]


@pytest.mark.parametrize(
    ("files", "expected"),
    table(
        ({"io.npz": {"x": X, "y": Y}}, ONE_EXAMPLE),
        ({"Cat Photo.NPZ": {"x": X, "y": np.float64(Y), "hidden": X, "notes": np.array([{}])}}, ONE_EXAMPLE),
        ({"model.npz": {"input": X, "expected": Y}}, ONE_EXAMPLE),
        ({"data.npz": [X, Y]}, ONE_EXAMPLE),
        ({"io.npz": {"input_1": X, "output_1": Y}}, ONE_EXAMPLE),
        ({"calibration.npz": {"x": X}}, INPUTS_ALONE),
        ({"inputs.npz": {"x": X}, "outputs.npz": {"y": Y}}, ONE_EXAMPLE),
        ({"inputs.npz": [X], "expected_outputs.npz": [Y]}, ONE_EXAMPLE),
        ({"feed.npz": {"x": X}, "golden.npz": {"logits": Y}}, ONE_EXAMPLE),
        (
            {
                "in_9.npz": {"x": X},
                "out_9.npz": {"y": Y},
                "in_10.npz": {"x": OTHER},
                "out_10.npz": {"y": 2 * OTHER},
            },
            TWO_EXAMPLES,
        ),
        ({"test_data_0.npz": {"inputs": [X], "outputs": [Y]}}, ONE_EXAMPLE),
        ({"io.npz": {"inputs": OTHER, "outputs": 2 * OTHER}}, TWO_EXAMPLES[1:]),
        ({"x.npy": X, "y.npy": Y}, ONE_EXAMPLE),
        ({"input.npy": X, "output.npy": Y}, ONE_EXAMPLE),
        ({"test_input.npy": X, "expected_output.npy": Y}, ONE_EXAMPLE),
        ({"model_input0.npy": X, "model_output0.npy": Y}, ONE_EXAMPLE),
        ({"input_x.npy": X, "y_expected.npy": Y}, ONE_EXAMPLE),
        ({"input.npy": X, "reference.npy": Y}, ONE_EXAMPLE),
        ({"input.npy": X, "outputs.npz": {"y": Y}}, ONE_EXAMPLE),
        ({"x_0.npy": X, "y_0.npy": Y, "x_1.npy": OTHER, "y_1.npy": 2 * OTHER}, TWO_EXAMPLES),
        (
            {"input_0.npy": X, "output_0.npy": Y, "input_1.npy": OTHER, "output_1.npy": 2 * OTHER},
            TWO_EXAMPLES,
        ),
        (
            {"a_input.npy": X, "a_output.npy": Y, "b_input.npy": OTHER, "b_output.npy": 2 * OTHER},
            TWO_EXAMPLES,
        ),
        ({"input.npy": X, "output.npy": Y, "inputs.npz": [OTHER], "outputs.npz": [2 * OTHER]}, TWO_EXAMPLES),
        ({"input_0.pb": X, "output_0.pb": Y}, ONE_EXAMPLE),
        ({"input_1.pb": X, "output_1.pb": Y}, ONE_EXAMPLE),
        ({"input_0.bin": X, "output_0.bin": Y}, ONE_EXAMPLE),
        ({"x.raw": X, "y.raw": Y}, ONE_EXAMPLE),
        ({"input.bin": X, "input.npy": X, "output.bin": Y}, ONE_EXAMPLE),
        ({"test_data_set_0/input_0.npy": X, "test_data_set_0/output_0.npy": Y}, ONE_EXAMPLE),
        ({"test_data_set_0/input_0.bin": X, "test_data_set_0/output_0.bin": Y}, ONE_EXAMPLE),
        ({"test_data_set_0/input_0.pb": X, "test_data_set_0/input_0.bin": X}, INPUTS_ALONE),
        ({"samples.npz": {"x": X, "y": Y}, "io.npz": {"x": OTHER, "y": 2 * OTHER}}, TWO_EXAMPLES),
    ),
)
def test_what_fits_the_ports_is_read(tmp_path, files, expected):
    examples, notes = found(tmp_path, files)
    assert notes == ()
    assert_same(examples, expected)


@pytest.mark.parametrize(
    "files",
    table(
        ({"test_data_0.npz": {"inputs": [X, Y], "outputs": [-X, -Y]}},),
        ({"B.npy": Y, "A.npy": X, "output_1.npy": -Y, "output_0.npy": -X},),
        ({"input_1.bin": X, "input_2.bin": Y, "output_1.bin": -X, "output_2.bin": -Y},),
        ({"inputs.npz": [X, Y], "y.npy": -X, "z.npy": -Y},),
    ),
)
def test_several_ports_are_told_apart(tmp_path, files):
    examples, notes = found(tmp_path, files, model(PAIR))
    assert notes == ()
    assert_same(examples, PAIRED)


def test_a_file_may_spell_a_port_without_its_punctuation(tmp_path):
    proto = model(
        '(float[N,3] "in/pixels:0") => (float[N,3] "/head/Add") { "/head/Add" = Neg("in/pixels:0") }'
    )
    examples, _ = found(tmp_path, {"in_pixels_0.npy": X, "head_add.npy": -X}, proto)
    assert_same(examples, [({"in/pixels:0": X}, {"/head/Add": -X})])


def test_raw_outputs_take_their_extents_from_the_inputs(tmp_path):
    proto = model("(float[N,M] x) => (float[N,M] y) { y = Add(x, x) }")
    assert_same(found(tmp_path, {"input.npy": X, "output.bin": Y}, proto)[0], ONE_EXAMPLE)
    (tmp_path / "input.npy").unlink()
    examples, (note,) = found(tmp_path, {"input.bin": X})
    assert (examples, "24 bytes make float[N,M] in more than one way" in note) == ([], True)


@pytest.mark.parametrize(
    "files",
    table(
        ({"weights.npz": {"x": X, "y": Y}, "input_weights.npy": X, "output_bias.bin": Y},),
        ({"layers.npz": {"w": X, "fc.input_scale": X}, "pca.npz": [X, X, X], "index.npz": {"y": Y}},),
        ({"voices.bin": X, "af_bella.bin": X, "pytorch_model.bin": LFS, "training_args.bin": b"\x80\x02"},),
        ({"tokenizer.json": b'{"version": "1.0"}', "list.json": b'[{"x": {"array": "none"}}]'},),
        ({"embeddings.npy": X, "mean.npy": X, "corpus.npy": np.ones((99, 3), np.float32)},),
        ({"input_embeddings.npy": X, "output_embeddings.npy": Y},),
        ({"conv1_output.npy": Y, "proj_in.bin": X, "proj_out.bin": Y, "reference_audio.npz": {"wave": X}},),
        ({"x_test.npy": np.float64(X), "y_test.npy": np.arange(2)},),
        (
            {
                "broken.npz": b"PK\x03\x04",
                "empty.npz": b"",
                "big.npz": LFS,
                "other.npy": LFS,
                "scaler.pkl": b".",
            },
        ),
        ({"deeper/io.npz": {"x": X, "y": Y}},),
    ),
)
def test_an_unrelated_file_is_passed_over_in_silence(tmp_path, files):
    assert found(tmp_path, files) == ([], ())


def test_external_data_and_initializers_are_no_samples(tmp_path):
    text = "(float[N,3] x, float[2,3] w) => (float[N,3] y) { y = Add(x, w) }"
    save_with_data(tmp_path, model(text, w=X), "input_0.bin")
    assert found(tmp_path, {"w.npy": np.float64(X), "state.npz": {"w": X}}) == ([], ())


@pytest.mark.parametrize(
    ("files", "words", "expected"),
    table(
        ({"io.npz": {"x": np.float64(X), "y": Y}}, "io.npz gives double[2,3] for the input 'x'", []),
        ({"run.npz": {"x": X, "Y": Y}}, "run.npz holds 'Y', which is no input or output", INPUTS_ALONE),
        ({"mnist.npz": {"x": X, "y": np.arange(2)}}, "gives int64[2] for the output 'y'", INPUTS_ALONE),
        ({"io.npz": {"a": X, "b": Y}}, "io.npz holds no array that is named for a port", []),
        ({"io.npz": LFS}, "io.npz is not usable. It is a Git LFS pointer", []),
        ({"test_data_0.npz": {"inputs": np.array([X, None], object)}}, "pickled", []),
        ({"inputs.pkl": b"."}, "inputs.pkl is pickled", []),
        ({"outputs.npz": {"y": Y}}, "outputs.npz holds outputs, and no file beside it gives the inputs", []),
        ({"input.bin": X.tobytes()[:-1]}, "input.bin is not usable. Its 23 bytes do not make", []),
        ({"input.npy": X, "output.npy": b""}, "output.npy is not usable. It is empty", INPUTS_ALONE),
        ({"input.npy": X, "ort_output.npy": Y, "torch_output.npy": X}, "are both 'y'", INPUTS_ALONE),
        ({"input.npy": X, "cat_output.npy": Y}, "cat_output.npy holds outputs, and no name", INPUTS_ALONE),
        ({"inputs_0.npz": [X], "outputs_1.npz": [Y]}, "outputs_1.npz holds outputs, and no", INPUTS_ALONE),
        ({"cat_input.npy": X.T, "cat_output.npy": Y}, "cat_input.npy gives float[3,2]", []),
        ({"input.npy": X, "logits.npy": Y}, "If it is one, name it output.npy", INPUTS_ALONE),
        ({"inputs.npz": [X], "outputs.npz": {"p": Y, "q": Y}}, "outputs.npz holds no array", INPUTS_ALONE),
        ({"cat.npy": X}, "cat.npy fits the model, but no name shows that it is a sample", []),
        ({"dump.npz": [X, Y]}, "dump.npz fits the model, but no name shows that it is a sample", []),
    ),
)
def test_a_file_that_half_fits_is_named_with_the_reason(tmp_path, files, words, expected):
    examples, (note,) = found(tmp_path, files)
    assert words in note
    assert_same(examples, expected)


@pytest.mark.parametrize(
    ("files", "words"),
    table(
        ({"cat.npz": {"a": X}}, "cat.npz has no value for the input 'b'"),
        ({"input.npy": X}, "input.npy does not say which input it is: the model has 'a', 'b'"),
    ),
)
def test_one_input_of_two_is_no_sample(tmp_path, files, words):
    examples, (note,) = found(tmp_path, files, model(PAIR))
    assert (examples, words in note) == ([], True)


def test_a_reference_of_another_shape_stands_where_its_name_says_what_it_is(tmp_path):
    assert_same(found(tmp_path, {"io.npz": {"x": X, "y": Y.T}})[0], [({"x": X}, {"y": Y.T})])


def test_a_data_set_is_not_run_as_a_sample(tmp_path, monkeypatch):
    monkeypatch.setattr("assay.formats.samples.search.MAX_FOUND_BYTES", 1000)
    monkeypatch.setattr("assay.formats.samples.trial.MAX_FOUND_EXAMPLES", 2)
    files = {f"{number}.npz": {"x": X} for number in range(3)} | {"all.npz": {"x": np.tile(X, (99, 1))}}
    examples, (large, many) = found(tmp_path, files)
    assert (len(examples), "all.npz is over the limit" in large, "first 2 examples" in many) == (
        2,
        True,
        True,
    )


def test_a_file_that_is_named_for_one_model_is_that_models_alone(tmp_path):
    files = {"io.npz": {"x": X, "y": Y}, "head_io.npz": {"x": OTHER, "y": 2 * OTHER}, "output_3.npy": Y}
    save(tmp_path, name="head.onnx")
    assert_same(found(tmp_path, files)[0], ONE_EXAMPLE)
    examples, notes = found(tmp_path, files, name="head.onnx")
    assert notes == ()
    assert_same(examples, [TWO_EXAMPLES[1], *INPUTS_ALONE])


def polygraphy(*names):
    return {path: data for path, data in POLYGRAPHY.items() if path.partition("/")[0] in names}


@pytest.mark.parametrize("names", [("inputs.json", "outputs.json"), ("feeds", "results")])
def test_polygraphys_own_files_are_read(tmp_path, names):
    examples, notes = found(tmp_path, polygraphy(*names))
    assert notes == ()
    assert_same(examples, TWO_EXAMPLES)


def as_of_old(data, payload):
    """With the markers, the class name and the payloads that Polygraphy's decoder still takes."""

    def renewed(table):
        if kind := table.pop("polygraphy_class", None):
            kind = kind.replace("LazyArray", "LazyNumpyArray")
            table[f"__polygraphy_encoded_{kind}"] = "polygraphy_serialized_json_type"
        if "array" in table:
            table["array"] = payload(np.load(io.BytesIO(base64.b64decode(table["array"]))))
        return table

    return json.dumps(json.loads(data, object_hook=renewed), sort_keys=True).encode()


@pytest.mark.parametrize(
    "payload",
    [
        lambda array: as_bytes("", array).decode("latin-1"),
        lambda array: as_bytes("", [array]).decode("latin-1"),
        lambda array: base64.b64encode(as_bytes("", [array])).decode(),
    ],
    ids=["npy in Latin-1", "npz in Latin-1", "npz in base64"],
)
def test_polygraphys_older_encodings_are_read(tmp_path, payload):
    files = {
        path: as_of_old(data, payload) for path, data in polygraphy("inputs.json", "outputs.json").items()
    }
    assert_same(found(tmp_path, files)[0], TWO_EXAMPLES)


def with_runner(name):
    """The saved outputs, and those of another runner that gave them in another order."""
    results = json.loads(POLYGRAPHY["outputs.json"])
    results["lst"].insert(0, [name, results["lst"][0][1][::-1]])
    return json.dumps(results).encode()


def test_tensorrt_is_no_reference_beside_another_runner(tmp_path):
    files = polygraphy("inputs.json") | {"outputs.json": with_runner("trt-runner-N0")}
    assert_same(found(tmp_path, files)[0], TWO_EXAMPLES)


@pytest.mark.parametrize(
    ("files", "words"),
    table(
        ({"outputs.json": with_runner("mine")}, "differing outputs of the runners mine, onnxrt"),
        ({"outputs.json": POLYGRAPHY["results/0000000000.json"]}, "different numbers of examples"),
        ({"outputs.json": POLYGRAPHY["outputs.json"][:-9]}, "outputs.json is not usable"),
        ({"inputs.json": b'[{"x": {"tensor": "UEsDBAAA"}}]'}, "Torch tensors, which are pickled"),
    ),
)
def test_polygraphy_files_that_cannot_be_used_are_named(tmp_path, files, words):
    examples, (note,) = found(tmp_path, polygraphy("inputs.json") | files)
    assert (examples, words in note) == ([], True)
