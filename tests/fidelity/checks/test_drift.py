import ml_dtypes
import numpy as np
import pytest

from assay.fidelity.history.accepted import as_accepted
from assay.fidelity.history.causes import explain, group_by_event
from assay.fidelity.history.regressions import judge_history
from assay.fidelity.metrics.tolerances import sketch_of
from assay.fidelity.results import ModelResult, Provenance, Status
from tests.fidelity.diffs import by_sketch, by_value


@pytest.mark.parametrize(
    ("new", "old"),
    [
        (np.float32([1, 2]), np.float32([2, 1])),
        (np.float32([1, np.nan]), np.float32([1, 0])),
        (np.float32([np.inf]), np.float32([-np.inf])),
        (np.float32([[1, 2]]), np.float32([1, 2])),
        (np.float32([1e-3]), np.float32([0])),
        (np.int64([2**62 + 1]), np.int64([2**62])),
        (np.array(["a", "b"], object), np.array(["ab", ""], object)),
        (np.complex64([1j]), np.complex64([1])),
        (np.array([1, 3], ml_dtypes.bfloat16), np.array([1, 2], ml_dtypes.bfloat16)),
        ([np.float32([1])], [np.float32([1])] * 2),
        ([{"a": np.float32([1]), "b": np.float32([0])}], [{"a": np.float32([1]), "c": np.float32([0])}]),
        (None, np.float32([])),
    ],
)
def test_values_and_sketches_see_the_same_changes(new, old):
    assert by_value(new, old, {}).is_breach
    assert by_sketch(new, sketch_of(old, {}), {}).is_breach
    assert not by_value(old, old, {}).is_breach
    assert not by_sketch(old, sketch_of(old, {}), {}).is_breach


@pytest.mark.parametrize("mask", [-1e4, -1e9, np.finfo(np.float32).min])
def test_a_mask_over_most_of_an_output_does_not_hide_the_rest(mask):
    old, new = (np.float32([logit, 0, 0, 0]) + np.float32([0, mask, mask, mask]) for logit in (0.5, 0.6))
    assert by_value(new, old, {}).is_breach
    assert not by_value(np.nextafter(old, 0), old, {}).is_breach


def test_one_huge_element_does_not_hide_the_rest():
    masked = np.float32([-1e9, 0.5, 0.25, 0.75])
    assert by_value(masked * np.float32([1, 1, 1.02, 1]), masked, {}).is_breach
    assert not by_value(masked * np.float32([1, 1, 1.02, 1]), masked, {"rtol": 0.05}).is_breach


def result(model="m", drift="", **provenance):
    known = {"model": "a", "samples": "s", "runtime": "ONNX Runtime 1.20.1", "device": "cpu (x86_64 avx2)"}
    return ModelResult(
        model=model, status=Status.PASS, drift=drift, provenance=Provenance(**known | provenance)
    )


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({}, "unknown"),
        ({"samples": "t"}, "unknown"),
        ({"device": "cpu (x86_64 avx2 avx512f)"}, "device"),
        ({"device": "cuda", "runtime": "ONNX Runtime 1.32.0"}, "runtime"),
    ],
)
def test_the_cause_of_drift(changes, cause):
    assert explain("drift", result(), result().provenance, result(**changes), "then")[0] == cause


def test_one_upgrade_is_one_event():
    names = [f"m{number}" for number in range(40)]
    history = {name: as_accepted("first", result(name)) for name in [*names, "gone"]}
    tonight = [result(name, "It moved.", runtime="ONNX Runtime 1.32.0") for name in names]
    events = group_by_event(judge_history(history, "second", tonight)[1])
    assert [len(event) for event in events] == [40, 1]
    assert events[0][0].event == "the runtime went from ONNX Runtime 1.20.1 to ONNX Runtime 1.32.0"
