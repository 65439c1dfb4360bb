"""Which costs count as grown. Only work that differs many times over is really timed here."""

import numpy as np
import pytest
from msgspec.structs import replace

import assay
from assay import Cost, ModelSettings, Provenance, Settings
from assay.fidelity.cost.growth import growth, slower_for_its_bits
from tests.fleets import model, save

MB = 10**6
OLD = Cost(
    load_seconds=0.1,
    warm_seconds=0.01,
    spread_seconds=1e-4,
    busy_seconds=0.01,
    calibration_seconds=1e-4,
    memory_bytes=100 * MB,
    file_bytes=MB,
    work="a",
)


@pytest.mark.parametrize(
    ("changes", "settings", "is_grown"),
    [
        ({"busy_seconds": 0.021, "work": "b"}, {}, True),
        ({"busy_seconds": 0.019, "work": "b"}, {}, False),
        ({"busy_seconds": 0.016, "work": "b"}, {"max_slowdown": 1.5}, True),
        ({"busy_seconds": 0.025}, {}, False),
        ({"busy_seconds": 0.05}, {}, True),
        ({"busy_seconds": 0.025, "provenance": Provenance(runtime="newer")}, {}, True),
        ({"busy_seconds": 0.05, "calibration_seconds": 4e-4, "work": "b"}, {}, False),
        ({"memory_bytes": 210 * MB}, {}, True),
        ({"memory_bytes": 160 * MB}, {}, False),
        ({"memory_bytes": 160 * MB}, {"max_memory_growth": 1.5}, True),
    ],
)
def test_growth(changes, settings, is_grown):
    assert any(growth(OLD, replace(OLD, **changes), ModelSettings(**settings))) == is_grown


def test_tiny_models_are_quiet():
    tiny = replace(OLD, busy_seconds=1e-5, memory_bytes=MB)
    assert not any(growth(tiny, replace(tiny, busy_seconds=9e-4, memory_bytes=20 * MB), ModelSettings()))


def test_a_quantized_model_is_said_to_be_slower_only_beyond_the_spread():
    slower = replace(OLD, warm_seconds=0.02, busy_seconds=0.02)
    assert "2.0 times slower" in next(slower_for_its_bits(OLD, slower))
    assert not any(slower_for_its_bits(OLD, replace(slower, spread_seconds=0.02)))


def wasteful(side):
    """Its output is its input, after a sum of two square matrices."""
    text = """(float[1,4] x) => (float[1,4] y) {
        s = ReduceSum<keepdims=0>(x)  m = Expand(s, shape)  p = Transpose(m)  q = Add(m, p)
        r = ReduceMax<keepdims=0>(q)  n = IsNaN(r)  y = Where(n, r, x)
    }"""
    return model(text, shape=np.array([side, side]))


def test_more_work_and_memory_with_equal_outputs_is_a_regression_until_it_is_accepted(tmp_path):
    def night(**options):
        return assay.nightly(
            tmp_path / "fleet", tmp_path / "store", settings=Settings(workers=1, probes=False), **options
        )

    small = save(tmp_path / "fleet", wasteful(64)).rename(tmp_path / "small.onnx")
    save(tmp_path / "fleet", wasteful(64))
    assert night().models[0].cost.file_bytes == small.stat().st_size
    large = save(tmp_path / "fleet", wasteful(3500))
    (regression,) = night().regressions
    assert (regression.kind, regression.cause) == ("cost", "model")
    assert "times the work" in regression.message
    assert "Its memory went from" in regression.message
    assay.accept(tmp_path / "store")
    assert not night(full=True).regressions
    strict = Settings(probes=False, models={"*": ModelSettings(max_slowdown=2)})
    result = assay.compare(small, large, settings=strict)
    assert (result.status, "times the work" in result.message) == ("fail", True)
    assert result.candidate_cost.memory_bytes > result.baseline_cost.memory_bytes + 40 * MB
