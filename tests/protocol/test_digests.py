"""The three digests. Stores hold them: a change of a pinned value here breaks every store."""

import hashlib
import json
import random

import pytest
import rfc8785

from assay.protocol.bundle import Bundle
from assay.protocol.workload import load_workload
from assay.rules.check import check, check_bundle
from tests.protocol.mutations import seeds
from tests.rules.builders import SOME_DIGEST, bytes_file, unknown

SAMPLE = {"role": "sample", "format": "bytes/application/octet-stream", "size_bytes": 1}
SAMPLE["digest"] = "sha256:6e340b9cffb37a989ca544e6bb780a2c78901d3fb33738768511a30617afa01d"

# docs/reference/protocol.md shows this vector.
REVISION = "sha256:deb8465ad82211babcdb92aa44631e46893149505af7c94ff67051beafc2a584"
CONTRACT = "sha256:f5023e7e61ab51d28d5b0f906196462affb92d42b0bfdd421abe150fe1e616b7"
EXAMPLE = "sha256:f565549f73f8e3ed1b9ea19f7c8951c3c65a20e10b61bb4a492fdb831b130266"


def vector():
    main = {
        "inputs": {"x": {"type": "int8[1]", "private": False}},
        "outputs": {"y": "int8[1]"},
        "body": {"kind": "black_box", "binding": "kernel", "version": "v1"},
        "note": "Not in the contract.",
    }
    return {
        "kind": "runlocal.workload",
        "protocol_version": "5.1",
        "name": "tiny",
        "version": "r1",
        "previous": None,
        "source": {"name": "program", "version": "v1", "coverage": {"kind": "complete"}},
        "files": {
            "config": {"role": "model", "format": "json", "content": {"b": 1.0, "a": "é"}},
            "zero": SAMPLE | {"location": {"kind": "stored"}},
        },
        "functions": {"main": main},
        "entrypoints": {"run": {"function": "main"}},
        "examples": {
            "one": {"entrypoint": "run", "inputs": {"x": {"source": {"kind": "file", "file": "zero"}}}}
        },
    }


def digests(request, objects=None):
    return load_workload(Bundle(request, objects or {})).digests


def sha256(value):
    return "sha256:" + hashlib.sha256(rfc8785.dumps(value)).hexdigest()


def test_the_vector_has_its_pinned_digests():
    report = check_bundle(Bundle(vector()))
    assert report.valid
    assert (report.revision_digest, report.contract_digest) == (REVISION, CONTRACT)
    assert report.example_digests == {"one": EXAMPLE}


def test_the_pinned_digests_are_those_of_the_documented_projections():
    written = vector()
    any_value = {"finite": False, "minimum": None, "maximum": None, "distinct": None}
    effects = {"side_effects": "declared", "aliasing": {"default": "disjoint", "pairs": []}}
    main = {
        "inputs": {"x": {"type": "int8[1]", "private": False, "domain": any_value}},
        "outputs": {"y": "int8[1]"},
        "body": {"kind": "black_box", "binding": "kernel", "version": "v1", "effects": effects},
        "contract": {"numerics": "as_written", "reference": "math", "layout": "any", "observe": "outputs"},
        "quantization": {"weights": {}, "values": {}, "storage": None},
        "dimensions": {},
        "weights": {},
        "state": {},
        "constraints": [],
    }
    contract = {
        "kind": "runlocal.workload",
        "protocol_version": "5.1",
        "source": written["source"] | {"configuration": None},
        "files": {"config": bytes_file('{"a":"é","b":1}'.encode(), format="json")},
        "functions": {"main": main},
        "entrypoints": {"run": {"function": "main", "state": {}}},
        "tied_weights": [],
    }
    for empty in ("constants", "environments", "extensions", "operators", "optimize", "state", "weights"):
        contract[empty] = {}
    example = {
        "entrypoint": "run",
        "inputs": {"x": {"source": {"kind": "file", "file": "zero"}, "holds": "example", "statistics": None}},
        "dimensions": {},
        "weights": {},
        "state": {},
        "constraints": [],
        "counts": {},
    }
    revision = contract | {
        "files": written["files"] | contract["files"],
        "functions": {"main": main | {"note": "Not in the contract."}},
        "examples": {"one": example},
        "name": "tiny",
        "version": "r1",
        "previous": None,
        "baseline": None,
        "knowledge": {},
        "links": {},
    }
    assert sha256(revision) == REVISION
    assert sha256(contract) == CONTRACT
    assert sha256({"example": example, "files": {"zero": SAMPLE}}) == EXAMPLE


