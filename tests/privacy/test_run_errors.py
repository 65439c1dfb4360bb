import numpy as np
import pytest

import assay
from tests.fleets import X, model, save


@pytest.mark.parametrize(
    ("node", "shape"),
    [("Gather<axis=1>(x, picks)", 3), ("GatherND(x, picks)", (3, 1)), ("ScatterND(x, picks, x)", (2, 1))],
)
def test_a_run_error_quotes_no_index_that_a_weight_holds(tmp_path, node, shape):
    proto = model(f"(float[2,3] x) => (float[A,B] y) {{ y = {node} }}", picks=np.full(shape, 74732))
    outcome = assay.run(save(tmp_path, proto, x=X))
    assert (outcome.status, "(withheld)" in outcome.message) == ("error", True)
    assert "74732" not in outcome.message
