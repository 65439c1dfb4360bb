"""Requests with enough parts to select from."""

from tests.rules.builders import (
    attribute,
    document,
    function,
    graph,
    graph_request,
    local_function,
    node,
    request_for,
    request_with,
)

TYPE = "float[2,4]"
NONE = {"kind": "none"}
LOCAL = {"kind": "local", "binding": "values"}


def targeting(request, where=None, **target):
    """The target "part", which lies in the function "main" unless `where` says otherwise."""
    return request | {"optimize": {"part": {"where": where or {"function": "main"}, **target}}}


def diamond():
    """top(x, w) feeds left and right, which meet in bottom. side reads only z, and its node has no name."""
    nodes = [
        node("MatMul", "x w", "t", "top"),
        node("Relu", "t", "l", "left"),
        node("Neg", "t", "r", "right"),
        node("Add", "l r", "y", "bottom"),
        node("Abs", "z", "side"),
    ]
    inputs = {"x": TYPE, "z": TYPE, "w": "float[4,4]"}
    main = graph(inputs, {"y": TYPE, "side": TYPE}, nodes, types={"t": TYPE, "l": TYPE})
    return request_for(document(main), weights=["w"])


def branching():
    """before, then the If "choice", then after. One branch is a, b, c and captures before's result."""
    chain = [node("Relu", "h", "p", "a"), node("Relu", "p", "q", "b"), node("Relu", "q", "r", "c")]
    branches = {
        "then_branch": attribute("graph", graph({}, {"r": TYPE}, chain)),
        "else_branch": attribute("graph", graph({}, {"r": TYPE}, [node("Neg", "x", "r", "other")])),
    }
    nodes = [
        node("Relu", "x", "h", "before"),
        node("If", "flag", "k", "choice", **branches),
        node("Act", "k", "y", "after"),
    ]
    act = local_function(
        "Act", "i", "o", [node("Abs", "i", "m", "f"), node("Abs", "m", "n", "g"), node("Abs", "n", "o", "j")]
    )
    return request_for(document(graph({"x": TYPE, "flag": "bool[]"}, {"y": TYPE}, nodes), [act]))


def chain(**calls):
    """A function whose steps run one after another. Each is its callee and its weight bindings."""
    steps, source = {}, {"input": "x"}
    for name, (callee, weights) in calls.items():
        steps[name] = {"call": callee, "inputs": {"x": source}, "weights": weights}
        source = {"step": name, "output": "y"}
    return function({"x": TYPE}, {"y": TYPE}, {"kind": "steps", "steps": steps, "outputs": {"y": source}})


def nested_steps():
    """main is begin, core and end. core is lower and upper, which call the graph "layer" on w0 and w1."""
    layer = graph_request()
    functions = {
        "main": chain(begin=("prepare", {}), core=("block", {}), end=("finish", {})),
        "block": chain(lower=("layer", {"w": "w0"}), upper=("layer", {"w": "w1"})),
        "layer": layer["functions"]["main"],
        "prepare": function({"x": TYPE}, {"y": TYPE}),
        "finish": function({"x": TYPE}, {"y": TYPE}),
    }
    slots = {"w0": {"type": "float[4,4]"}, "w1": {"type": "float[4,4]"}}
    return request_with(functions, files=layer["files"], operators=layer["operators"], weights=slots)


def example(inputs, weights=None, entrypoint="run", **more):
    inputs, weights = (
        {key: {"source": source} for key, source in part.items()} for part in (inputs, weights or {})
    )
    return {"entrypoint": entrypoint, "inputs": inputs, "weights": weights, **more}
