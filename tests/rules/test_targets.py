"""The report on each target."""

import json
import random
from dataclasses import asdict
from itertools import product

import pytest

from assay.protocol import type_extension
from assay.protocol.bundle import Bundle
from assay.rules.check import check_bundle
from tests.rules.builders import (
    DOCUMENT,
    GRAPH,
    add_extension,
    black_box_request,
    document,
    graph,
    graph_of,
    graph_request,
    node,
    request_for,
    tensor,
    unknown,
    with_bytes,
)
from tests.rules.overlays import dynamic, weight
from tests.rules.programs import LOCAL, NONE, TYPE, branching, diamond, example, nested_steps, targeting

UPPER = {"entrypoint": "run", "path": ["core", "upper"]}
LOWER = {"entrypoint": "run", "path": ["core", "lower"]}


def targets(request):
    report = check_bundle(request if isinstance(request, Bundle) else Bundle(request))
    assert report.valid, report.findings
    return report.targets


def boundary(request):
    (target,) = targets(request)
    return [[value["name"] for value in side] for side in asdict(target.boundary).values()]


def blockers(request):
    (target,) = targets(request)
    return [(blocker.kind, blocker.name) for blocker in target.blockers]


def test_the_report_is_plain_json():
    request = graph_request() | {"examples": {"one": example({"x": LOCAL})}}
    request["knowledge"] = {"nan": unknown("/functions/main/inputs/x")}
    request["functions"]["main"]["quantization"] = {"values": {"h": dynamic(opset=18)}}
    assert json.loads(json.dumps([asdict(target) for target in targets(request)])) == [
        {
            "name": "run",
            "function": "main",
            "entrypoints": ["run"],
            "boundary": {
                "inputs": [{"name": "x", "type": TYPE}],
                "weights": [{"name": "w", "type": "float[4,4]"}],
                "outputs": [{"name": "y", "type": TYPE}],
            },
            "quantization": [{"function": "main", "kind": "value", "name": "h"}],
            "permitted_work": ["input_values", "shape"],
            "blockers": [{"kind": "unknown", "name": "nan", "pointer": "/functions/main/inputs/x"}],
        }
    ]


def test_every_entrypoint_is_a_target_until_one_is_listed():
    request = black_box_request()
    request["entrypoints"]["again"] = {"function": "main"}
    assert [target.name for target in targets(request)] == ["again", "run"]
    (listed,) = targets(targeting(request))
    assert (listed.name, listed.entrypoints) == ("part", ("again", "run"))


def test_an_invalid_request_has_no_targets():
    assert check_bundle(Bundle(targeting(diamond(), select={"nodes": ["ghost"]}))).targets == ()


@pytest.mark.parametrize(
    ("build", "nodes", "expected"),
    [
        (diamond, ["top"], [["x"], ["w"], ["t"]]),
        (diamond, ["left", "top"], [["x"], ["w"], ["l", "t"]]),
        (diamond, ["bottom", "left", "right"], [["t"], [], ["y"]]),
        (diamond, ["/graph/node/4"], [["z"], [], ["side"]]),
        (diamond, [], [[], [], []]),
        (branching, ["before"], [["x"], [], ["h"]]),
        (branching, ["choice"], [["flag", "h", "x"], [], ["k"]]),
        (branching, ["b", "c"], [["p"], [], ["r"]]),
        (branching, ["f", "g", "j"], [["i"], [], ["o"]]),
    ],
)
def test_the_boundary_of_nodes(build, nodes, expected):
    assert boundary(targeting(build(), select={"nodes": nodes})) == expected


def test_constants_are_inside_and_undeclared_types_are_none():
    request = diamond()
    graph_of(request)["initializers"] = [tensor("bias", "float[1]", [1])]
    graph_of(request)["nodes"][3]["inputs"][0] = "bias"
    (target,) = targets(targeting(request, select={"nodes": ["bottom"]}))
    assert [(value.name, value.type) for value in target.boundary.inputs] == [("r", None)]


@pytest.mark.parametrize(
    ("where", "select", "expected"),
    [
        (None, "body", [["x"], ["/weights/w0", "/weights/w1"], ["y"]]),
        (None, {"steps": ["begin"]}, [["x"], [], ["begin/y"]]),
        (None, {"steps": ["core", "end"]}, [["begin/y"], ["/weights/w0", "/weights/w1"], ["end/y"]]),
        ({"function": "block"}, {"steps": ["upper"]}, [["lower/y"], ["/weights/w1"], ["upper/y"]]),
        (UPPER, "body", [["x"], ["w"], ["y"]]),
    ],
)
def test_the_boundary_of_steps(where, select, expected):
    assert boundary(targeting(nested_steps(), where, select=select)) == expected


@pytest.mark.parametrize(
    ("where", "select", "reached"),
    [
        (None, "body", True),
        (None, {"steps": ["core"]}, True),
        (None, {"steps": ["end"]}, False),
        (UPPER, {"nodes": ["relu"]}, True),
    ],
)
def test_a_target_takes_in_the_whole_overlay_of_each_function_it_reaches(where, select, reached):
    request = nested_steps()
    request["functions"]["layer"]["quantization"] = {
        "weights": {"w": weight("int8[4,4]", zero="int8[]", opset=18)},
        "values": {"x": dynamic(opset=18)},
    }
    (target,) = targets(targeting(request, where, select=select))
    found = [(entry.function, entry.kind, entry.name) for entry in target.quantization]
    assert found == [("layer", "value", "x"), ("layer", "weight", "w")] * reached


