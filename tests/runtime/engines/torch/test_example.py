"""The bundle in examples/torch-graph, and what its README says of it."""

import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from assay.protocol.bundle import read_bundle
from assay.protocol.workload import load_workload
from assay.rules.check import check_bundle
from assay.runtime.engines.torch import compile_torch_graph

EXAMPLE = Path(__file__).resolve().parents[4] / "examples" / "torch-graph"


def test_the_references_are_what_the_readme_computes(monkeypatch):
    monkeypatch.chdir(EXAMPLE)
    computed = {"np": np}
    exec(re.search(r"```python\n(.*?)```", Path("README.md").read_text(), re.S)[1], computed)
    for name in ("peak", "place"):
        assert_allclose(np.load(f"objects/{name}.npy"), computed[name], rtol=1e-6)


def test_the_bundle_is_valid():
    assert not check_bundle(read_bundle(EXAMPLE)).findings


@pytest.mark.usefixtures("torch")
def test_the_graph_gives_its_references():
    workload = load_workload(read_bundle(EXAMPLE))
    document = workload.graphs["peaks.graph.json"]
    graph = compile_torch_graph(workload.request, document, None, allow_inline_source=False)
    results = graph({"x": np.load(EXAMPLE / "objects/x.npy"), "gain": np.full(4, 1.5, np.float32)})
    for name in ("peak", "place"):
        assert_allclose(results[name], np.load(EXAMPLE / f"objects/{name}.npy"), atol=1e-5, strict=True)
