"""One nightly over a fleet with every kind of model, and what it says of each."""

import numpy as np
import pytest

import assay
from assay import InputSettings, ModelSettings, Settings
from tests.fleets import (
    DOUBLE,
    ENDLESS,
    X,
    data_set,
    files_of,
    model,
    save,
    save_with_data,
    tar_gz,
    upload,
    write,
)

W = np.arange(9, dtype=np.float32).reshape(3, 3)
MATMUL = "(float[N,3] x) => (float[N,3] y) { y = MatMul(x, w) }"
TRIPLE = "(float[N,3] x) => (float[N,3] y) { y = Sum(x, x, x) }"
RESHAPE = "(float[N] x) => (float[97] y) { n = Identity(w) y = Add(x, n) }"
OTHER = "(int64[2] ids) => (int64[2] z) { z = Neg(ids) }"
NOISY = "(float[N,3] x) => (float[N,3] y, float[N,3] z) { y = RandomNormalLike(x) z = Neg(x) }"
NAN = "(float[N,3] x) => (float[N,3] y) { zero = Sub(x, x) y = Div(zero, zero) }"
FILL = """(int64[1] n) => (float y) {
    all = ConstantOfShape(n) run = CumSum(all, axis) y = ReduceSum<keepdims=0>(run)
}"""

SETTINGS = Settings(
    workers=2,
    models={
        "endless*": ModelSettings(timeout=1),
        "hungry": ModelSettings(memory_limit=4 * 10**8),
        "loosened": ModelSettings(atol=1),
        "fitted/model.onnx": ModelSettings(inputs={"x": InputSettings(shape=(97,))}),
        "mistyped/model.onnx": ModelSettings(inputs={"xx": InputSettings(shape=(1, 3))}),
        "*": ModelSettings(dimensions={"absent": 3}),
        "helthy": ModelSettings(rtol=1),
    },
)
EXPECTED = {
    "healthy/model.onnx": ("pass", True, ""),
    "healthy/model_variant.onnx": ("pass", False, ""),
    "healthy/unrelated.onnx": ("pass", False, ""),
    "second-set-wrong/model.onnx": ("fail", True, "test_data_set_1: the output 'y' differs"),
    "tolerant/model.onnx": ("pass", True, ""),
    "loosened/model.onnx": ("pass", True, ""),
    "external/model.onnx": ("pass", True, ""),
    "data-missing/model.onnx": ("invalid", False, "weights/all.bin is missing"),
    "zoo.tar.gz/m/model.onnx": ("pass", True, ""),
    "cut.tar.gz": ("invalid", False, "truncated"),
    "empty/model.onnx": ("invalid", False, "empty"),
    "stray-sample/model.onnx": ("invalid", False, "output_1.pb matches nothing"),
    "endless/model.onnx": ("error", False, "timed out after 1 s"),
    "endless-made-up/model.onnx": ("error", False, "On made-up inputs the model timed out"),
    "hungry/model.onnx": ("error", False, "memory limit"),
    "rejects/model.onnx": ("error", False, "could not run"),
    "future/model.onnx": ("unsupported", False, "opset 99"),
    "noisy/model.onnx": ("inconclusive", True, "random"),
    "noisy-and-wrong/model.onnx": ("fail", True, "'z' differs"),
    "nan/model.onnx": ("fail", False, "NaN"),
    "nan-made-up/model.onnx": ("inconclusive", False, "add samples"),
    "fitted/model.onnx": ("pass", False, ""),
    "mistyped/model.onnx": ("error", False, "'xx'"),
    "unsorted/model.onnx": ("pass", True, ""),
    "pair/encoder.onnx": ("fail", True, "differs"),
    "pair/decoder.onnx": ("pass", False, ""),
    "twins/a.onnx": ("pass", True, ""),
    "twins/b.onnx": ("inconclusive", True, "fit several models"),
    "both-wrong/a.onnx": ("fail", True, "differs"),
    "both-wrong/b.onnx": ("fail", True, "differs"),
    "rival-unsupported/a.onnx": ("inconclusive", True, "fit several models"),
    "rival-unsupported/b.onnx": ("unsupported", False, "opset 99"),
    "other-json/model.onnx": ("pass", True, ""),
    "orphans/a.onnx": ("invalid", False, "fits none of the models"),
    "orphans/b.onnx": ("invalid", False, "fits none of the models"),
    "odd name [1] é+&/model.onnx": ("pass", True, ""),
}


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    root = tmp_path_factory.mktemp("fleet")
    save(root / "healthy", x=X, y=2 * X)
    save(root / "healthy", model(TRIPLE), name="model_variant.onnx")
    save(root / "healthy", model(OTHER), name="unrelated.onnx")
    save(root / "second-set-wrong")
    data_set(root / "second-set-wrong", [X], [2 * X])
    data_set(root / "second-set-wrong", [X], [3 * X], number=1)
    for name, atol in (("tolerant", 1), ("loosened", 0)):
        save(root / name, x=X, y=2 * X + 0.5)
        write(root / name / "data.json", f'{{"atol": {atol}}}')
    for name in ("external", "data-missing"):
        save_with_data(root / name, model(MATMUL, w=W))
        data_set(root / name, [X], [X @ W])
    (root / "data-missing/weights/all.bin").unlink()
    archive = tar_gz({f"m/{name}": content for name, content in files_of(root / "external").items()})
    write(root / "zoo.tar.gz", archive)
    write(root / "cut.tar.gz", archive[:150])
    write(root / "photos.tar.gz", tar_gz({"cat.jpg": b"1"}))
    write(root / "empty/model.onnx", b"")
    save(root / "stray-sample")
    data_set(root / "stray-sample", [X], [2 * X, X])
    save(root / "endless", model(ENDLESS), x=X)
    save(root / "endless-made-up", model(ENDLESS))
    save(root / "hungry", model(FILL, axis=np.array(0)), n=np.array([3 * 10**8]))
    save(root / "rejects", model(RESHAPE, w=np.ones(97, np.float32)), x=np.ones(5, np.float32))
    save(root / "fitted", model(RESHAPE, w=np.ones(97, np.float32)))
    save(root / "mistyped")
    save(root / "future", model(opset=99))
    save(root / "noisy", model(NOISY), x=X, y=X, z=-X)
    save(root / "noisy-and-wrong", model(NOISY), x=X, y=X, z=X)
    save(root / "nan", model(NAN), x=X)
    save(root / "nan-made-up", model(NAN))
    save(root / "unsorted", model("(float[N,3] x) => (float[N,3] y) { y = Neg(h) h = Neg(x) }"), x=X, y=X)
    save(root / "pair", name="encoder.onnx", x=X, y=3 * X)
    save(root / "pair", model(OTHER), name="decoder.onnx")
    save(root / "twins", name="a.onnx", x=X, y=2 * X)
    save(root / "twins", model(TRIPLE), name="b.onnx")
    for name, rival in (("both-wrong", model(TRIPLE)), ("rival-unsupported", model(opset=99))):
        save(root / name, name="a.onnx", x=X, y=-X)
        save(root / name, rival, name="b.onnx")
    save(root / "other-json", x=X, y=2 * X)
    write(root / "other-json/data.json", '["cat", "dog"]')
    save(root / "orphans", name="a.onnx", x=X, renamed=X)
    save(root / "orphans", name="b.onnx")
    save(root / "odd name [1] é+&", model(DOUBLE), x=X, y=2 * X)
    return root


