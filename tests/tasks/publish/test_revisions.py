"""A name and a version stand for one revision, for good."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import assay
from assay.storage.revisions import Revision, claim, find_revision, revisions_of
from assay.storage.store import Store
from tests.fleets import model, save, write
from tests.rules.builders import black_box_request

pytestmark = pytest.mark.usefixtures("warm_sandboxes")

MATMUL = "(float[N,3] x) => (float[N,3] y) { y = MatMul(x, w) }"


def night_with_weight(fleet, store, weight, name=None):
    save(fleet, model(MATMUL, w=np.full((3, 3), weight, np.float32) + np.eye(3, dtype=np.float32)))
    return assay.nightly(fleet, store, settings=assay.Settings(fleet=name)).models[0]


def stored_request(store, result):
    return json.loads(Store.open(store).read_blob(result.workload))


def test_a_changed_file_becomes_the_next_version_though_only_private_weights_changed(tmp_path):
    store = tmp_path / "store"
    nights = [night_with_weight(tmp_path / "fleet", store, weight) for weight in (0.3, 0.3, 0.7, 0.7, 0.3)]
    assert [night.version for night in nights] == ["r1", "r1", "r2", "r2", "r3"]
    first, _, second, again, third = nights
    assert again.revision_digest == second.revision_digest
    chain = [stored_request(store, night)["previous"] for night in (first, second, third)]
    assert chain == [None, first.revision_digest, second.revision_digest]
    assert len({night.contract_digest for night in nights}) == 1

    write(tmp_path / "bundle/workload.json", json.dumps(stored_request(store, third)))
    for name, digest in third.files.items():
        write(tmp_path / "bundle/objects" / name, Store.open(store).read_blob(digest))
    report = assay.check(tmp_path / "bundle")
    assert (report.findings, report.revision_digest) == ((), third.revision_digest)


def test_two_fleets_with_one_path_do_not_take_turns_at_new_versions(tmp_path):
    turns = [("a", 0.3), ("b", 0.7), ("a", 0.3), ("b", 0.7), ("a", 0.9)]
    nights = [
        night_with_weight(tmp_path / fleet, tmp_path / "store", weight, fleet) for fleet, weight in turns
    ]
    assert [night.version for night in nights] == ["r1", "r2", "r1", "r2", "r3"]
    assert stored_request(tmp_path / "store", nights[-1])["previous"] == nights[0].revision_digest


def test_other_content_under_a_used_pair_is_refused_until_it_gets_a_version(tmp_path):
    def night(**changes):
        write(tmp_path / "fleet/workload.json", json.dumps(black_box_request() | changes))
        return assay.nightly(tmp_path / "fleet", tmp_path / "store").models[0]

    first = night()
    refused = night(note="edited")
    assert (refused.status, refused.workload) == ("invalid", None)
    assert "tiny r1" in refused.message
    assert first.revision_digest in refused.message
    assert find_revision(Store.open(tmp_path / "store"), "tiny", "r1").workload == first.workload

    second = night(note="edited", version="r2", previous=first.revision_digest)
    assert (second.status, second.version, second.warnings) == (first.status, "r2", ())
    unchained = night(version="r3")
    assert unchained.version == "r3"
    assert second.revision_digest in unchained.warnings[0]


def revision(name="tiny", version="r1", digest="sha256:0"):
    return Revision(name=name, version=version, revision_digest=digest, previous=None, workload="", source="")


@pytest.fixture(params=["folder", "s3"])
def store(request, tmp_path):
    return Store.open(tmp_path if request.param == "folder" else request.getfixturevalue("bucket"))


def test_racing_claims_agree_on_one_holder(store):
    with ThreadPoolExecutor(8) as pool:
        holders = set(pool.map(lambda n: claim(store, revision(digest=f"sha256:{n}")), range(8)))
    assert holders == {find_revision(store, "tiny", "r1")}


def test_versions_are_listed_by_number_and_apart_from_similar_names(store):
    for name, version in [("a", "r9"), ("a", "beta"), ("a", "r10"), ("A", "r11"), ("ab", "r12")]:
        claim(store, revision(name, version))
    assert [one.version for _, one in revisions_of(store, "a")] == ["r10", "r9", "beta"]
    keys = [entry.key for entry in store.backend.list("revisions")]
    assert len({key.lower().split("/")[1] for key in keys}) == 3


def test_imports_of_two_files_of_one_name_share_a_store(tmp_path):
    for folder, weight in (("a", 0.3), ("b", 0.7), ("again", 0.3)):
        source = save(tmp_path / folder, model(MATMUL, w=np.full((3, 3), weight, np.float32)))
        assay.import_model(source, tmp_path / "fleet" / folder)
    a, again, b = assay.nightly(tmp_path / "fleet", tmp_path / "store").models
    assert [result.status for result in (a, again, b)] == ["pass"] * 3
    assert a.name == again.name != b.name
