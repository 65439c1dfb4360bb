"""Small valid programs of black boxes, for the cases about steps, state and examples."""

from tests.rules.builders import add_extension, bytes_file, function, request_with

NONE = {"kind": "none"}
LOCAL = {"kind": "local", "binding": "mine"}


def dim(low, high, multiple_of=1, sum=""):
    made = {"min": low, "max": high, "multiple_of": multiple_of}
    return made | ({"equals": {"sum": sum.split()}} if sum else {})


def port(stated, private=True, **domain):
    return {"type": stated, "private": private, "domain": domain}


def ref(text):
    """An input such as "x", a step's output such as "first.y", or a constant such as "=zero"."""
    if text.startswith("="):
        return {"constant": text[1:]}
    name, _, output = text.partition(".")
    return {"step": name, "output": output} if output else {"input": name}


def step(call, weights=None, after=(), **inputs):
    bound = {name: ref(source) for name, source in inputs.items()}
    return {"call": call, "inputs": bound, "weights": weights or {}, "after": list(after)}


def steps(outputs, **named):
    return {"kind": "steps", "steps": named, "outputs": {name: ref(text) for name, text in outputs.items()}}


def generated(generator, *numbers):
    keys = ["value"] if generator == "fixed" else ["lower", "upper"]
    made = {"kind": "generated", "generator": generator, "version": "1", "seed": 7}
    return made | dict(zip(keys, numbers, strict=True))


def stored_file(request, name, role, size=16):
    """Add a file whose bytes lie elsewhere. Returns a source that names it."""
    request["files"][name] = bytes_file(bytes(size), role, location={"kind": "stored"})
    return {"kind": "file", "file": name}


def add_constant(request, stated, name="zero"):
    """The constant comes from an extension, so that it needs no bytes. Returns a source that names it."""
    source = add_extension(request, "constant")
    request.setdefault("constants", {})[name] = {"type": stated, "source": source}
    return {"kind": "constant", "constant": name}


def add_example(request, **fields):
    """The example "one" of "run", with no value for any input or slot. Returns it."""
    main = request["functions"]["main"]
    pairs = {name: pair for name, pair in main.get("state", {}).items() if pair.get("read")}
    reads = [pair["read"] for pair in pairs.values()]
    request["examples"]["one"] = {
        "entrypoint": "run",
        "inputs": {name: {"source": NONE} for name in main["inputs"] if name not in reads},
        "state": {request["entrypoints"]["run"]["state"][name]: {"source": NONE} for name in pairs},
        **fields,
    }
    return request["examples"]["one"]


def main_of(request):
    return request["functions"]["main"]


def steps_of(request):
    return main_of(request)["body"]["steps"]


def single(inputs, outputs=None, **more):
    return request_with({"main": function(inputs, outputs or {}, **more)})


def join():
    """main(a: float[A], b: float[B], n: int64[]) -> y: float[C], with C = A + B."""
    dimensions = {"A": dim(1, 8), "B": dim(2, 8, 2), "C": dim(0, 12, sum="A B")}
    return single(
        {"a": "float[A]", "b": "float[B]", "n": "int64[]"}, {"y": "float[C]"}, dimensions=dimensions
    )


def passing(source, receiver, own=None, called=None):
    """main hands its input x to the input x of "callee", in the step "only"."""
    main = function({"x": source}, {}, steps({}, only=step("callee", x="x")), dimensions=own or {})
    return request_with({"main": main, "callee": function({"x": receiver}, {}, dimensions=called or {})})


def decoder():
    """main(x: float[1], past: float[T]) -> grown: float[T1] keeps the pair "kv" in the slot "cache"."""
    dimensions = {"S": dim(1, 1), "T": dim(0, 16), "T1": dim(1, 16, sum="T S")}
    request = single(
        {"x": "float[S]", "past": port("float[T]", private=False)},
        {"grown": "float[T1]"},
        dimensions=dimensions,
        state={"kv": {"read": "past", "write": "grown"}},
    )
    request["entrypoints"]["run"]["state"] = {"kv": "cache"}
    request["state"] = {"cache": state_slot()}
    return request


def state_slot():
    return {"lives": "per_session", "initial": NONE, "reset": "new_instance", "private": False}
