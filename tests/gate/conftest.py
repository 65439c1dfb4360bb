import shutil

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import quantize_dynamic

import assay
from tests.fleets import X, model, save, save_with_data, write
from tests.gate.padding import NEGATIVE, padded_pool
from tests.history.nights import GOOD, UNRELATED, Shell, linear

SETTINGS = assay.Settings(workers=1)


@pytest.fixture(scope="session")
def accepted(tmp_path_factory):
    """A fleet with every kind of file that a result rests on, and its store after two nights."""
    fleet, store = (root := tmp_path_factory.mktemp("gate")) / "fleet", root / "store"
    save(fleet / "plain", linear())
    save(fleet / "sampled", linear(), x=X, y=X @ GOOD)
    save(fleet / "found", linear())
    np.savez(fleet / "found/io.npz", x=X, y=X @ GOOD)
    save_with_data(fleet / "external", linear())
    rows = np.random.default_rng(0).normal(size=(60, 3)).astype(np.float32)
    save(fleet / "labelled", linear())
    np.savez(fleet / "labelled/test.npz", x=rows, labels=(rows @ GOOD).argmax(1))
    wide = np.random.default_rng(1).normal(size=(3, 64)).astype(np.float32)
    save(fleet / "pair", model("(float[N,3] x) => (float[N,64] y) { y = MatMul(x, w) }", w=wide))
    quantize_dynamic(onnx.load(fleet / "pair/model.onnx"), fleet / "pair/model_int8.onnx")
    save(fleet / "pool", padded_pool(), x=NEGATIVE)
    assay.import_model(fleet / "sampled/model.onnx", fleet / "bundle")
    save(fleet / "failing", linear(GOOD * 1.1), x=X, y=X @ GOOD)
    write(fleet / "invalid/model.onnx", "no model")
    save(fleet / "drifted", linear())
    save(fleet / "gone", linear())
    assay.nightly(fleet, store, settings=SETTINGS)
    save(fleet / "drifted", linear(GOOD + UNRELATED / 10))
    shutil.rmtree(fleet / "gone")
    assay.nightly(fleet, store, settings=SETTINGS)
    return fleet, store


@pytest.fixture
def checkout(accepted, tmp_path):
    """A copy, whose files have new times."""
    return shutil.copytree(accepted[0], tmp_path / "checkout", copy_function=shutil.copy)


@pytest.fixture
def gate(accepted, checkout):
    return lambda settings=SETTINGS, **more: assay.gate(checkout, accepted[1], settings=settings, **more)


@pytest.fixture
def shell(accepted, capsys, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    return Shell(accepted[1], capsys)
