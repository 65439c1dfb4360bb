"""Models with external data, laid out as huggingface_hub 2.8 caches them."""

import hashlib
import os

import numpy as np
import onnx
import onnxruntime
import pytest
from packaging.version import Version

import assay
from assay.errors import InvalidModelError, UnsupportedModelError
from assay.formats.onnx_file import open_model
from assay.runtime.engines import load
from assay.runtime.target import Target
from tests.fleets import X, files_of, model, save_with_data, write

WEIGHT = np.arange(12, dtype=np.float32).reshape(3, 4)
MATMUL = "(float[N,3] x) => (float[N,4] y) { y = MatMul(x, w) }"
GRAPH, DATA = "model.onnx", "model.onnx_data"


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.symlink_to(os.path.relpath(target, path.parent))


def cached(hub, shared, repository="models--a--b"):
    """The model's path. A file that is named in `shared` lies in the blobs of the whole cache."""
    folder = hub / repository / "snapshots" / ("0" * 40) / "onnx"
    save_with_data(folder, model(MATMUL, w=WEIGHT), DATA)
    np.savez(folder / "samples.npz", x=X, y=X @ WEIGHT)
    for name, content in files_of(folder).items():
        digest = hashlib.sha256(content).hexdigest()
        blob = write(hub / repository / "blobs" / digest, content)
        if name in shared:
            link(blob, write(hub / "blobs" / digest[:2] / digest, content))
            write(hub / "blobs" / digest[:2] / f"{digest}.refs", f"{repository}/blobs/{digest}\n")
            write(hub / "blobs/.huggingface-shared-blobs", "1\n")
        link(folder / name, blob)
    return folder / GRAPH


def test_a_model_passes_whichever_of_its_files_the_cache_shares(tmp_path):
    for name, shared in {"both": [GRAPH, DATA], "data": [DATA], "graph": [GRAPH], "none": []}.items():
        cached(tmp_path / "hub", shared, f"models--a--{name}")
    run = assay.nightly(tmp_path / "hub", tmp_path / "store", settings=assay.Settings(workers=1))
    assert [(one.status, one.compared) for one in run.models] == 4 * [("pass", True)]


@pytest.mark.parametrize(
    "target",
    [
        "token",
        "hub/token",
        "hub/blobs/token",
        "hub/blobs/ab/token",
        f"hub/blobs/ab/{'c' * 64}",
        f"hub/models--c--d/blobs/{'c' * 64}",
        f"other/blobs/cc/{'c' * 64}",
    ],
)
def test_a_link_from_a_snapshot_to_anywhere_else_is_refused(tmp_path, target):
    path = cached(tmp_path / "hub", [GRAPH, DATA])
    link(path.with_name(DATA), write(tmp_path / target, WEIGHT.tobytes()))
    with pytest.raises(InvalidModelError, match="link to outside"):
        open_model(path)


def test_only_a_cached_model_may_link_to_the_shared_blobs(tmp_path):
    with pytest.raises(InvalidModelError, match="link to outside"):
        open_model(cached(tmp_path, [DATA], repository="models"))


def test_a_path_in_the_model_may_not_climb_even_to_its_own_blob(tmp_path):
    path = cached(tmp_path, [GRAPH, DATA])
    proto = onnx.load(path, load_external_data=False)
    (location,) = [entry for entry in proto.graph.initializer[0].external_data if entry.key == "location"]
    location.value = os.path.relpath(path.with_name(DATA).resolve(), path.parent)
    with pytest.raises(InvalidModelError, match=r"is at '\.\./.*outside the model's folder"):
        open_model(write(path, proto))


def test_a_runtime_that_does_not_know_the_shared_blobs_does_not_condemn_the_model(tmp_path):
    """ONNX Runtime 1.24 to 1.31 refuse those as later ones refuse any other link out of the folder."""
    if Version(onnxruntime.__version__) < Version("1.24"):
        pytest.skip("this ONNX Runtime follows every link")
    with pytest.raises(UnsupportedModelError, match="does not follow the link"):
        load(cached(tmp_path, [DATA], repository="models"), Target())