@pytest.mark.parametrize(
    ("examples", "work"),
    [
        ([], ()),
        ([example({"x": NONE})], ("shape",)),
        (
            [example({"x": LOCAL}), example({"x": NONE}, {"w": LOCAL})],
            ("input_values", "shape", "weight_values"),
        ),
    ],
)
def test_examples_permit_work(examples, work):
    request = graph_request() | {"examples": {f"e{index}": each for index, each in enumerate(examples)}}
    assert targets(request)[0].permitted_work == work


@pytest.mark.parametrize(
    ("subject", "blocks"),
    [
        *product(["", "/source/version", "/entrypoints/run", "/functions/main", DOCUMENT], [True]),
        *product([f"{GRAPH}/nodes/1/inputs/0", f"{GRAPH}/nodes/0", f"{GRAPH}/values/0"], [True]),
        *product(["/functions/main/inputs/x", "/functions/main/weights/w", "/operators/MatMul"], [True]),
        *product([f"{GRAPH}/nodes/2", f"{GRAPH}/nodes/3", "/operators/Add", "/examples"], [False]),
        *product(["/functions/main/inputs/z", "/functions/main/outputs/y"], [False]),
    ],
)
def test_an_unknown_blocks_the_nodes_that_it_feeds(subject, blocks):
    request = targeting(diamond(), select={"nodes": ["left"]}) | {"knowledge": {"gap": unknown(subject)}}
    assert blockers(request) == [("unknown", "gap")] * blocks


@pytest.mark.parametrize(
    ("selected", "subject", "blocks"),
    [
        ("after", f"{DOCUMENT}/functions/0/nodes/1", True),
        ("after", f"{GRAPH}/nodes/1/attributes/else_branch/value/nodes/0", True),
        ("f", f"{GRAPH}/nodes/0", True),
        ("f", f"{DOCUMENT}/functions/0/nodes/1", False),
        ("b", "/functions/main/inputs/flag", True),
        ("b", f"{GRAPH}/nodes/1/attributes/else_branch/value/nodes/0", False),
    ],
)
def test_an_unknown_reaches_through_subgraphs_and_local_functions(selected, subject, blocks):
    request = targeting(branching(), select={"nodes": [selected]}) | {"knowledge": {"gap": unknown(subject)}}
    assert blockers(request) == [("unknown", "gap")] * blocks


@pytest.mark.parametrize(
    ("where", "subject", "blocks"),
    [
        (LOWER, "/functions/prepare/body", True),
        (LOWER, "/functions/main/inputs/x", True),
        (LOWER, "/weights/w0", True),
        (LOWER, "/weights/w1", False),
        (UPPER, "/weights/w0", True),
        (UPPER, "/functions/finish", False),
        ({"function": "layer"}, "/weights/w1", True),
        ({"function": "prepare"}, "/operators/Relu", False),
        ({"function": "finish"}, "/operators/Relu", True),
    ],
)
def test_an_unknown_blocks_the_calls_that_it_feeds(where, subject, blocks):
    request = targeting(nested_steps(), where) | {"knowledge": {"gap": unknown(subject)}}
    assert blockers(request) == [("unknown", "gap")] * blocks


@pytest.mark.parametrize(("function", "blocks"), [("finish", True), ("prepare", False)])
def test_a_missing_body_or_an_extension_blocks_only_what_depends_on_it(function, blocks):
    request = nested_steps() | {"knowledge": {"gap": unknown("/knowledge")}}
    request["functions"]["finish"]["body"] = {"kind": "missing", "unknowns": ["gap"]}
    request["functions"]["layer"]["contract"] = {"layout": add_extension(request, "layout")}
    assert (
        blockers(targeting(request, {"function": function}))
        == [("extension", "ext"), ("unknown", "gap")] * blocks
    )


def test_a_selection_by_extension_has_no_boundary():
    request = graph_request()
    (target,) = targets(targeting(request, select=add_extension(request, "target")))
    assert target.boundary is None
    assert [blocker.pointer for blocker in target.blockers] == ["/optimize/part/select"]


@pytest.mark.parametrize(
    ("specification", "blocks"), [(type_extension.SPECIFICATION, False), (b"Mine.", True)]
)
def test_assays_own_extension_is_known_by_its_files(specification, blocks):
    request = black_box_request()
    use = add_extension(request, "type", {"proto": "seq(float[2])"}, schema=json.loads(type_extension.SCHEMA))
    request["functions"]["main"]["inputs"]["x"]["type"] = use
    request["extensions"]["ext"] |= type_extension.IDENTITY
    assert (
        blockers(with_bytes(request, "ext.spec", specification, "extension"))
        == [("extension", "ext")] * blocks
    )


@pytest.mark.parametrize("seed", range(40))
def test_convexity_agrees_with_its_definition(seed):
    draw, size = random.Random(seed), 8
    sources = [{draw.randrange(-1, index), draw.randrange(-1, index)} for index in range(size)]
    above = []
    for direct in sources:
        above.append(direct.union(*(above[source] for source in direct if source >= 0)))
    chosen = set(draw.sample(range(size), 3))
    between = [
        index
        for index in set(range(size)) - chosen
        if above[index] & chosen and any(index in above[later] for later in chosen)
    ]
    nodes = [
        node("Sum", [f"v{source}" for source in direct], f"v{at}", f"n{at}")
        for at, direct in enumerate(sources)
    ]
    request = request_for(document(graph({"v-1": TYPE}, {f"v{size - 1}": TYPE}, nodes)))
    report = check_bundle(Bundle(targeting(request, select={"nodes": [f"n{at}" for at in sorted(chosen)]})))
    assert [finding.code for finding in report.findings] == ["OPTIMIZE.NOT_CONVEX"] * bool(between)
