"""Models in ONNX Runtime's own format, in the nightly and in `compare`."""

import numpy as np
import pytest

import assay
from tests.fleets import X, files_of, model, save, save_ort
from tests.history.nights import GOOD, linear

pytestmark = pytest.mark.usefixtures("warm_sandboxes")

ONE = assay.Settings(workers=1)
ROWS = "(int64[2] ids) => (float[2,3] y) { y = Gather(w, ids) }"


def test_a_nightly_judges_them_by_references_and_by_history_and_stores_no_output(tmp_path):
    fleet, store = tmp_path / "fleet", tmp_path / "store"
    save(fleet / "both", linear(), x=X, y=X @ GOOD)
    save_ort(fleet / "both/model.ort", linear(GOOD.T))
    save_ort(fleet / "made-up/net.ort", linear())
    save_ort(fleet / "rows/net.ort", model(ROWS, w=GOOD))
    np.savez(fleet / "rows/io.npz", ids=np.arange(2), y=GOOD[:2])
    first = assay.nightly(fleet, store, settings=ONE)
    assert {one.model: (one.status, one.warnings) for one in first.models} == {
        "both/model.onnx": ("pass", ()),
        "both/model.ort": ("fail", ()),
        "made-up/net.ort": ("pass", ()),
        "rows/net.ort": ("pass", ()),
    }
    save_ort(fleet / "made-up/net.ort", linear(1.01 * GOOD))
    second = assay.nightly(fleet, store, settings=ONE)
    assert [(one.model, one.kind) for one in second.regressions] == [("made-up/net.ort", "drift")]
    assert not any(GOOD[0].tobytes() in content for content in files_of(store).values())


def test_compare_takes_one_on_either_side_and_locates_nothing(tmp_path):
    plain, same = save(tmp_path / "a", linear()), save_ort(tmp_path / "b/model.ort", linear())
    assert assay.compare(same, plain).status == "pass"
    compared = assay.compare(plain, save_ort(tmp_path / "c/model.ort", linear(GOOD.T)), locate=True)
    assert (compared.status, "has no ONNX graph" in compared.warnings[0]) == ("fail", True)
    with pytest.raises(assay.UsageError, match="no ONNX graph to trace"):
        assay.trace(same)
