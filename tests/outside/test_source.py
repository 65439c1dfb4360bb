"""A source that denies, fails or spoils its files gives no model a verdict."""

import shutil

import pytest

import assay
from assay import ModelSettings, Settings
from assay.protocol.hashing import digest_file
from assay.storage.store import blob_key
from tests.fleets import X, files_of, save, save_with_data, tar_gz, upload, write
from tests.flows.test_neataptic import place
from tests.outside.commands import command, fresh, unjudged
from tests.storage.proxy import refusal
from tests.tasks.cache.test_reuse import linear
from tests.tasks.cache.test_reuse_unlisted import EXAMPLE

ONE = Settings(workers=1)
ALWAYS = 10**6


def reads(*endings):
    return lambda request: request.method == "GET" and request.path.endswith(endings)


def count(proxy, matches):
    return sum(map(matches, proxy.requests))


def test_files_that_are_refused_cost_only_the_models_that_need_them(minio, bucket, proxy, tmp_path):
    def refuse(request):
        return (
            refusal(403, "AccessDenied") if request.path.endswith(".json") else refusal(500, "InternalError")
        )

    fleet, source, store = tmp_path / "fleet", f"{bucket}/fleet", tmp_path / "store"
    save(fleet / "whole", x=X, y=2 * X)
    for name in ("model", "model_a", "model_b", "model_c"):
        save(fleet / "shared", name=f"{name}.onnx", x=X, y=2 * X)
    save_with_data(fleet / "data", linear())
    place(fleet / "neat")
    write(fleet / "zoo.tar.gz", tar_gz(files_of(fleet / "whole")))
    upload(minio, source, fleet)
    everything = fresh(assay.nightly(source, store, settings=ONE))

    proxy.disturb(reads("shared/samples.npz", "all.bin", "model.json", ".tar.gz"), refuse, ALWAYS)
    run = assay.nightly(source, store, settings=ONE, full=True)
    assert unjudged(run) == everything - {"whole/model.onnx", "zoo.tar.gz/model.onnx"} | {"zoo.tar.gz"}
    assert (run.regressions, run.exit_code) == ((), 2)

    proxy.answer = proxy.forward
    run = assay.nightly(source, store, settings=ONE)
    assert (fresh(run), run.exit_code) == (everything - {"whole/model.onnx"}, 0)


def test_a_file_that_stays_down_takes_no_verdict_from_a_variant_or_a_neighbour(
    minio, bucket, proxy, tmp_path
):
    fleet, source, store = tmp_path / "fleet", f"{bucket}/fleet", tmp_path / "store"
    settings = Settings(workers=1, models={"b/model.onnx": ModelSettings(baseline="a/model.onnx")})
    for name in "ab":
        save(fleet / name, x=X, y=2 * X)
    upload(minio, source, fleet)
    assay.nightly(source, store, settings=settings)
    save(tmp_path / "new/b", x=X, y=3 * X)
    for name in "xyz":
        save(tmp_path / "new/peers", name=f"{name}.onnx", x=X, y=2 * X)
    upload(minio, source, tmp_path / "new")
    proxy.disturb(reads("a/model.onnx", "z.onnx"), lambda _: refusal(500, "InternalError"), ALWAYS)
    run = assay.nightly(source, store, settings=settings)
    assert (unjudged(run), [one.model for one in run.regressions]) == ({"peers/z.onnx"}, ["b/model.onnx"])


def test_a_source_that_lists_and_denies_every_read_exits_2(minio, bucket, proxy, tmp_path):
    for name in "ab":
        save(tmp_path / "fleet" / name, x=X, y=2 * X)
    upload(minio, source := f"{bucket}/fleet", tmp_path / "fleet")
    assay.nightly(source, tmp_path / "store", settings=ONE)
    proxy.disturb(reads(".onnx", ".npz"), lambda _: refusal(403, "AccessDenied"), ALWAYS)
    done = command("nightly", source, "--store", tmp_path / "store", "--full")
    assert (done.returncode, "access is denied" in done.stderr) == (2, True)
    for job in (assay.run, assay.trace, lambda path: assay.compare(path, path)):
        with pytest.raises(assay.AssayError, match="access is denied"):
            job(f"{source}/a/model.onnx")
    proxy.answer = proxy.forward
    assert assay.nightly(source, tmp_path / "store", settings=ONE).exit_code == 0


def test_an_upload_with_damaged_blobs_is_judged_once_they_are_back(tmp_path):
    fleet, store = tmp_path / "fleet", tmp_path / "store"
    save(fleet / "whole", x=X, y=2 * X)
    archive = write(fleet / "zoo.tar.gz", tar_gz(files_of(fleet / "whole")))
    files = [save(fleet / "cut", linear()), archive, place(fleet / "neat")]
    files.append(shutil.copytree(EXAMPLE, fleet / "kv") / "objects/token.x.npy")
    assay.upload(fleet, store, tag="v")
    blobs = [store / blob_key(digest_file(path)) for path in files]
    blobs[0].write_bytes(b"cut")
    blobs[1].unlink()
    blobs[2].write_bytes(b"[" + files[2].read_bytes()[1:])
    blobs[3].write_bytes(bytes(files[3].stat().st_size))
    run = assay.nightly("tag:v", store, settings=ONE)
    assert unjudged(run) == {"cut/model.onnx", "zoo.tar.gz", "neat/model.json", "kv/workload.json"}
    assert run.exit_code == 2
    for path, blob in zip(files, blobs, strict=True):
        shutil.copyfile(path, blob)
    assert [one.status for one in assay.nightly("tag:v", store, settings=ONE).models] == ["pass"] * 5
