"""OPTIMIZE: where a target lies, what it selects, and the work that it wants."""

from tests.rules.builders import (
    add_extension,
    black_box_request,
    function,
    graph_of,
    graph_request,
    request_with,
)
from tests.rules.catalog import breaks, keeps
from tests.rules.overlays import TENSOR_FILE, public, quantized, tensor_file, weight
from tests.rules.programs import LOCAL, NONE, branching, diamond, example, nested_steps, targeting

PART = "/optimize/part"


@keeps("OPTIMIZE.PATH_NOT_FOUND", each=[[], ["begin"], ["core", "upper"]])
@breaks("OPTIMIZE.PATH_NOT_FOUND", at=f"{PART}/where/path/0", times=1, each=[["upper"], ["block", "upper"]])
@breaks("OPTIMIZE.PATH_NOT_FOUND", at=f"{PART}/where/path/1", each=[["core", "end"], ["begin", "core"]])
@breaks("OPTIMIZE.PATH_NOT_FOUND", says="has no steps", each=[["core", "upper", "relu"]])
def path(steps):
    return targeting(nested_steps(), {"entrypoint": "run", "path": steps})


@breaks("OPTIMIZE.PATH_NOT_FOUND")
def broken_path_leaves_the_rest_unjudged():
    where = {"entrypoint": "run", "path": ["ghost"]}
    return targeting(nested_steps(), where, select={"nodes": ["relu"]}, wants=["shape"])


@keeps(
    "OPTIMIZE.BODY_KIND_INVALID",
    each=[(["begin"], "body"), (["core"], {"steps": ["upper"]}), (["core", "upper"], {"nodes": ["relu"]})],
)
@breaks(
    "OPTIMIZE.BODY_KIND_INVALID",
    at=f"{PART}/select",
    each=[
        (["begin"], {"steps": []}),
        (["begin"], {"nodes": ["relu"]}),
        (["core"], {"nodes": ["upper"]}),
        (["core", "upper"], {"steps": ["relu"]}),
    ],
)
def selection_and_body(steps, select):
    return targeting(nested_steps(), {"entrypoint": "run", "path": steps}, select=select)


@keeps("OPTIMIZE.BODY_KIND_INVALID")
def extension_selects_in_any_body():
    request = black_box_request()
    return targeting(request, select=add_extension(request, "target"))


@keeps(
    "OPTIMIZE.SELECTION_NOT_FOUND",
    "OPTIMIZE.NOT_CONVEX",
    each=[
        [],
        ["top"],
        ["left", "right"],
        ["left", "top"],
        ["/graph/node/4", "top"],
        ["/graph/node/0", "top"],
        ["bottom", "left", "right", "top"],
    ],
)
@breaks(
    "OPTIMIZE.SELECTION_NOT_FOUND",
    at=f"{PART}/select/nodes/0",
    each=[[""], ["ghost"], ["/graph/node/5"], ["/graph/node/01"], ["/graph/node/-1"], ["/graph/nodes/0"]],
)
@breaks("OPTIMIZE.SELECTION_NOT_FOUND", says='makes it, "left"', each=[["l"]])
@breaks(
    "OPTIMIZE.SELECTION_NOT_FOUND", says='Did you mean "right"', each=[["bottom", "left", "rihgt", "top"]]
)
@breaks("OPTIMIZE.NOT_CONVEX", times=1, each=[["bottom", "top"], ["/graph/node/0", "/graph/node/3"]])
@breaks("OPTIMIZE.NOT_CONVEX", says='through node "right"', each=[["bottom", "left", "top"]])
def nodes(names):
    return targeting(diamond(), select={"nodes": names})


@breaks("OPTIMIZE.SELECTION_NOT_FOUND", says='"/graph/node/1", "/graph/node/2"')
def two_nodes_have_the_name():
    request = diamond()
    graph_of(request)["nodes"][2]["name"] = "left"
    return targeting(request, select={"nodes": ["left"]})


@keeps(
    "OPTIMIZE.SELECTION_NOT_FOUND",
    "OPTIMIZE.NOT_CONVEX",
    each=[
        ["after", "before", "choice"],
        ["a", "b"],
        ["a", "before"],
        ["a", "c", "choice"],
        ["a", "other"],
        ["f", "g"],
    ],
)
@breaks(
    "OPTIMIZE.NOT_CONVEX", each=[["after", "before"], ["a", "c"], ["b", "before"], ["after", "c"], ["f", "j"]]
)
def nested_nodes(names):
    return targeting(branching(), select={"nodes": names})


@breaks("GRAPH.CYCLE")
def cycle_is_not_also_a_detour():
    request = diamond()
    graph_of(request)["nodes"][0]["inputs"][0] = "y"
    return targeting(request, select={"nodes": ["top"]})


@keeps("OPTIMIZE.SELECTION_NOT_FOUND", "OPTIMIZE.NOT_CONVEX", each=[["begin", "core"], ["end"]])
@breaks("OPTIMIZE.SELECTION_NOT_FOUND", at=f"{PART}/select/steps/2", each=[["begin", "end", "upper"]])
@breaks("OPTIMIZE.NOT_CONVEX", says='through step "core"', each=[["begin", "end"]])
def steps(names):
    return targeting(nested_steps(), select={"steps": names})