@pytest.fixture(scope="module")
def night(fleet, tmp_path_factory):
    return assay.nightly(fleet, tmp_path_factory.mktemp("store"), settings=SETTINGS)


def result_of(run, name):
    (result,) = (result for result in run.models if result.model == name)
    return result


@pytest.mark.parametrize("name", EXPECTED)
def test_each_model_gets_its_verdict(night, name):
    result, (status, compared, words) = result_of(night, name), EXPECTED[name]
    assert (result.status, result.compared) == (status, compared), result.message
    assert words in result.message
    assert bool(result.message) is (status != "pass")


def test_nothing_else_counts_as_a_model_and_the_worst_come_first(night):
    assert sorted(result.model for result in night.models) == sorted(EXPECTED)
    assert (night.models[0].status, night.models[-1].status, night.is_bad) == ("invalid", "pass", True)


def test_a_variant_runs_on_the_inputs_that_fit_it(night):
    owner, variant, unrelated = (
        result_of(night, f"healthy/{name}.onnx") for name in ("model", "model_variant", "unrelated")
    )
    assert variant.examples[0].inputs == owner.examples[0].inputs
    assert unrelated.examples[0].made_up
    assert "does not run on the samples" in unrelated.warnings[0]


@pytest.mark.parametrize("name", ["both-wrong/a.onnx", "twins/b.onnx"])
def test_a_model_alone_is_judged_with_the_others_of_its_folder(fleet, name):
    assert assay.run(fleet / name).status == EXPECTED[name][0]


def test_what_the_runtime_tolerates_is_a_warning(night):
    assert "topological" in result_of(night, "unsorted/model.onnx").warnings[0]
    assert result_of(night, "healthy/model.onnx").warnings == ()


def test_settings_that_match_no_model_are_pointed_out(night):
    assert [warning.partition(" match")[0] for warning in night.warnings] == ["The settings for 'helthy'"]


@pytest.mark.parametrize("cache_size", [0, 2**30], ids=["nothing kept", "all kept"])
def test_s3_gives_the_same_verdicts_and_digests(fleet, night, minio, bucket, cache_size):
    upload(minio, f"{bucket}/fleet", fleet)
    settings = Settings(workers=2, models=SETTINGS.models, cache_size=cache_size)
    run = assay.nightly(f"{bucket}/fleet", f"{bucket}/store", settings=settings)

    def essence(run):
        return [
            (one.model, one.status, one.model_digest, one.contract_digest, one.files) for one in run.models
        ]

    assert essence(run) == essence(night)
    assert assay.load_run(f"{bucket}/store") == run
