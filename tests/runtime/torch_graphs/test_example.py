"""The bundle in examples/torch-graph, and what its README says of it."""

import re
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose

EXAMPLE = Path(__file__).resolve().parents[3] / "examples" / "torch-graph"


def test_the_references_are_what_the_readme_computes(monkeypatch):
    monkeypatch.chdir(EXAMPLE)
    computed = {"np": np}
    exec(re.search(r"```python\n(.*?)```", Path("README.md").read_text(), re.S)[1], computed)
    for name in ("peak", "place"):
        assert_allclose(np.load(f"objects/{name}.npy"), computed[name], rtol=1e-6)
