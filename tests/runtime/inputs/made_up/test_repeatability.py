import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

from assay.protocol.seeds import derive_seed
from assay.runtime.inputs.generators import uniform
from tests import fleets
from tests.runtime.inputs.made_up.trials import made_up, model, weights

MIXED = """(float[a,b] x, float[c,d] z, float[e,f] u, int64[a,g] ids, string[h] words) => (float[] y) {
    joined = Concat<axis = 1>(x, z)  product = Mul(joined, u)  y = Reshape(product, sevens)
    rows = Gather(table, ids)
    codes = ai.onnx.ml.LabelEncoder<keys_strings = ["p", "q", "r", "s"], values_int64s = [1, 2, 3, 4]>(words)
}"""
CHILD = """
import pickle, sys
from pathlib import Path
from assay.formats.onnx_file import open_model
from assay.runtime.inputs.made_up import make_up_inputs
sys.stdout.buffer.write(pickle.dumps(make_up_inputs(open_model(Path(sys.argv[1]))).values))
"""


@pytest.mark.parametrize("hash_seed", ["1", "2"])
def test_another_process_makes_the_same_values_also_from_external_data(tmp_path, hash_seed):
    proto = model(MIXED, sevens=[-1, 77], table=weights(9, 2))
    here = made_up(proto)
    command = [sys.executable, "-c", CHILD, fleets.save_with_data(tmp_path, proto)]
    environment = os.environ | {"PYTHONHASHSEED": hash_seed}
    there = subprocess.run(command, env=environment, capture_output=True, check=True).stdout
    np.testing.assert_equal(pickle.loads(there), here)


def test_values_depend_on_the_inputs_name_so_variants_of_a_model_share_them():
    plain = made_up(model("(float[N,3] x, float[N,3] z) => (float[] y) { y = Add(x, z) }"))
    variant = made_up(model("(float[N,3] z, float[N,3] x) => (float[] y) { r = Relu(x) y = Sub(r, z) }"))
    np.testing.assert_equal(plain, variant)
    assert (plain["x"] != plain["z"]).all()
    expected = uniform([2, 3], np.float32, seed=derive_seed(0, "x"), lower=-1, upper=1)
    np.testing.assert_array_equal(plain["x"], expected)
