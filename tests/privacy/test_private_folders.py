"""Nothing in a bundle's private/ is a model or a sample of the fleet, whatever path leads to it."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import assay
from tests import fleets
from tests.fleets import files_of, write
from tests.privacy import forms
from tests.privacy.marks import Marks

pytestmark = pytest.mark.usefixtures("warm_sandboxes")

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "kv-cache"
ALONE = assay.Settings(workers=1)


@pytest.fixture
def marks():
    return Marks(1)


def bundle_at(folder):
    return shutil.copytree(EXAMPLE, folder)


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.symlink_to(target)


def test_private_files_are_found_by_no_path(tmp_path, marks):
    fleet, outside = tmp_path / "fleet", bundle_at(tmp_path / "outside")
    bundle = bundle_at(fleet / "bundle")
    for place in ("private/original", "private/a/b/c", "Private/other", "objects/old"):
        forms.save_original(bundle / place, marks, place)
    bundle_at(bundle / "private/inner")
    forms.save_original(outside / "private/original", marks, "outside")
    link(fleet / "into", outside / "private/original")
    link(fleet / "sample link/samples.npz", outside / "private/original/samples.npz")
    fleets.save(fleet / "sample link")
    fleets.save(fleet / "hard link")
    (fleet / "hard link/samples.npz").hardlink_to(bundle / "private/original/samples.npz")
    forms.save_original(fleet / "vault", marks, "vault")
    link(bundle_at(fleet / "linking") / "private", "../vault")
    fleets.save(fleet / "private/ordinary")
    packed = forms.packed(files_of(bundle / "private/original"), "gz")
    members = {"private/a.tgz": packed, "private/cut.zip": b"PK", "alias.tgz": Path("private/a.tgz")}
    write(fleet / "packed.tgz", fleets.tar_gz(files_of(EXAMPLE) | members))

    run = assay.nightly(fleet, tmp_path / "store", settings=ALONE)
    assert {result.model: result.status for result in run.models} == dict.fromkeys(
        [
            *(f"{name}/workload.json" for name in ("bundle", "linking", "packed.tgz")),
            *(f"{name}/model.onnx" for name in ("sample link", "hard link", "private/ordinary")),
        ],
        "pass",
    )
    assert marks.found_under(tmp_path / "store") == {}
    for path in ("sample link/samples.npz", "hard link/samples.npz", "into/model.onnx", "vault/model.onnx"):
        assert any(warning.startswith(f"{path} is also a file of") for warning in run.warnings)


def test_on_s3_a_copy_is_no_link_and_a_private_prefix_is_no_source(tmp_path, marks, minio, bucket):
    fleet = tmp_path / "fleet"
    original = forms.save_original(bundle_at(fleet / "bundle") / "private/original", marks, "original")
    write(fleet / "copy/model.onnx", original.read_bytes())
    fleets.upload(minio, f"{bucket}/fleet", fleet)
    run = assay.nightly(f"{bucket}/fleet", tmp_path / "store", settings=ALONE)
    assert [result.model for result in run.models] == ["bundle/workload.json", "copy/model.onnx"]
    with pytest.raises(assay.UsageError, match="private to its bundle"):
        assay.nightly(f"{bucket}/fleet/bundle/private/original", tmp_path / "store", settings=ALONE)
    assert marks.found_under(tmp_path / "store") == {}


def test_a_private_folder_can_be_run_but_is_no_source(tmp_path, marks):
    original = forms.save_original(bundle_at(tmp_path / "bundle") / "private/original", marks, "original")
    link(tmp_path / "alias", original.parent)
    for source in ("bundle/private", "bundle/private/original", "alias"):
        with pytest.raises(assay.UsageError, match="private to its bundle"):
            assay.nightly(tmp_path / source, tmp_path / "store", settings=ALONE)
    assert assay.run(original.parent).compared


def test_an_object_that_is_a_private_file_is_not_published(tmp_path, marks):
    fleet, name, stated = tmp_path / "fleet", "notes.npy", {"role": "evidence", "format": "bytes/text/plain"}
    for way in ("in", "out", "to another", "from another"):
        forms.add_object(bundle_at(fleet / way), name, marks.numbers(way, 4).tobytes(), **stated)
    other = bundle_at(fleet / "other")
    for way, private in {"in": fleet / "in/private/a.npy", "to another": other / "private/a.npy"}.items():
        write(private, (fleet / way / "objects" / name).read_bytes())
        link(fleet / way / "objects" / name, private)
    link(fleet / "out/private/a.npy", fleet / "out/objects" / name)
    link(other / "private/b.npy", fleet / "from another/objects" / name)
    run = assay.nightly(fleet, tmp_path / "store", settings=ALONE)
    refused = {result.model.split("/")[0] for result in run.models if "by a link" in result.message}
    assert refused == {"in", "out", "to another"}
    assert any("from another/objects/notes.npy" in warning for warning in run.warnings)
    assert len(assay.upload(fleet, tmp_path / "store", exclude="private/").failures) == 4
    assert marks.found_under(tmp_path / "store") == {}


def test_external_data_in_a_private_folder_is_not_published_with_the_weights(tmp_path, marks):
    bundle = bundle_at(tmp_path / "fleet/bundle")
    fleets.save_with_data(bundle, forms.initializer(marks, "private"), "private/weights.bin")
    fleets.save_with_data(tmp_path / "fleet/plain", forms.initializer(marks, "public"))
    settings = assay.Settings(workers=1, publish_weights=True)
    run = assay.nightly(tmp_path / "fleet", tmp_path / "store", settings=settings)
    assert [result.status for result in run.models] == ["pass"] * 3
    assert marks.labels_under(tmp_path / "store") == {"public"}


def test_an_upload_leaves_deeper_objects_behind(tmp_path, marks):
    write(bundle_at(tmp_path / "bundle") / "objects/old/w.bin", marks.numbers("old", 4).tobytes())
    result = assay.upload(tmp_path / "bundle", tmp_path / "store")
    assert (result.failures, "objects/old/w.bin" in result.warnings[0]) == ((), True)
    assert marks.found_under(tmp_path / "store") == {}


def test_an_ordinary_bundle_is_published_whole(tmp_path, marks):
    fleet = tmp_path / "fleet"
    forms.bundle_of(forms.function(marks, "weights"), fleet / "imported")
    np.savez(bundle_at(fleet / "written") / "unrelated.npz", x=fleets.X)
    assert not assay.upload(fleet, tmp_path / "uploaded").failures
    assay.nightly(fleet, tmp_path / "store", settings=ALONE)
    objects = {path.read_bytes() for path in fleet.glob("*/objects/*")}
    for store in ("store", "uploaded"):
        assert objects <= set(files_of(tmp_path / store).values())