@keeps("OPTIMIZE.NOT_CONVEX", each={"unordered": []})
@breaks("OPTIMIZE.NOT_CONVEX", each={"ordered": ["begin"]})
def after_edges_are_paths(after):
    request = nested_steps()
    request["functions"]["main"]["body"]["steps"]["core"] |= {"inputs": {"x": {"input": "x"}}, "after": after}
    return targeting(request, select={"steps": ["begin", "end"]})


# Work


@keeps(
    "OPTIMIZE.WORK_UNKNOWN", "OPTIMIZE.WORK_UNAVAILABLE", each=[["input_values", "shape", "weight_values"]]
)
@breaks("OPTIMIZE.WORK_UNKNOWN", at=f"{PART}/wants/1", says='"shape"?', times=1, each=[["shape", "shapes"]])
def wants(kinds):
    request = graph_request() | {"examples": {"one": example({"x": LOCAL}, {"*": LOCAL})}}
    return targeting(request, wants=kinds)


@breaks("OPTIMIZE.WORK_UNAVAILABLE", says="no example", each=["input_values", "shape", "weight_values"])
def only_another_entrypoint_has_an_example(kind):
    request = black_box_request() | {"examples": {"one": example({"x": LOCAL}, entrypoint="other")}}
    request["entrypoints"]["other"] = {"function": "main"}
    return targeting(request, {"entrypoint": "run"}, wants=[kind])


@keeps("OPTIMIZE.WORK_UNAVAILABLE", each=["layer"])
@breaks("OPTIMIZE.WORK_UNAVAILABLE", says="no entrypoint reaches", each=["spare"])
def function_takes_the_examples_of_its_callers(name):
    request = nested_steps() | {"examples": {"one": example({"x": NONE})}}
    request["functions"]["spare"] = function({}, {"y": "float[1]"})
    return targeting(request, {"function": name}, wants=["shape"])


@keeps(
    "OPTIMIZE.WORK_UNAVAILABLE",
    each={
        "extent": ("float[T]", [{"T": 3}]),
        "range-of-one": ("float[T]", [{"T": {"min": 3, "max": 3}}]),
        "through-a-sum": ("float[T]", [{"U": 4}]),
        "second-example": ("float[T]", [{}, {"T": 3}]),
    },
)
@breaks(
    "OPTIMIZE.WORK_UNAVAILABLE",
    at=f"{PART}/wants/0",
    each={
        "unbound": ("float[T]", [{}]),
        "range": ("float[T]", [{"T": {"min": 2, "max": 3}}]),
        "undeclared": ("float[T,B]", [{"T": 3}]),
        "unnamed": ("float[T,?]", [{"T": 3}]),
    },
)
def shape_work(stated, bindings):
    dimensions = {
        "T": {"min": 1, "max": 8},
        "S": {"min": 1, "max": 1},
        "U": {"min": 2, "max": 9, "equals": {"sum": ["T", "S"]}},
    }
    main = function({"x": stated}, {"y": "float[U]"}, dimensions=dimensions)
    examples = {f"e{index}": example({"x": NONE}, dimensions=bound) for index, bound in enumerate(bindings)}
    return targeting(request_with({"main": main}, examples=examples), wants=["shape"])


@breaks("OPTIMIZE.WORK_UNAVAILABLE", says='"one" has no value for "z"')
def no_single_example_has_every_input():
    examples = {"one": example({"x": LOCAL, "z": NONE}), "two": example({"x": NONE, "z": LOCAL})}
    return targeting(diamond() | {"examples": examples}, wants=["input_values"])


@keeps(
    "OPTIMIZE.WORK_UNAVAILABLE", each=[{"/weights/*": LOCAL}, {"/weights/w0": LOCAL, "/weights/w1": LOCAL}]
)
@breaks(
    "OPTIMIZE.WORK_UNAVAILABLE",
    says='"w1"',
    each={
        "none": {},
        "one-slot": {"/weights/w0": LOCAL},
        "overridden": {"/weights/*": LOCAL, "/weights/w1": NONE},
    },
)
def weight_work(sources):
    request = nested_steps() | {"examples": {"one": example({"x": NONE}, sources)}}
    return targeting(request, wants=["weight_values"])


@keeps("OPTIMIZE.WORK_UNAVAILABLE", each={"public": public("s", "float[]")})
@breaks("OPTIMIZE.WORK_UNAVAILABLE", each={"local": "float[]"})
def overlay_stands_in_for_a_weight(scale):
    request = quantized({"w": weight(public("q", "int8[4,6]"), scale)})
    request["files"][TENSOR_FILE] = tensor_file(q=("int8[4,6]", [1] * 24), s=("float[]", [1]))
    request["examples"] = {"one": example({"x": NONE}, {"v": LOCAL})}
    return targeting(request, wants=["weight_values"])
