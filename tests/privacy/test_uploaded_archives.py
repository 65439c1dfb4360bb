"""An upload refuses an archive with a bundle's private values, and stores any other as it is."""

import gzip
import lzma
import random
from pathlib import Path

import pytest

import assay
from tests import fleets
from tests.fleets import files_of
from tests.privacy import forms
from tests.privacy.forms import packed, under
from tests.privacy.marks import Marks
from tests.storage.trees import plant, true_blobs

PUBLIC = files_of(Path(__file__).resolve().parents[2] / "examples" / "kv-cache")
NOISE = random.Random(0).randbytes(20_000)
BUNDLE = {"private/deep/w.npy": NOISE} | PUBLIC
FORMS = ("tar", "gz", "bz2", "xz", "zip")


def nested(data, depth):
    return data if depth == 0 else nested(packed({"inner": data}, FORMS[depth % len(FORMS)]), depth - 1)


REFUSED = {
    **{f"bundle.{form}": packed(under("a/bundle/", BUNDLE), form) for form in FORMS},
    **{f"cut.{form}": packed(BUNDLE, form)[:10_000] for form in ("tar", "gz", "xz", "zip")},
    "cut between members.tar": packed(BUNDLE, "tar")[: 512 + 20_480],
    "joined.tar": packed({"a": b"a"}, "tar") + packed(BUNDLE, "tar"),
    "dots.tgz": packed(under("./", BUNDLE), "gz"),
    "absolute.tgz": packed(under("/srv/", BUNDLE), "gz"),
    "windows.zip": packed(
        {name.replace("/", "\\"): data for name, data in under("b/", BUNDLE).items()}, "zip"
    ),
    "capitals.zip": packed(PUBLIC | {"Private/w.npy": NOISE}, "zip"),
    "broken request.zip": packed(BUNDLE | {"workload.json": b"{"}, "zip"),
    "linked folder.tgz": fleets.tar_gz(PUBLIC | {"vault/w.npy": NOISE, "private": Path("vault")}),
    "linked file.tgz": fleets.tar_gz(PUBLIC | {"w.npy": NOISE, "private/w.npy": Path("../w.npy")}),
    "deep/no extension": nested(packed(BUNDLE, "zip"), 5),
    "too deep": nested(b"", 12),
    "bundle.zip.gz": gzip.compress(packed(BUNDLE, "zip")),
    "bundle.tar.lzma": lzma.compress(packed(BUNDLE, "tar"), lzma.FORMAT_ALONE),
}
ORDINARY = {
    **{f"public.{form}": packed(PUBLIC | {"private/.gitkeep": b""}, form) for form in FORMS},
    **{f"cut.{form}": packed({"w.npy": NOISE}, form)[:10_000] for form in FORMS},
    "no bundle.zip": packed({"private/notes": NOISE, "b/workload.json": PUBLIC["workload.json"]}, "zip"),
    "another tool.tgz": packed({"workload.json": b'{"threads": 4}'}, "gz"),
    "link to nothing here.tgz": fleets.tar_gz(PUBLIC | {"private": Path("/srv/vault")}),
    "linked objects.tgz": fleets.tar_gz(
        {name.replace("objects/", "blobs/"): data for name, data in PUBLIC.items()}
        | {"objects": Path("blobs")}
    ),
    "table.csv.gz": gzip.compress(b"private/,workload.json\n"),
    "nested": nested(NOISE, 5),
    "empty.zip": b"",
    **{f"lookalike {number}": magic + NOISE for number, magic in enumerate([b"BZh", b"\x1f\x8b", b"]\0\0"])},
}


@pytest.mark.parametrize(("source", "cache_size"), [("disk", 0), ("s3", 0), ("s3", 2**30)])
def test_only_the_archives_with_private_values_are_refused(tmp_path, request, source, cache_size):
    tree = plant(tmp_path / "tree", under("refused/", REFUSED) | under("ordinary/", ORDINARY))
    if source == "s3":
        fleets.upload(
            request.getfixturevalue("minio"), url := f"{request.getfixturevalue('bucket')}/tree", tree
        )
        tree = url
    result = assay.upload(tree, tmp_path / "store", settings=assay.Settings(cache_size=cache_size))
    assert {one.path: one.invalid for one in result.failures} == dict.fromkeys(
        under("refused/", REFUSED), True
    )
    assert (result.manifest, true_blobs(tmp_path / "store")) == (None, set(ORDINARY.values()))


def test_a_large_archive_on_s3_is_checked_though_it_is_not_kept(tmp_path, minio, bucket):
    filler = {"filler": bytes(9 << 20)}
    files = {"a": packed(filler | BUNDLE, "tar"), "b": packed(filler, "tar")}
    fleets.upload(minio, f"{bucket}/tree", plant(tmp_path / "tree", files))
    result = assay.upload(f"{bucket}/tree", tmp_path / "store", settings=assay.Settings(cache_size=0))
    assert ([one.path for one in result.failures], true_blobs(tmp_path / "store")) == (["a"], {files["b"]})


def test_the_refusal_names_the_folder_and_the_cure_even_in_a_dry_run(tmp_path):
    archive = fleets.write(tmp_path / "all.zip", packed({"a.tgz": packed(under("b/", BUNDLE), "gz")}, "zip"))
    settings = assay.Settings(publish_weights=True)
    (failure,) = assay.upload(archive, tmp_path / "store", dry_run=True, settings=settings).failures
    assert "a.tgz/b/private/" in failure.message
    assert "Pack it again without that folder" in failure.message


def test_the_settings_apply_to_a_bundle_in_an_archive(tmp_path):
    learned = files_of(forms.bundle_of(forms.linear(Marks(3), "linear"), tmp_path / "bundles/linear"))
    del learned["private/outline.pb"]
    edited = learned | {"objects/graph.json": learned["objects/graph.json"] + b" "}
    contents = {
        "learned": learned,
        "edited": edited,
        "unread": learned | {"workload.json": b"{"},
        "samples": PUBLIC,
    }
    tree = plant(tmp_path / "tree", {name: packed(files, "gz") for name, files in contents.items()})

    def refused(**settings):
        result = assay.upload(tree, tmp_path / "store", dry_run=True, settings=assay.Settings(**settings))
        return {failure.path for failure in result.failures}

    assert refused() == {"learned", "edited", "unread"}
    assert refused(publish_weights=True) == set()
    assert refused(publish_weights=True, publish_samples=False) == contents.keys()


def test_an_archive_among_the_objects_of_a_bundle_is_checked_too(tmp_path):
    bundle, store = plant(tmp_path / "bundle", PUBLIC), tmp_path / "store"
    forms.add_object(
        bundle, "old.zip", REFUSED["bundle.zip"], role="evidence", format="bytes/application/zip"
    )
    (failure,) = assay.upload(bundle, store).failures
    assert "old.zip" in failure.message
    assert assay.nightly(bundle, store, settings=assay.Settings(workers=1)).models[0].status == "pass"
    assert REFUSED["bundle.zip"] not in true_blobs(store)
