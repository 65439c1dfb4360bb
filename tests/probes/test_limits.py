"""A probe that breaks a limit is left out. Made-up inputs that do are the model's own fault."""

import subprocess
import sys

import numpy as np

import assay
from assay import Settings
from tests.fleets import ENDLESS, X, model, save

# It needs 40 MB for each row after the third.
GREEDY = """(float[N,3] x) => (float[N,3] y) {
    n = Shape<end=1>(x) extra = Sub(n, three) more = Max(extra, none) size = Mul(more, much)
    big = Expand(unit, size) sum = ReduceSum(big) nothing = Sub(sum, sum) y = Add(x, nothing)
}"""
SIZES = {"three": [3], "none": [0], "much": [10**7]}


def test_a_probe_over_the_memory_limit_is_left_out_and_said_to_be(tmp_path):
    sizes = {name: np.array(value) for name, value in SIZES.items()}
    save(tmp_path / "fleet", model(GREEDY, unit=np.float32([1]), **sizes), x=X, y=X)
    assay.nightly(tmp_path / "fleet", tmp_path / "store", settings=Settings(workers=1))
    tight = Settings(workers=1, memory_limit=400 * 10**6)
    run = assay.nightly(tmp_path / "fleet", tmp_path / "store", settings=tight)
    (result,) = run.models
    assert (run.exit_code, result.probes_left_out) == (0, {"probe(N=17)": "limit"})
    assert "probe(N=17) was left out, since the model went over its memory limit" in result.warnings[0]
    assert "probe(N=3)" in [one.name for one in result.examples]


def test_an_endless_loop_on_made_up_inputs_is_an_error(tmp_path):
    run = assay.run(save(tmp_path, model(ENDLESS)), settings=Settings(timeout=0.5))
    assert (run.status, "timed out" in run.message) == ("error", True)


def test_a_night_with_nothing_to_run_is_spared_the_import_of_the_checks():
    code = "import sys, assay.flows.nightly; sys.exit(bool({'onnx_ir', 'assay.rules'} & {*sys.modules}))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