@pytest.mark.parametrize(
    ("pointer", "value", "also_moves"),
    [
        ("/name", "other", ""),
        ("/previous", SOME_DIGEST, ""),
        ("/note", "", ""),
        ("/links", {"a": {"url": "https://example.com", "kind": "paper", "title": "A"}}, ""),
        ("/baseline", {"contract": SOME_DIGEST, "revision": None, "title": "A"}, ""),
        ("/knowledge", {"open": unknown()}, ""),
        ("/functions/main/note", "Other.", ""),
        ("/files/config/note", "A note.", ""),
        ("/files/log", {"role": "evidence", "format": "json", "content": 1}, ""),
        ("/files/zero/location", {"kind": "url", "url": "https://example.com/zero"}, ""),
        ("/examples/one/note", "A note.", ""),
        ("/examples/two", {"entrypoint": "run", "inputs": {}}, ""),
        ("/source/version", "v2", "contract"),
        ("/files/config/content/note", "A setting, not a note.", "contract"),
        ("/files/spec", {"role": "extension", "format": "json", "content": 1}, "contract"),
        ("/functions/main/outputs/note", "int8[1]", "contract"),
        ("/functions/main/inputs/x/private", True, "contract"),
        ("/optimize", {"all": {"where": {"entrypoint": "run"}}}, "contract"),
        ("/environments", {"cpu": {"kind": "torch", "python": "3.12", "packages": {}}}, "contract"),
        ("/tied_weights", [{"first": "/weights/a", "second": "/weights/b"}], "contract"),
        ("/files/zero/digest", SOME_DIGEST, "example"),
        ("/examples/one/inputs/x/holds", "every_run", "example"),
    ],
)
def test_a_change_moves_the_revision_and_only_the_digests_that_cover_it(pointer, value, also_moves):
    request = holder = vector()
    *path, key = pointer.split("/")[1:]
    for step in path:
        holder = holder[step]
    holder[key] = value
    changed = digests(request)
    assert changed.revision != REVISION
    assert (changed.contract != CONTRACT) == (also_moves == "contract")
    assert (changed.examples["one"] != EXAMPLE) == (also_moves == "example")


def test_content_and_its_canonical_bytes_are_one_file():
    request, data = vector(), '{"a":"é","b":1}'.encode()
    request["files"]["config"] = bytes_file(data, format="json")
    assert digests(request, {"config": data}).revision == REVISION


@pytest.mark.parametrize("layout", [{"indent": "\t"}, {"separators": (",", ":"), "ensure_ascii": False}])
def test_spacing_and_escapes_do_not_count(tmp_path, layout):
    path = tmp_path / "request.json"
    path.write_bytes(json.dumps(vector(), **layout).replace('"size_bytes": 1', '"size_bytes": 1e0').encode())
    assert check(path).revision_digest == REVISION


def shuffled(value, chance):
    if isinstance(value, dict):
        return {key: shuffled(value[key], chance) for key in chance.sample(list(value), len(value))}
    return [shuffled(item, chance) for item in value] if isinstance(value, list) else value


def test_key_order_and_spelled_out_defaults_do_not_count():
    chance = random.Random(0)
    for seed in seeds():
        workload = load_workload(seed)
        assert digests(shuffled(seed.request, chance), seed.objects) == workload.digests
        assert digests(workload.elaborated(), seed.objects) == workload.digests


def test_a_request_with_a_faulty_structure_has_no_digests():
    report = check_bundle(Bundle(vector() | {"version": 1}))
    assert (report.revision_digest, report.contract_digest, report.example_digests) == (None, None, {})
