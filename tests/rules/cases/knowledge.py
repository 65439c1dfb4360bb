"""KNOWLEDGE: unknowns, evidence and fidelity records."""

from assay.protocol.bundle import Bundle
from tests.rules.builders import (
    DOCUMENT,
    GRAPH,
    GRAPH_FILE,
    SOME_DIGEST,
    add_extension,
    as_text,
    black_box_request,
    bytes_file,
    contract_digest,
    document_of,
    function,
    graph_request,
    json_file,
    request_with,
    steps_request,
    unknown,
    with_bytes,
)
from tests.rules.catalog import breaks, keeps

BASELINE = "sha256:" + "b" * 64
ENTRY = "/knowledge/seen"


def with_evidence(request=None, **fields):
    """The entry "seen" is tested evidence about this very contract."""
    request = request or graph_request()
    entry = {
        "kind": "tested",
        "purpose": "source_equivalence",
        "subjects": ["/functions/main"],
        "outcome": "supports",
        "tool": {"name": "compare", "version": "1"},
        "claim": "The outputs agree.",
        "procedure": "Ran both.",
        "contract_digest": contract_digest(request),
    }
    request.setdefault("knowledge", {})["seen"] = entry | fields
    return request


def metric(value=0.99, comparison="at_least"):
    return {"name": "agreement", "value": value, "comparison": comparison, "limit": 0.9, "unit": ""}


def with_fidelity(request=None, interface=None, outcome="supports", **fields):
    request = request or graph_request()
    request["baseline"] = {"contract": BASELINE, "revision": None, "title": "Float"}
    ports = {"inputs": {"x": "float[2,4]"}, "outputs": {"y": "float[2,4]"}} | (interface or {})
    fidelity = {
        "current_contract": contract_digest(request),
        "baseline_contract": BASELINE,
        "current_checkpoint": "new",
        "baseline_checkpoint": "old",
        "evaluation_data": "holdout@1",
        "runtime": {"name": "ort", "version": "1", "device": "cpu"},
        "interfaces": [{"current_entrypoint": "run", "baseline_entrypoint": "forward", **ports}],
        "metrics": [metric()],
    }
    return with_evidence(request, purpose="baseline_fidelity", outcome=outcome, fidelity=fidelity | fields)


# References to unknowns

GAP = {"unknown": "gap"}
BLACK_BOX = {"kind": "black_box", "binding": "kernel", "version": "v1"}
PLACES = {
    "input": ("/functions/main/inputs/x/type", GAP),
    "output": ("/functions/main/outputs/y", GAP),
    **{
        term: ("/functions/main/contract", {term: GAP})
        for term in ("numerics", "reference", "layout", "observe")
    },
    "side-effects": ("/functions/main/body", BLACK_BOX | {"effects": {"side_effects": GAP}}),
    "aliasing": ("/functions/main/body", BLACK_BOX | {"effects": {"aliasing": GAP}}),
    "missing-body": ("/functions/main/body", {"kind": "missing", "unknowns": ["gap"]}),
    "coverage": ("/source/coverage", {"kind": "incomplete", "unknowns": ["gap"]}),
    "operator": (
        "/operators",
        {
            "Odd": {
                "kind": "onnx",
                "domain": "com.odd",
                "op_type": "Odd",
                "opset": 1,
                "semantics": GAP,
                "uses": 0,
            }
        },
    ),
}


def referring(place, value):
    holder = request = black_box_request()
    *steps, key = place.split("/")[1:]
    for step in steps:
        holder = holder[step]
    holder[key] = value
    return request


@keeps("KNOWLEDGE.REFERENCE_INVALID", each=PLACES)
def gap_names_an_unknown_fact(place, value):
    return referring(place, value) | {"knowledge": {"gap": unknown()}}


@breaks("KNOWLEDGE.REFERENCE_INVALID", each=PLACES, says='"other"', times=1)
def gap_names_an_unknown_of_another_purpose(place, value):
    return referring(place, value) | {"knowledge": {"gap": unknown(purpose="other")}}


@breaks("KNOWLEDGE.REFERENCE_INVALID", each=PLACES, times=1)
def gap_names_nothing(place, value):
    return referring(place, value)


@breaks("KNOWLEDGE.REFERENCE_INVALID", at="/source/coverage/unknowns/0", says="evidence")
def gap_names_evidence():
    return with_evidence(
        referring("/source/coverage", {"kind": "incomplete", "unknowns": ["seen"]}),
        kind="claimed",
        purpose="fact",
        contract_digest=None,
    )


@keeps("KNOWLEDGE.REFERENCE_INVALID")
def free_json_only_looks_like_a_gap():
    request = black_box_request()
    request["source"]["configuration"] = {"family": "f", "variant": "v", "values": {"setting": GAP}}
    request["functions"]["main"]["contract"] = {"layout": add_extension(request, "layout", GAP)}
    return request


# Subjects


def asking_about(subject, request=None):
    request = request or graph_request()
    request["files"]["log.json"] = json_file({"runs": 3}, "evidence")
    return request | {"knowledge": {"gap": unknown(subject)}}


