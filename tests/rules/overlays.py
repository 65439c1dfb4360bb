"""Parts of a quantization overlay, as plain JSON."""

from tests.rules.builders import document, graph, json_file, node, request_for

TENSOR_FILE = "tensors.json"
PER_TENSOR = {"kind": "per_tensor"}
# From the ONNX changelog: QuantizeLinear and DequantizeLinear changed together at each of these.
_VERSIONS = (10, 13, 19, 21, 23, 24, 25)


def per_axis(axis):
    return {"kind": "per_axis", "axis": axis}


def blocked(axis, size):
    return {"kind": "blocked", "axis": axis, "block_size": size}


def scheme(code="int8", granularity=PER_TENSOR, opset=21, **more):
    version = max((since for since in _VERSIONS if since <= opset), default=1)
    return {
        "kind": "onnx_affine",
        "domain": "",
        "opset": opset,
        "quantize_schema_version": version,
        "dequantize_schema_version": version,
        "code_type": code,
        "granularity": granularity,
    } | more


def local(binding, stated):
    return {"kind": "local", "binding": binding, "type": stated}


def public(name, stated):
    return {"kind": "file", "file": TENSOR_FILE, "tensor": name, "type": stated}


def _parameters(name, scale, zero):
    scale, zero = (
        local(f"{name}.{role}", tensor) if isinstance(tensor, str) else tensor
        for role, tensor in (("scale", scale), ("zero", zero))
    )
    return {
        "scale": scale,
        "zero_point": {"kind": "stored", "tensor": zero} if zero else {"kind": "implicit_zero"},
    }


def weight(codes="int8[4,6]", scale="float[]", zero=None, name="w", **terms):
    """A tensor is a record, or the type of a local one. `terms` are the scheme's."""
    codes = local(f"{name}.codes", codes) if isinstance(codes, str) else codes
    return {"scheme": scheme(**terms), "codes": codes, **_parameters(name, scale, zero)}


def static(scale="float[]", zero=None, **terms):
    return {"scheme": scheme(**terms), "parameters": {"kind": "static", **_parameters("h", scale, zero)}}


def dynamic(version=11, code="uint8", **terms):
    parameters = {"kind": "dynamic", "rule": "onnx_dynamic_quantize_linear", "schema_version": version}
    return {"scheme": scheme(code, **terms), "parameters": parameters}


def tensor_file(**tensors):
    """Each tensor is its type and its values."""
    held = {name: {"type": stated, "values": values} for name, (stated, values) in tensors.items()}
    return json_file({"kind": "runlocal.quantization-tensors", "protocol_version": "1.0", "tensors": held})


def quantized(weights=None, values=None, opset=21, element="float"):
    """main(x: [N,4]) -> y: [N,3]. h: [N,6] = x w, and y = h v, with the weights w: [4,6] and v: [6,3]."""
    inputs = {"x": f"{element}[N,4]", "w": f"{element}[4,6]", "v": f"{element}[6,3]"}
    nodes = [node("MatMul", "x w", "h"), node("MatMul", "h v", "y")]
    main = graph(inputs, {"y": f"{element}[N,3]"}, nodes, types={"h": f"{element}[N,6]"})
    request = request_for(document(main, opset=opset), weights=["w", "v"])
    request["functions"]["main"]["quantization"] = {"weights": weights or {}, "values": values or {}}
    return request
