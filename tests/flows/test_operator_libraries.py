"""Libraries of custom operators, with the one of onnxruntime-extensions."""

import shutil
from importlib.metadata import files

import numpy as np
import pytest

import assay
from assay import Settings
from tests.fleets import model, save

pytestmark = pytest.mark.usefixtures("warm_sandboxes")

LIBRARY = next(file.locate() for file in files("onnxruntime-extensions") if file.suffix == ".so")
W = np.float32([[0.3, 1.7], [2.9, -4.1]])
EXPECTED = {"x": W, "y": np.linalg.inv(W @ W)}


def inverting(weight=W):
    text = "(float[2,2] x) => (float[2,2] y) { h = MatMul(x, w) y = ai.onnx.contrib.Inverse(h) }"
    return model(text, imports=', "ai.onnx.contrib" : 1', w=weight)


def test_a_library_is_loaded_only_when_named_and_counts_by_its_content(tmp_path):
    fleet, store = tmp_path / "fleet", tmp_path / "store"
    save(fleet, inverting(), **EXPECTED)
    library = shutil.copy(LIBRARY, fleet / "ops.so")

    def night(*libraries):
        return assay.nightly(fleet, store, settings=Settings(workers=1, operator_libraries=libraries)).models[
            0
        ]

    unnamed = night()
    assert (unnamed.status, "operator_libraries" in unnamed.message) == ("unsupported", True)
    assert [(one.status, one.cached) for one in (night(library), night(library))] == [
        ("pass", False),
        ("pass", True),
    ]
    with library.open("ab") as file:
        file.write(b"\0")
    assert not night(library).cached


def test_it_reaches_the_sessions_that_trace_and_locate(tmp_path):
    settings, right = Settings(operator_libraries=[LIBRARY]), save(tmp_path / "a", inverting(), **EXPECTED)
    assert len(assay.trace(right, settings=settings).nodes) == 2
    compared = assay.compare(right, save(tmp_path / "b", inverting(W.T)), settings=settings, locate=True)
    assert (compared.status, compared.located.op_type) == ("fail", "MatMul")


def test_it_reaches_both_sides_of_a_target(tmp_path):
    settings = Settings(
        operator_libraries=[LIBRARY], targets={"plain": assay.TargetSettings(optimizer="off")}
    )
    assert assay.run(save(tmp_path, inverting(), **EXPECTED), settings=settings).targets[0].status == "pass"


def test_a_library_that_does_not_load_is_no_verdict_on_a_model(tmp_path):
    with pytest.raises(assay.UsageError, match=r"absent\.so cannot be loaded"):
        assay.run(save(tmp_path), settings=Settings(operator_libraries=[tmp_path / "absent.so"]))