@keeps(
    "KNOWLEDGE.SUBJECT_NOT_FOUND",
    each=[
        "",
        "/functions/main/inputs/x",
        "/functions/main/contract/reference",
        "/functions/main/weights/w/domain/minimum",
        "/files/log.json",
        "/knowledge/gap",
        DOCUMENT,
        f"{GRAPH}/nodes/1",
        f"{GRAPH}/nodes/0/inputs/1",
    ],
)
@breaks(
    "KNOWLEDGE.SUBJECT_NOT_FOUND",
    at="/knowledge/gap/subjects/0",
    times=1,
    each=[
        "/",
        "/functions/main/inputs/mask",
        "/functions/main/note",
        "/functions/main/inputs/x/type/0",
        "/graph/node/0",
        "/objects",
        "/objects/ghost.json/graph",
        "/objects/log.json/runs",
        f"{GRAPH}/nodes/2",
        f"{GRAPH}/nodes/01",
        f"{GRAPH}/nodes/-1",
        f"{GRAPH}/nodes/-",
        f"{GRAPH}/nodes/product",
        f"{GRAPH}/nodes/{'9' * 5000}",
    ],
)
def subject(pointer):
    return asking_about(pointer)


@breaks("KNOWLEDGE.SUBJECT_NOT_FOUND", says='Did you mean "inputs"?')
def subject_of_evidence_is_mistyped():
    return with_evidence(subjects=["/functions/main/input/x"])


@keeps("KNOWLEDGE.SUBJECT_NOT_FOUND")
def subject_with_escapes():
    request = graph_request()
    request["source"]["configuration"] = {"family": "f", "variant": "v", "values": {"a/b~1": 1}}
    return asking_about("/source/configuration/values/a~1b~01", request)


@keeps("KNOWLEDGE.SUBJECT_NOT_FOUND")
def subject_is_a_lifted_port():
    request = steps_request()
    request["functions"]["main"]["body"]["steps"]["first"]["weights"] = {"*": {"lift": "first"}}
    return asking_about("/functions/main/weights/first.w", request)


@keeps("KNOWLEDGE.SUBJECT_NOT_FOUND")
def subject_in_a_graph_that_travels_as_bytes():
    request = asking_about(f"{GRAPH}/nodes/1")
    return with_bytes(request, GRAPH_FILE, as_text(document_of(request)), format="json")


@keeps("KNOWLEDGE.SUBJECT_NOT_FOUND")
def subject_in_a_graph_that_is_stored_elsewhere():
    request = asking_about(f"{GRAPH}/nodes/1")
    data = as_text(document_of(request))
    request["files"][GRAPH_FILE] = bytes_file(data, format="json", location={"kind": "stored"})
    return Bundle(request)


# Dependencies


@keeps("KNOWLEDGE.DEPENDENCY_CYCLE", each={"diamond": {"a": ["b", "c"], "b": ["d"], "c": ["d"], "d": []}})
@breaks(
    "KNOWLEDGE.DEPENDENCY_CYCLE",
    at="/knowledge/a/depends_on",
    times=1,
    each={"self": {"a": ["a"]}, "three": {"a": ["b"], "b": ["c"], "c": ["a"], "d": ["a"]}},
)
def dependencies(edges):
    return graph_request() | {
        "knowledge": {name: unknown() | {"depends_on": on} for name, on in edges.items()}
    }


# Evidence


@keeps(
    "KNOWLEDGE.RESULT_INVALID",
    each=[
        ("supports", 5, 5),
        ("supports", 5, 4),
        ("supports", 5, None),
        ("supports", None, None),
        ("refutes", 5, 4),
        ("refutes", 5, 0),
        ("refutes", None, None),
        ("inconclusive", 5, 5),
        ("inconclusive", 0, 0),
    ],
)
@breaks(
    "KNOWLEDGE.RESULT_INVALID",
    at=f"{ENTRY}/outcome",
    times=1,
    each=[
        ("supports", 5, 0),
        ("supports", 0, 0),
        ("supports", 0, None),
        ("refutes", 5, 5),
        ("refutes", 0, 0),
    ],
)
@breaks(
    "KNOWLEDGE.RESULT_INVALID",
    at=f"{ENTRY}/passed",
    times=1,
    each=[("supports", 5, 6), ("inconclusive", 0, 1), ("supports", None, 3)],
)
def counts(outcome, cases, passed):
    return with_evidence(purpose="other", outcome=outcome, cases=cases, passed=passed)


@keeps(
    "KNOWLEDGE.RESULT_INVALID",
    each=[("supports", 0.9, "at_least"), ("supports", 0.9, "at_most"), ("refutes", 0.5, "at_least")],
)
@breaks(
    "KNOWLEDGE.RESULT_INVALID",
    says="agreement",
    each=[("supports", 0.5, "at_least"), ("supports", 1, "at_most")],
)
def metrics(outcome, value, comparison):
    return with_fidelity(outcome=outcome, metrics=[metric(value, comparison)])


