"""What can change a result while the listing of its source stays the same."""

import shutil
from pathlib import Path

import pytest

import assay
from assay.protocol.hashing import digest_file
from assay.storage.store import blob_key
from tests.fleets import X, files_of, save, save_with_data, tar_gz, write
from tests.tasks.cache.test_reuse import W, fresh, linear

pytestmark = pytest.mark.usefixtures("warm_sandboxes")

EXAMPLE = Path(__file__).resolve().parents[3] / "examples" / "kv-cache"


@pytest.fixture
def fleet(tmp_path):
    return tmp_path / "fleet"


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


def statuses(run):
    return {result.model: result.status for result in run.models}


def test_a_model_is_judged_again_once_its_lost_inputs_are_back(fleet, store, tmp_path):
    save(fleet, linear(), x=X)
    blob = store / blob_key(assay.nightly(fleet, store).models[0].examples[0].inputs["x"].digest)
    blob.rename(tmp_path / "backup")
    save(fleet, linear(2 * W), x=X + 1)
    assert (
        "no longer at hand"
        in assay.nightly(fleet, store, settings=assay.Settings(probes=False)).regressions[0].message
    )
    (tmp_path / "backup").rename(blob)
    assert (
        "differs from the accepted one"
        in assay.nightly(fleet, store, settings=assay.Settings(probes=False)).regressions[0].message
    )


def test_an_upload_whose_blobs_are_lost_does_not_go_on_passing(fleet, store):
    model = save(fleet / "cut", linear(), x=X)
    save(fleet / "whole", linear(W.T))
    shutil.copytree(EXAMPLE, fleet / "kv")
    assay.upload(fleet, store, tag="v")
    first, second = (assay.nightly("tag:v", store) for _ in range(2))
    assert (first.is_bad, fresh(second)) == (False, set())

    (store / blob_key(digest_file(model))).write_bytes(b"cut")
    (store / blob_key(digest_file(fleet / "cut/samples.npz"))).unlink()
    assert [fault.runs for fault in assay.verify_store(store).faults] == 2 * [(first.run_id, second.run_id)]
    (store / blob_key(digest_file(EXAMPLE / "objects/token.x.npy"))).unlink()
    run = assay.nightly("tag:v", store)
    assert statuses(run) == {
        "cut/model.onnx": "skipped",
        "kv/workload.json": "skipped",
        "whole/model.onnx": "pass",
    }
    assert fresh(run) == {"cut/model.onnx", "kv/workload.json"}


def test_links_are_followed_anew_and_archives_stand_alone(fleet, store, tmp_path):
    save_with_data(fleet / "moved", linear())
    save_with_data(fleet / "zoo", linear())
    write(
        fleet / "zoo.tar.gz", tar_gz({f"zoo/{name}": data for name, data in files_of(fleet / "zoo").items()})
    )
    shutil.copytree(EXAMPLE, fleet / "kv")
    (fleet / "kv/private").symlink_to(".")
    assert not assay.nightly(fleet, store).is_bad
    (fleet / "moved/weights").rename(tmp_path / "elsewhere")
    (fleet / "moved/weights").symlink_to(tmp_path / "elsewhere")
    run = assay.nightly(fleet, store)
    assert fresh(run) == {"moved/model.onnx", "kv/workload.json"}
    assert statuses(run)["moved/model.onnx"] == "invalid"
