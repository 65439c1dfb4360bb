"""QUANTIZATION: where codes, scales and zero points are kept, and what public ones hold."""

import json

from assay.protocol.bundle import Bundle
from tests.rules.builders import add_extension, bytes_file, function, with_bytes
from tests.rules.catalog import breaks, keeps
from tests.rules.overlays import TENSOR_FILE, local, per_axis, public, quantized, static, tensor_file, weight

W = "/functions/main/quantization/weights/w"
TENSORS = f"/objects/{TENSOR_FILE}/tensors"
NONE = {"kind": "none"}
CHECKPOINT = {"kind": "local", "binding": "checkpoint"}
GENERATED = {"kind": "generated", "generator": "fixed", "version": "1", "seed": 0, "value": 1}


def with_tensors(request, **tensors):
    request["files"][TENSOR_FILE] = tensor_file(**tensors)
    return request


def public_scale(held=("float[]", [0.5])):
    return with_tensors(quantized({"w": weight(scale=public("s", "float[]"))}), s=held)


def with_example(request, weights):
    sources = {key: {"source": source} for key, source in weights.items()}
    request["examples"] = {
        "one": {"entrypoint": "run", "inputs": {"x": {"source": NONE}}, "weights": sources}
    }
    return request


# Files


@keeps("QUANTIZATION.FILE_INVALID", each={"canonical": {}})
@breaks(
    "QUANTIZATION.FILE_INVALID",
    at=f"{W}/scale/file",
    says="canonical",
    times=1,
    each={
        "newline": {"end": b"\n"},
        "spaces": {"separators": (", ", ": ")},
        "unsorted": {"sort_keys": False},
        "mark": {"start": b"\xef\xbb\xbf"},
    },
)
def tensor_file_travels_as_bytes(layout):
    request, options = public_scale(), {"sort_keys": True, "separators": (",", ":")} | layout
    request["files"][TENSOR_FILE]["content"] = dict(
        reversed(request["files"][TENSOR_FILE]["content"].items())
    )
    start, end = options.pop("start", b""), options.pop("end", b"")
    text = json.dumps(request["files"][TENSOR_FILE]["content"], **options).encode()
    return with_bytes(request, TENSOR_FILE, start + text + end, format="json")


@breaks("QUANTIZATION.FILE_INVALID", says="role", times=1, each=["sample", "evidence", "extension"])
def tensor_file_has_another_role(role):
    request = public_scale()
    request["files"][TENSOR_FILE]["role"] = role
    return request


@breaks("QUANTIZATION.FILE_INVALID", says="format", times=1)
def tensor_file_is_raw_bytes():
    return with_bytes(public_scale(), TENSOR_FILE, b"\0\0\0?")


@breaks("QUANTIZATION.FILE_INVALID", says="travel", times=1)
def tensor_file_is_stored_elsewhere():
    request = public_scale()
    request["files"][TENSOR_FILE] = bytes_file(b"{}", format="json", location={"kind": "stored"})
    return Bundle(request)


@breaks(
    "QUANTIZATION.FILE_INVALID",
    times=1,
    each={
        "kind": {"kind": "runlocal.graph"},
        "version": {"protocol_version": "2.0"},
        "stray-key": {"note": ""},
        "no-map": {"tensors": []},
        "no-values": {"tensors": {"s": {"type": "float[]"}}},
        "other-name": {"tensors": {"scale": {"type": "float[]", "values": [1]}}},
        "other-type": {"tensors": {"s": {"type": "float[1]", "values": [1]}}},
        "too-many": {"tensors": {"s": {"type": "float[]", "values": [1, 2]}}},
        "open-shape": {"tensors": {"s": {"type": "float[N]", "values": [1]}}},
    },
)
def tensor_document_is_faulty(change):
    request = public_scale()
    request["files"][TENSOR_FILE]["content"] |= change
    return request


@breaks("QUANTIZATION.FILE_INVALID", at=f"/objects/{TENSOR_FILE}", each={"array": [0.5], "text": "0.5"})
def tensor_file_holds_other_json(content):
    request = public_scale()
    request["files"][TENSOR_FILE]["content"] = content
    return request


# Values


@keeps("QUANTIZATION.VALUE_INVALID", each=[("float", 1e-40), ("float", 3), ("float16", 65504)])
@breaks(
    "QUANTIZATION.VALUE_INVALID",
    at=f"{TENSORS}/s/values/0",
    times=1,
    each=[
        *(("float", wrong) for wrong in (0, -0.5, "NaN", "Infinity", 1e39, 1e-50, True, "1")),
        ("float16", 1e-8),
        ("float16", 70000),
    ],
)
def scale(element, value):
    request = quantized({"w": weight(scale=public("s", f"{element}[]"))}, element=element)
    return with_tensors(request, s=(f"{element}[]", [value]))


@keeps(
    "QUANTIZATION.VALUE_INVALID",
    each=[("int8", -128), ("uint8", 255), ("int4", 7), ("uint4", 15), ("float8e4m3fn", -448)],
)
@breaks(
    "QUANTIZATION.VALUE_INVALID",
    at=f"{TENSORS}/q/values/22",
    says="1 other",
    times=1,
    each=[
        ("int8", 128),
        ("int8", 0.5),
        ("uint8", -1),
        ("int4", 8),
        ("float8e4m3fn", 500),
        ("float8e4m3fn", "NaN"),
    ],
)
def codes(code, value):
    request = quantized({"w": weight(public("q", f"{code}[4,6]"), code=code)})
    return with_tensors(request, q=(f"{code}[4,6]", [0] * 22 + [value] * 2))


