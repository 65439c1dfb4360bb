"""GRAPH.*: dense and sparse constant tensors."""

import struct

from tests.rules.builders import (
    GRAPH,
    attribute,
    external_tensor,
    graph_of,
    graph_request,
    node,
    register_operators,
    tensor,
    with_bytes,
)
from tests.rules.catalog import breaks, keeps

FIRST = f"{GRAPH}/initializers/0"
SPARSE = f"{GRAPH}/sparse_initializers/0"


def with_initializer(initializer):
    request = graph_request()
    graph_of(request)["initializers"].append(initializer)
    return request


def with_data(request, data):
    request["functions"]["main"]["body"]["external_data"] = [{"location": "data.bin", "file": "data"}]
    return with_bytes(request, "data", data)


@breaks("GRAPH.TENSOR_SHAPE_INVALID", at=f"{FIRST}/type", each=["float[N]", "float[?]", "float[0,N]"])
@breaks("GRAPH.TENSOR_SHAPE_INVALID", says="2^53", each=[f"float[{2**27},{2**26}]", f"float[{'9' * 5000}]"])
@keeps("GRAPH.TENSOR_SHAPE_INVALID", each=["float[0]", f"float[{2**40},{2**40},0]"])
def tensor_without_elements(stated):
    return with_initializer(tensor("k", stated, []))


@breaks("GRAPH.TENSOR_COUNT_MISMATCH", at=f"{FIRST}/values", each=[("float[]", 0, 4), ("float[2,2]", 5, 16)])
@breaks("GRAPH.TENSOR_COUNT_MISMATCH", each=[(f"int8[{2**53 - 1}]", 1, 2**53 - 1)])
@breaks(
    "GRAPH.TENSOR_BYTE_SIZE_MISMATCH",
    at=f"{FIRST}/bytes",
    each=[("int4[3]", 3, 1), ("int4[3]", 3, 3), ("float[2]", 2, 0)],
)
@keeps(
    "GRAPH.TENSOR_COUNT_MISMATCH",
    "GRAPH.TENSOR_BYTE_SIZE_MISMATCH",
    each=[
        ("float[]", 1, 4),
        ("int4[3]", 3, 2),
        ("uint2[5]", 5, 2),
        ("float4e2m1[1]", 1, 1),
        ("bfloat16[2]", 2, 4),
    ],
)
def ones(stated, count, size):
    return with_initializer(tensor("k", stated, [1] * count, size))


@breaks("GRAPH.TENSOR_BYTE_SIZE_MISMATCH", says="Write 6", each=[4])
@keeps("GRAPH.TENSOR_BYTE_SIZE_MISMATCH", "GRAPH.TENSOR_VALUE_INVALID", each=[6])
def strings_count_their_utf8_bytes(size):
    return with_initializer(tensor("k", "string[3]", ["a\u20acb", "", "7"], size))


@breaks(
    "GRAPH.TENSOR_VALUE_INVALID",
    at=f"{FIRST}/values/0",
    each=[
        ("int2", 2), ("int4", -9), ("uint4", 16), ("uint8", -1), ("int8", 128), ("int32", 0.5),
        ("int32", True), ("int32", "NaN"), ("int64", 2**53), ("int64", str(2**63)), ("uint64", str(2**64)),
        ("bool", 1), ("float", True), ("float", "1.5"), ("float", 1e39), ("float16", 65520),
        ("float8e4m3fn", "Infinity"), ("float8e4m3fn", 500), ("float8e8m0", 0), ("float4e2m1", "NaN"),
        ("float", {"real": 1, "imaginary": 0}), ("complex64", 1),
        ("complex64", {"real": 1e39, "imaginary": 0}),
    ],
)  # fmt: skip
@keeps(
    "GRAPH.TENSOR_VALUE_INVALID",
    each=[
        ("int2", -2), ("int4", -8), ("uint4", 15), ("int32", 2.0), ("int64", str(-(2**63))),
        ("uint64", str(2**64 - 1)), ("bool", True), ("float", 0.1), ("float", 3.4028235e38),
        ("float", "-Infinity"), ("float16", 65504), ("double", 1e308), ("float8e4m3fn", "NaN"),
        ("float8e5m2", "Infinity"), ("complex128", {"real": "NaN", "imaginary": 1e39}),
    ],
)  # fmt: skip
def scalar(element, value):
    return with_initializer(tensor("k", f"{element}[]", [value]))


