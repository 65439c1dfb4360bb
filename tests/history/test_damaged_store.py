"""Each kind of store file is deleted, or cut at a seeded place, in turn."""

import json
import random
import shutil

import pytest

import assay
from tests.fleets import X, save
from tests.history.nights import GOOD, kinds, linear, plant, statuses

pytestmark = pytest.mark.usefixtures("warm_sandboxes")

KINDS = [
    "marker",
    "last manifest",
    "first manifest",
    "metrics",
    "last history file",
    "first history file",
    "ledger",
    "stamps",
    "acceptance",
    "revision",
    "upload",
    "tag",
    "upload manifest",
    "uploaded file",
    "workload",
    "graph",
    "digest table",
    "input",
    "reference",
    "output",
]


def blob(digest):
    return f"blobs/{digest.replace(':', '/')}"


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """A store, and the key of one file of each kind. `b` was accepted, and `c` came on the last night."""
    root = tmp_path_factory.mktemp("whole")
    fleet, store, settings = root / "fleet", root / "store", assay.Settings(workers=1, fleet="prod")
    save(fleet / "s", linear(), x=X, y=X @ GOOD)
    first = assay.nightly(plant(fleet, "ab"), store, settings=settings)
    assay.nightly(plant(fleet, "ab", broken="b"), store, settings=settings)
    assay.accept(store)
    upload = assay.upload(plant(fleet, broken="b"), store, tag="prod")
    last = assay.nightly(fleet, store, settings=settings)
    c, sampled = last.models[2:]

    def only(folder):
        (path,) = (store / folder).rglob("*.json")
        return path.relative_to(store).as_posix()

    keys = [
        "format.json",
        f"runs/{last.run_id}.json",
        f"runs/{first.run_id}.json",
        last.metrics,
        last.history,
        first.history,
        blob(last.ledger),
        blob(json.loads((store / last.history).read_text())["stamps"]),
        only("acceptances"),
        only(f"revisions/{c.name}"),
        only("uploads"),
        only("tags"),
        blob(upload.manifest),
        blob(upload.files[0].digest),
        blob(c.workload),
        blob(c.files["graph.json"]),
        blob(c.digests),
        blob(c.examples[0].inputs["x"].digest),
        blob(sampled.examples[0].references["y"].digest),
        blob(c.examples[0].outputs["y"].digest),
    ]
    return fleet, store, dict(zip(KINDS, keys, strict=True))


def spoil(path, how):
    data = path.read_bytes()
    path.unlink()
    place = random.Random(f"{how} {len(data)}").randrange(len(data) - 1)
    if how == "cut":
        path.write_bytes(data[:place])
    elif how == "flipped":
        path.write_bytes(data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :])


@pytest.mark.parametrize("how", ["deleted", "cut"])
@pytest.mark.parametrize("kind", KINDS)
def test_verify_names_the_damage_and_the_next_night_passes_no_broken_model(
    whole, shell, fleet, store, kind, how
):
    shutil.copytree(whole[0], fleet)
    spoil(shutil.copytree(whole[1], store) / whole[2][kind], how)
    assert shell.faults() == {whole[2][kind]: "missing" if how == "deleted" else "damaged"}

    code, run = shell.night(plant(fleet, broken="abc"), "--fleet", "prod")
    if (kind, how) == ("marker", "cut"):
        assert (code, "format.json is damaged" in shell.errors) == (2, True)
    else:
        assert (code, kinds(run)) == (1, {"a": "drift", "c": "drift"})
        assert statuses(run) == {"a": "regressed", "b": "pass", "c": "regressed", "s": "pass"}


@pytest.mark.parametrize(("how", "flags"), [("deleted", ()), ("cut", ()), ("flipped", ("--full",))])
def test_a_night_heals_the_files_of_unchanged_models(whole, shell, store, how, flags):
    fleet, keys = whole[0], whole[2]
    shutil.copytree(whole[1], store)
    damaged = ["workload", "graph", "digest table", "input", "reference", "output"]
    for kind in damaged:
        spoil(store / keys[kind], how)
    assert len(shell.faults()) == len(damaged)
    code, run = shell.night(fleet, *flags)
    assert (code, set(statuses(run).values()), shell.faults()) == (0, {"pass"}, {})


@pytest.mark.parametrize("how", ["deleted", "cut"])
def test_a_night_heals_a_revision_and_the_history(whole, shell, store, how):
    shutil.copytree(whole[1], store)
    for kind in ("revision", "last history file", "first history file"):
        spoil(store / whole[2][kind], how)
    code, run = shell.night(whole[0], "--full")
    assert (code, run["models"][2]["version"], shell.faults()) == (0, "r1", {})


def test_an_upload_and_a_night_heal_their_blobs_on_s3(shell, fleet, minio, bucket):
    shell.store = bucket
    save(fleet, linear(), x=X)
    uploaded = shell("upload", fleet)[1]["files"]
    (result,) = shell.night(fleet)[1]["models"]
    keys = [blob(value["digest"]) for value in (*uploaded, result["examples"][0]["outputs"]["y"])]
    for key in (*keys, f"revisions/{result['name']}/r1.json"):
        minio.client.put_object(Bucket=bucket.removeprefix("s3://"), Key=key, Body=b"{")
    assert len(shell.faults()) == 4
    assert (shell("upload", fleet)[0], shell.night(fleet)[0], shell.faults()) == (0, 0, {})
