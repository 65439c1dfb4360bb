"""Small documents that ask for unbounded work meet a stated limit."""

import socket

import pytest

from assay.errors import UsageError
from assay.protocol import limits, payload_schemas
from assay.protocol.bundle import Bundle
from assay.rules.check import check_bundle
from tests.rules.builders import (
    attribute,
    black_box_request,
    document,
    function,
    graph,
    node,
    request_for,
    request_with,
)
from tests.rules.cases.extensions import using
from tests.rules.cases.links import link_to

ROW = "float[2]"


def findings(request):
    return check_bundle(Bundle(request)).findings


def nested_branches(levels, innermost):
    body = graph({}, {"t0": ROW}, [innermost])
    for level in range(1, levels + 1):
        other = graph({}, {"e": ROW}, [node("Neg", "x", "e")])
        branches = {"then_branch": attribute("graph", body), "else_branch": attribute("graph", other)}
        body = graph({}, {f"t{level}": ROW}, [node("If", "c", f"t{level}", **branches)])
    return request_for(document(graph({"x": ROW, "c": "bool[]"}, {f"t{levels}": ROW}, body["nodes"])))


@pytest.mark.parametrize(
    ("levels", "change", "codes"),
    [
        (38, {}, []),
        (38, {"inputs": ["ghost"]}, ["GRAPH.VALUE_NOT_FOUND"]),
        (38, {"name": 1}, ["SCHEMA.TYPE_INVALID"]),
        (39, {}, ["JSON.TOO_DEEP"]),
    ],
)
def test_subgraphs_are_checked_down_to_the_depth_limit(levels, change, codes):
    request = nested_branches(levels, node("Neg", "x", "t0") | change)
    assert [finding.code for finding in findings(request)] == codes


def test_a_request_that_holds_itself_is_too_deep():
    request = black_box_request()
    request["note"] = request
    assert [finding.code for finding in findings(request)] == ["JSON.TOO_DEEP"]


@pytest.mark.parametrize("shape", [f"{2**40},{2**40}", "9" * 100_000, ",".join(["9"] * 100_000)], ids=len)
def test_a_huge_declared_shape_is_never_multiplied_out(shape):
    main = graph({"x": f"float[{shape}]"}, {"y": f"float[{shape}]"}, [node("Neg", "x", "y")])
    main["initializers"] = [
        {"name": "k", "type": f"float[{shape}]", "bytes": 0, "external": None, "values": []}
    ]
    (finding,) = findings(request_for(document(main)))
    assert finding.code == "GRAPH.TENSOR_SHAPE_INVALID"
    assert "2^53 - 1" in finding.message


def test_lifts_that_double_at_each_level_stop_at_the_limit():
    functions = {"f0": function({}, {}, weights={"w": ROW})}
    for level in range(1, 51):
        steps = {
            side: {"call": f"f{level - 1}", "inputs": {}, "weights": {"*": {"lift": side}}} for side in "ab"
        }
        functions[f"f{level}"] = function({}, {}, {"kind": "steps", "steps": steps, "outputs": {}})
    (finding,) = findings(request_with(functions | {"main": functions["f50"]}))
    assert finding.code == "WEIGHTS.LIFT_INVALID"
    assert f"{limits.MAX_LIFTED_PORTS:,}" in finding.message


def doubling_references():
    parts = {f"d{level}": {"allOf": [{"$ref": f"#/$defs/d{level + 1}"}] * 2} for level in range(40)}
    return {"$ref": "#/$defs/d0", "$defs": parts | {"d40": True}}


@pytest.mark.parametrize(
    ("payload", "schema"),
    [
        ("a" * 60 + "b", {"pattern": "^(a+)+$"}),
        ({"a" * 60 + "b": 0}, {"patternProperties": {"^(a+)+$": True}}),
        (0, doubling_references()),
    ],
    ids=["pattern", "key-pattern", "references"],
)
def test_an_extension_schema_that_never_finishes_stops_at_the_limit(monkeypatch, payload, schema):
    monkeypatch.setattr(limits, "MAX_SCHEMA_SECONDS", 0.5)
    (finding,) = findings(using(payload, schema))
    assert (finding.code.partition(".")[0], finding.severity) == ("EXTENSIONS", "error")
    assert "limit of 0.5 s" in finding.message


def test_a_reference_in_an_extension_schema_is_never_fetched(tmp_path):
    (tmp_path / "schema.json").write_text("true")
    with socket.create_server(("127.0.0.1", 0)) as server:
        for address in (f"http://127.0.0.1:{server.getsockname()[1]}/", (tmp_path / "schema.json").as_uri()):
            assert [found.code for found in findings(using(0, {"$ref": address}))] == [
                "EXTENSIONS.SCHEMA_INVALID"
            ]
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_a_schema_check_that_cannot_start_is_no_verdict(monkeypatch, tmp_path):
    monkeypatch.setattr(payload_schemas, "_CHILD", tmp_path / "absent.py")
    with pytest.raises(UsageError, match="Reinstall"):
        findings(using("a payload that no other test has checked"))


@pytest.mark.parametrize("url", ["https://me:hunter2@example.com", "http://example.com/ ?token=hunter2"])
def test_no_finding_repeats_the_secret_in_a_link(url):
    found = findings(link_to(url))
    assert found
    assert "hunter2" not in str(found)