@breaks("QUANTIZATION.VALUE_INVALID", says="0 to 255")
def zero_point_of_a_value_is_out_of_range():
    request = quantized(values={"h": static(zero=public("z", "uint8[]"), code="uint8")})
    return with_tensors(request, z=("uint8[]", [256]))


# Bindings


@breaks(
    "QUANTIZATION.BINDING_CONFLICT",
    times=1,
    each={
        "roles": {"zero": local("w.codes", "int8[4,6]")},
        "types": {"scale": local("w.codes", "float[4,6]")},
    },
)
def one_entry_names_a_tensor_twice(tensors):
    blocks = {"kind": "blocked", "axis": 0, "block_size": 1}
    request = quantized({"w": weight(**{"scale": "float[4,6]"} | tensors, granularity=blocks)})
    return with_example(request, {"*": CHECKPOINT})


@keeps(
    "QUANTIZATION.BINDING_CONFLICT",
    each={"own-source": {"*": CHECKPOINT, "v": {"kind": "local", "binding": "head"}}, "no-source": {}},
)
@breaks(
    "QUANTIZATION.BINDING_CONFLICT",
    says="checkpoint.w.codes",
    times=1,
    each={"group": {"*": CHECKPOINT}, "same-prefix": {"w": CHECKPOINT, "v": CHECKPOINT}},
)
def two_weights_use_the_same_bindings(sources):
    """They may share the scale, which has one role and type, and not the codes."""
    return with_example(quantized({"w": weight(), "v": weight("int8[6,3]")}), sources)


@keeps("QUANTIZATION.BINDING_CONFLICT", each={"same-type": ("float[]", {"kind": "per_tensor"})})
@breaks("QUANTIZATION.BINDING_CONFLICT", times=1, each={"other-type": ("float[6]", per_axis(1))})
def two_entries_share_a_public_scale(stated, granularity):
    values = {"h": static(public("s", stated), granularity=granularity)}
    return with_tensors(quantized({"w": weight(scale=public("s", "float[]"))}, values), s=("float[]", [1]))


# Sources


@keeps(
    "QUANTIZATION.SOURCE_INVALID",
    each={
        "group": {"*": CHECKPOINT},
        "own": {"*": GENERATED, "w": CHECKPOINT},
        "float-weight": {"*": CHECKPOINT, "v": GENERATED},
        "none": {"w": NONE},
        "absent": {},
    },
)
@breaks(
    "QUANTIZATION.SOURCE_INVALID",
    times=1,
    each={
        "group": {"*": GENERATED},
        "own": {"*": CHECKPOINT, "/functions/main/weights/w": GENERATED},
        "constant": {"w": {"kind": "constant", "constant": "zeros"}},
        "file": {"w": {"kind": "file", "file": "sample"}},
    },
)
def source_of_local_codes(sources):
    request = with_example(quantized({"w": weight()}), sources)
    request["functions"]["main"]["weights"]["w"]["private"] = False
    request["constants"] = {"zeros": {"type": "float[4,6]", "source": {"kind": "file", "file": "zeros"}}}
    return with_bytes(with_bytes(request, "zeros", bytes(96)), "sample", bytes(96), "sample")


@keeps("QUANTIZATION.SOURCE_INVALID")
def public_tensors_need_no_local_source():
    request = quantized({"w": weight(public("q", "int8[4,6]"), public("s", "float[]"))})
    return with_example(
        with_tensors(request, q=("int8[4,6]", [1] * 24), s=("float[]", [1])), {"*": GENERATED}
    )


@keeps("QUANTIZATION.SOURCE_INVALID", each={"local": CHECKPOINT})
@breaks("QUANTIZATION.SOURCE_INVALID", at="/examples/one/weights/*/source", each={"generated": GENERATED})
def source_of_a_values_local_scale(group):
    return with_example(quantized(values={"h": static()}), {"*": group})


@keeps("QUANTIZATION.SOURCE_INVALID", each=[("/weights/*", CHECKPOINT), ("*", GENERATED)])
@breaks(
    "QUANTIZATION.SOURCE_INVALID", says='"layer"', each=[("/weights/*", GENERATED), ("/weights/s", GENERATED)]
)
def source_reaches_the_overlay_through_steps(key, source):
    """The slot s goes to a port of "block", which lifts w from "layer". The port v is not quantized."""

    def caller(callee, weights):
        step = {"call": callee, "inputs": {"x": {"input": "x"}}, "weights": weights | {"*": {"lift": ""}}}
        body = {"kind": "steps", "steps": {"only": step}, "outputs": {"y": {"step": "only", "output": "y"}}}
        return function({"x": "float[N,4]"}, {"y": "float[N,3]"}, body)

    request = quantized({"w": weight()})
    layer = request["functions"]["main"]
    request["functions"] = {"main": caller("block", {"w": "s"}), "block": caller("layer", {}), "layer": layer}
    request["weights"] = {"s": {"type": "float[4,6]"}}
    return with_example(request, {key: source})


@keeps("QUANTIZATION.STORAGE_INVALID", each=["quantization"])
@breaks("QUANTIZATION.STORAGE_INVALID", says='"layout"', each=["layout"])
def storage_extension(slot):
    request = quantized({"w": weight()})
    request["functions"]["main"]["quantization"]["storage"] = add_extension(request, slot)
    return request
