"""A bundle is checked, its private values stay behind, and its stored form is the same workload."""

import json
import shutil
from pathlib import Path

import pytest

import assay
from assay.storage.store import Store
from tests import fleets
from tests.fleets import files_of, write
from tests.storage.trees import keys_in, true_blobs

EXAMPLE = Path(__file__).resolve().parents[3] / "examples" / "kv-cache"
SECRET = b"a private weight"


@pytest.fixture
def bundle(tmp_path):
    folder = shutil.copytree(EXAMPLE, tmp_path / "fleet" / "kv")
    write(folder / "private" / "deep" / "w.npy", SECRET)
    return folder


def edit(bundle, **changes):
    request = json.loads((bundle / "workload.json").read_text())
    write(bundle / "workload.json", json.dumps(request | changes))


def test_the_stored_request_passes_the_check_with_the_same_contract(bundle, location, tmp_path):
    write(bundle / "objects" / "stray.npy", SECRET + b" in the wrong place")
    result, written = assay.upload(bundle, location), assay.check(bundle)
    assert not any(SECRET in blob for blob in true_blobs(location))
    assert [("private/" in text, "stray.npy" in text) for text in result.warnings] == [
        (True, False),
        (False, True),
    ]
    assay.download(result.manifest, location, tmp_path / "out")
    stored = assay.check(tmp_path / "out", store=location)
    assert (stored.findings, stored.contract_digest) == ((), written.contract_digest)
    assert stored.example_digests == written.example_digests
    assert list(files_of(tmp_path / "out")) == ["README.md", "objects/empty.bin", "workload.json"]
    files = json.loads(Store.open(location).read_blob(result.bundles[0].workload))["files"].values()
    assert {(file["role"], "location" in file) for file in files} == {("model", False), ("sample", True)}
    assert assay.upload(tmp_path / "out", location).manifest == result.manifest


@pytest.mark.parametrize("names", [["workload.json"], ["objects", "private", "workload.json"]])
def test_a_bundle_named_by_its_parts_is_still_a_bundle(bundle, tmp_path, names):
    result = assay.upload([bundle / name for name in names], tmp_path / "store")
    assert result.manifest == assay.upload(bundle, tmp_path / "store", exclude="README.md").manifest
    assert SECRET not in true_blobs(tmp_path / "store")


def test_private_files_stay_behind_even_without_their_request(bundle, tmp_path):
    assay.upload(bundle.parent, tmp_path / "store", include=["*.npy"])
    assert SECRET not in true_blobs(tmp_path / "store")
    with pytest.raises(assay.UsageError, match="private to its bundle"):
        assay.upload(bundle / "private" / "deep" / "w.npy", tmp_path / "store")


@pytest.mark.parametrize("target", ["private", "private/deep/w.npy"])
def test_a_link_does_not_carry_a_private_file_along(bundle, tmp_path, target):
    write(tmp_path / "other" / "public.bin", b"public")
    (tmp_path / "other" / "alias").symlink_to(bundle / target)
    result = assay.upload(tmp_path / "other", tmp_path / "store")
    assert [file.path for file in result.files] == ["public.bin"]
    assert "private/" in result.warnings[0]
    assert SECRET not in true_blobs(tmp_path / "store")


@pytest.mark.parametrize("moved", ["private", "private/deep/w.npy"])
def test_private_files_stay_behind_when_they_are_links_themselves(bundle, tmp_path, moved):
    fleet, store = bundle.parent, tmp_path / "store"
    (bundle / moved).rename(fleet / "vault")
    (bundle / moved).symlink_to(fleet / "vault")
    write(tmp_path / "other" / "public.bin", b"public")
    (tmp_path / "other" / "folder").symlink_to("../fleet/kv/private")
    (tmp_path / "other" / "file").symlink_to("../fleet/kv/private/deep/w.npy")
    for named in (bundle / "private", bundle / "private/deep/w.npy"):
        with pytest.raises(assay.UsageError, match="private to its bundle"):
            assay.upload(named, store)
    for named in (fleet, tmp_path / "other"):
        assert "private/" in assay.upload(named, store).warnings[0]
    assert SECRET not in true_blobs(store)


def test_a_bundle_on_s3_is_stored_like_one_on_disk(bundle, minio, bucket, tmp_path):
    fleets.upload(minio, f"{bucket}/kv", bundle)
    assert (
        assay.upload(f"{bucket}/kv", tmp_path / "a").manifest == assay.upload(bundle, tmp_path / "b").manifest
    )
    assert true_blobs(tmp_path / "a") == true_blobs(tmp_path / "b")


@pytest.mark.parametrize(
    ("spoil", "options", "cause"),
    [
        (lambda bundle: write(bundle / "objects/token.x.npy", b"short"), {}, "FILE_SIZE_MISMATCH"),
        (lambda bundle: write(bundle / "workload.json", "[1"), {}, "JSON."),
        (lambda bundle: write(bundle / "workload.json", "[]"), {}, "SCHEMA."),
        (lambda _: None, {"exclude": "token.*"}, "a bundle goes whole"),
        (lambda _: None, {"settings": assay.Settings(publish_samples=False)}, "publish_samples"),
    ],
)
def test_a_refused_bundle_stores_none_of_its_files(bundle, tmp_path, spoil, options, cause):
    spoil(bundle)
    (failure,) = assay.upload(bundle, tmp_path / "store", **options).failures
    assert (failure.path, failure.invalid, cause in failure.message) == ("workload.json", True, True)
    assert true_blobs(tmp_path / "store") == {(bundle / "README.md").read_bytes()}
    assert keys_in(tmp_path / "store", "revisions") == []


def test_where_stored_locations_are_forbidden_every_file_travels(bundle, tmp_path):
    settings = assay.Settings(allow_stored=False)
    assay.download(
        assay.upload(bundle, tmp_path / "s", settings=settings).manifest, tmp_path / "s", tmp_path / "out"
    )
    assert (
        assay.check(tmp_path / "out", settings=settings).revision_digest
        == assay.check(bundle).revision_digest
    )


def test_other_content_under_a_used_version_is_refused(bundle, location):
    first = assay.upload(bundle, location).bundles[0]
    edit(bundle, note="edited")
    (failure,) = assay.upload(bundle, location).failures
    assert first.revision_digest in failure.message
    edit(bundle, version="r2", previous=first.revision_digest)
    assert assay.upload(bundle, location).bundles[0].version == "r2"


@pytest.mark.parametrize("order", [("upload", "folder", "tag"), ("folder", "upload", "tag")], ids="-".join)
def test_an_upload_and_a_nightly_of_one_bundle_share_its_version(bundle, tmp_path, order):
    store, digests = tmp_path / "store", set()
    for step in order:
        if step == "upload":
            digests.add(assay.upload(bundle.parent, store, tag="fleet").bundles[0].revision_digest)
        else:
            (result,) = assay.nightly("tag:fleet" if step == "tag" else bundle.parent, store).models
            assert (result.status, result.compared, result.warnings) == ("pass", True, ())
            digests.add(result.revision_digest)
    assert digests == {assay.check(bundle).revision_digest}
