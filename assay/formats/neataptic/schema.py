"""The fields of a NeatapticTS file, and the reading of one within limits."""

import codecs
import re
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Raw, Struct

from assay.errors import InvalidModelError, UnsupportedModelError
from assay.formats import impostors
from assay.outside_faults import raise_if_machine_fault
from assay.protocol.json_text import collector_paused
from assay.protocol.limits import MAX_DOCUMENT_BYTES
from assay.text import decode_text

MAX_NODES = 100_000
MAX_VALUES = 25_000_000
"""In all the weights together, and in one row of any layer."""

AGAIN = "Export the model again."

Name = Annotated[str, Meta(max_length=256)]
Size = Annotated[int, Meta(ge=1, le=MAX_VALUES)]
Int64 = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
_Version = Annotated[int, Meta(ge=1, le=1000)]
_MANY, _FEW = Meta(max_length=MAX_NODES), Meta(max_length=8)


class _Part(Struct, omit_defaults=True):
    """Unknown fields are passed over, since later exporters add some."""


class Dimension(_Part):
    dim_value: Size | None = None
    dim_param: Name | None = None


class Shape(_Part):
    dim: Annotated[list[Dimension], _FEW]


class TensorType(_Part):
    elem_type: int
    shape: Shape


class ValueType(_Part):
    tensor_type: TensorType


class Port(_Part):
    name: Name
    type: ValueType


class Tensor(_Part):
    """The values stay text until they have been counted."""

    name: Name
    data_type: int
    dims: Annotated[list[Size], _FEW]
    float_data: Raw = Raw()
    int32_data: Raw = Raw()
    int64_data: Raw = Raw()


class Attribute(_Part):
    name: Name
    type: Name | None = None
    f: float | None = None
    i: Int64 | None = None
    s: Name | None = None
    floats: Annotated[list[float], _FEW] | None = None
    ints: Annotated[list[Int64], _FEW] | None = None
    strings: Annotated[list[Name], _FEW] | None = None


class Node(_Part):
    op_type: Name
    input: Annotated[list[Name], _MANY]
    output: Annotated[list[Name], Meta(min_length=1, max_length=8)]
    name: Name = ""
    attributes: Annotated[list[Attribute], Meta(max_length=32)] | None = None
    domain: Name = ""

    @property
    def title(self) -> str:
        return f"{self.op_type} node {self.name or self.output[0]!r}"


class Graph(_Part):
    inputs: Annotated[list[Port], Meta(min_length=1, max_length=MAX_NODES)]
    outputs: Annotated[list[Port], Meta(min_length=1, max_length=1)]
    initializer: Annotated[list[Tensor], _MANY]
    node: Annotated[list[Node], Meta(min_length=1, max_length=MAX_NODES)]


class Opset(_Part):
    version: _Version
    domain: Name


class Property(_Part):
    key: Name
    value: str


class Document(_Part):
    graph: Graph
    ir_version: _Version | None = None
    opset_import: Annotated[list[Opset], _FEW] = []
    producer_name: str = ""
    producer_version: str = ""
    doc_string: str = ""
    metadata_props: Annotated[list[Property], _MANY] = []


def read_document(path: Path) -> Document:
    try:
        impostors.refuse_placeholder(path, path.name)
        if (size := path.stat().st_size) > MAX_DOCUMENT_BYTES:
            raise InvalidModelError(
                f"{path.name} has {size:,} bytes, and the limit for a NeatapticTS file is "
                f"{MAX_DOCUMENT_BYTES >> 20} MiB. Use its binary ONNX export."
            )
        return parse_document(path.read_bytes(), path.name)
    except OSError as error:
        raise_if_machine_fault(error)
        raise InvalidModelError(f"{path.name} cannot be read: {error.strerror}.") from None


def parse_document(data: bytes, name: str) -> Document:
    """No message repeats the text, which holds the weights."""
    try:
        if data.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            data = decode_text(data).encode()
        with collector_paused():
            return msgspec.json.decode(data, type=Document)
    except msgspec.ValidationError as error:
        if _is_protobuf_json(data):
            raise UnsupportedModelError(
                f"{name} is ONNX in protobuf's JSON form, not a NeatapticTS model. Save it as a .onnx file."
            ) from None
        cause = f"does not follow the NeatapticTS schema: {described(error)}"
    except msgspec.DecodeError as error:
        place = re.search(r"byte (\d+)\)", str(error))
        cause = f"is corrupt: it stops being JSON at byte {place[1]}" if place else "is not UTF-8 text"
        if "truncated" in str(error):
            cause = "is truncated"
    except UnicodeError:
        cause = "is not UTF-8 text"
    except RecursionError:
        cause = "nests its values too deeply to be read"
    raise InvalidModelError(f"{name} {cause}. {AGAIN}")


def described(error: msgspec.DecodeError) -> str:
    text = str(error).replace(" - at ", " at ").replace("`", "").replace("$.", "")
    return text[0].lower() + text[1:]


class _Outline(Struct):
    graph: dict[str, Raw]


def _is_protobuf_json(data: bytes) -> bool:
    try:
        graph = msgspec.json.decode(data, type=_Outline).graph
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return False
    return "output" in graph and "outputs" not in graph and "inputs" not in graph