@breaks("GRAPH.TENSOR_VALUE_INVALID")
def number_in_a_string_tensor():
    return with_initializer(tensor("k", "string[]", [7], 1))


@breaks("GRAPH.TENSOR_VALUE_INVALID", at=f"{GRAPH}/nodes/2/attributes/value/value/values/1", times=1)
def constant_node_is_checked_too():
    request = graph_request()
    value = attribute("tensor", tensor("", "uint8[3]", [1, 256, 300]))
    graph_of(request)["nodes"].append(node("Constant", "", "k", value=value))
    return register_operators(request)


@breaks("GRAPH.TENSOR_DATA_REQUIRED", at=FIRST, each=[("float[1]", 4), ("float[0]", 0)])
def no_data(stated, size):
    return with_initializer(tensor("k", stated, [], size) | {"values": None})


@breaks("GRAPH.TENSOR_DATA_REQUIRED", says="strings", each=[{"type": "string[2]"}])
@breaks("GRAPH.TENSOR_DATA_CONFLICT", at=FIRST, each=[{"values": [1, 2]}, {"values": []}])
@keeps("GRAPH.TENSOR_DATA_REQUIRED", "GRAPH.TENSOR_DATA_CONFLICT", each=[{}])
def external_with(change):
    return with_data(with_initializer(external_tensor("k", "float[2]", "data.bin", 0, 8) | change), bytes(8))


@breaks("GRAPH.TENSOR_EXTERNAL_RANGE_INVALID", at=f"{FIRST}/external", each=[(9, 8), (2**53 - 1, 8)])
@breaks("GRAPH.TENSOR_BYTE_SIZE_MISMATCH", at=f"{FIRST}/external/length", times=1, each=[(0, 4), (0, 12)])
@keeps("GRAPH.TENSOR_EXTERNAL_RANGE_INVALID", each=[(8, 8), (1, 8)])
def slice_of_sixteen_bytes(offset, length):
    piece = external_tensor("k", "float[2]", "data.bin", offset, length) | {"bytes": 8}
    return with_data(with_initializer(piece), bytes(16))


def with_sparse(indices, stored="float[2]", shape=(2, 3)):
    request = graph_request()
    sparse = {"values": tensor("k", stored, [1, 2]), "indices": indices, "shape": list(shape)}
    graph_of(request)["sparse_initializers"] = [sparse]
    graph_of(request)["nodes"].append(node("Relu", "k", "dense"))
    return register_operators(request)


@breaks(
    "GRAPH.SPARSE_SHAPE_INVALID",
    at=f"{SPARSE}/indices",
    each=[("int64[2]", [0, 6]), ("int64[2]", [-1, 0]), ("int64[2]", [1, 1]), ("int64[2,2]", [0, 3, 1, 0])],
)
@breaks(
    "GRAPH.SPARSE_SHAPE_INVALID",
    at=f"{SPARSE}/indices/type",
    times=1,
    each=[("int32[2]", [0, 1]), ("int64[1]", [0]), ("int64[2,1]", [0, 1]), ("int64[1,2,1]", [0, 1])],
)
@keeps("GRAPH.SPARSE_SHAPE_INVALID", each=[("int64[2]", [0, 5]), ("int64[2,2]", [0, 0, 1, 2])])
def sparse_indices(stated, numbers):
    return with_sparse(tensor("", stated, numbers))


@breaks(
    "GRAPH.SPARSE_SHAPE_INVALID",
    each=[("float[1,2]", [2, 3]), ("float[2]", [2**30, 2**30]), ("float[2]", [0])],
)
def sparse_layout(stored, shape):
    return with_sparse(tensor("", "int64[2]", [0, 1]), stored, shape)


@breaks("GRAPH.SPARSE_SHAPE_INVALID", each=[6])
@keeps("GRAPH.SPARSE_SHAPE_INVALID", each=[5])
def sparse_indices_in_a_file(last):
    request = with_sparse(external_tensor("", "int64[2]", "data.bin", 8, 16))
    return with_data(request, struct.pack("<3q", 99, 0, last))


@breaks("GRAPH.TENSOR_BYTE_SIZE_MISMATCH", at=f"{SPARSE}/indices/bytes")
def halves_of_a_sparse_tensor_are_tensors():
    return with_sparse(tensor("", "int64[2]", [0, 1], 8))