@keeps("KNOWLEDGE.ARTIFACT_ROLE_INVALID", each=["evidence", "sample"])
@breaks("KNOWLEDGE.ARTIFACT_ROLE_INVALID", at=f"{ENTRY}/artifacts/0", each=["model", "extension"])
def artifact_role(role):
    request = graph_request()
    request["files"]["log.json"] = json_file({}, role)
    return with_evidence(request, artifacts=["log.json"])


@keeps("KNOWLEDGE.CONTENT_MISMATCH", each=["claimed", "observed", "tested", "proved"])
def evidence_names_this_contract(kind):
    return with_evidence(kind=kind)


@keeps("KNOWLEDGE.CONTENT_MISMATCH", each=["claimed"])
@breaks("KNOWLEDGE.CONTENT_MISMATCH", says='"sha256:', each=["observed", "tested", "proved"])
def evidence_names_no_contract(kind):
    return with_evidence(kind=kind, contract_digest=None)


@breaks(
    "KNOWLEDGE.CONTENT_MISMATCH",
    at=f"{ENTRY}/contract_digest",
    severity="warning",
    each=["claimed", "proved"],
)
def evidence_names_another_contract(kind):
    return with_evidence(kind=kind, contract_digest=SOME_DIGEST)


@breaks(
    "KNOWLEDGE.SOURCE_REFUTED",
    at=f"{ENTRY}/outcome",
    each={
        "tested": {},
        "proved": {"kind": "proved"},
        "claimed": {"kind": "claimed", "contract_digest": None},
    },
)
@keeps(
    "KNOWLEDGE.SOURCE_REFUTED",
    each={
        "earlier-version": {"contract_digest": SOME_DIGEST},
        "replacement": {"purpose": "replacement_equivalence"},
        "inconclusive": {"outcome": "inconclusive"},
    },
)
def refutation(fields):
    return with_evidence(**{"outcome": "refutes"} | fields)


# Fidelity


@keeps(
    "KNOWLEDGE.FIDELITY_REQUIRED",
    "KNOWLEDGE.BASELINE_MISMATCH",
    "KNOWLEDGE.CURRENT_CONTRACT_MISMATCH",
    "KNOWLEDGE.FIDELITY_INTERFACE_MISMATCH",
)
def fidelity_names_both_contracts():
    return with_fidelity()


@breaks("KNOWLEDGE.FIDELITY_REQUIRED", at=f"{ENTRY}/fidelity", each=["claimed", "tested"])
def fidelity_has_no_record(kind):
    return with_evidence(kind=kind, purpose="baseline_fidelity")


@keeps("KNOWLEDGE.FIDELITY_REQUIRED")
def fidelity_is_an_open_question():
    return graph_request() | {"knowledge": {"gap": unknown(purpose="baseline_fidelity")}}


@breaks("KNOWLEDGE.CURRENT_CONTRACT_MISMATCH", at=f"{ENTRY}/fidelity/current_contract")
def fidelity_of_another_computation():
    return with_fidelity(current_contract=SOME_DIGEST)


@breaks("KNOWLEDGE.BASELINE_MISMATCH", at=f"{ENTRY}/fidelity/baseline_contract", says=BASELINE)
def fidelity_to_another_baseline():
    return with_fidelity(baseline_contract=SOME_DIGEST)


@breaks("KNOWLEDGE.BASELINE_MISMATCH", says='Add "baseline"')
def fidelity_with_no_baseline():
    return with_fidelity() | {"baseline": None}


@breaks(
    "KNOWLEDGE.FIDELITY_INTERFACE_MISMATCH",
    times=1,
    each={
        "element": {"outputs": {"y": "float16[2,4]"}},
        "extent": {"inputs": {"x": "float[N,4]"}},
        "weight": {"inputs": {"x": "float[2,4]", "w": "float[4,4]"}},
        "no-input": {"inputs": {}},
        "no-output": {"outputs": {}},
    },
)
def interface_differs(interface):
    return with_fidelity(interface=interface)


@keeps(
    "KNOWLEDGE.FIDELITY_INTERFACE_MISMATCH",
    each={"left-out": {}, "listed": {"inputs": {"x": "float[2,4]", "old": "float[4]"}}},
)
def interface_with_state(interface):
    main = function(
        {"x": "float[2,4]", "old": "float[4]"},
        {"y": "float[2,4]", "new": "float[4]"},
        state={"cache": {"read": "old", "write": "new"}},
    )
    request = request_with(
        {"main": main},
        state={"cache": {"lives": "per_session", "initial": {"kind": "none"}, "reset": "new_instance"}},
        entrypoints={"run": {"function": "main", "state": {"cache": "cache"}}},
    )
    return with_fidelity(request, interface)


@keeps("KNOWLEDGE.FIDELITY_INTERFACE_MISMATCH", each={"left-out": {"inputs": {}}})
@breaks("KNOWLEDGE.FIDELITY_INTERFACE_MISMATCH", says="no tensor", each={"listed": {}})
def interface_with_a_port_that_is_no_tensor(interface):
    request = black_box_request()
    request["functions"]["main"]["inputs"]["x"]["type"] = add_extension(request, "type")
    return with_fidelity(request, interface)
