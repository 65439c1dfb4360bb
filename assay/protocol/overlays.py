"""What an overlay stores, in which shapes, and how to read the public part.

The range of each code type is in `tensor_types`.
"""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from assay.protocol.findings import DocumentError, Place, error, quote
from assay.protocol.model.quantization import (
    Blocked,
    PerAxis,
    PerTensor,
    QuantizedValue,
    QuantizedWeight,
    StaticParameters,
    StoredTensor,
    StoredZeroPoint,
)
from assay.protocol.model.quantization_tensors import TensorDocument
from assay.protocol.record_shapes import record_shape
from assay.protocol.shapes import Reading
from assay.protocol.structure import resembles
from assay.protocol.tensor_types import parse_type
from assay.text import counted

TARGET_ELEMENTS = ("float", "float16", "bfloat16")
"""The floating-point types that some version of ONNX's QuantizeLinear takes."""

Role = Literal["codes", "scale", "zero point"]
Extents = tuple[int | str, ...]


class Stored(NamedTuple):
    role: Role
    tensor: StoredTensor
    at: Place


def stored_tensors(entry: QuantizedWeight | QuantizedValue, at: Place = ()) -> Iterator[Stored]:
    """Those of one entry, with places that continue `at`. Dynamic parameters store nothing."""
    parameters: QuantizedWeight | StaticParameters
    if isinstance(entry, QuantizedWeight):
        yield Stored("codes", entry.codes, (*at, "codes"))
        parameters = entry
    elif isinstance(entry.parameters, StaticParameters):
        parameters, at = entry.parameters, (*at, "parameters")
    else:
        return
    yield Stored("scale", parameters.scale, (*at, "scale"))
    if isinstance(parameters.zero_point, StoredZeroPoint):
        yield Stored("zero point", parameters.zero_point.tensor, (*at, "zero_point", "tensor"))


def parameter_shape(target: Extents, granularity: PerTensor | PerAxis | Blocked) -> Extents | None:
    """The shape of the scale and of the zero point. None when the target lacks the axis.

    Blocks along an extent that is not a number come to "?".
    """
    if isinstance(granularity, PerTensor):
        return ()
    if not -len(target) <= granularity.axis < len(target):
        return None
    extent = target[granularity.axis]
    if isinstance(granularity, PerAxis):
        return (extent,)
    shape = list(target)
    shape[granularity.axis] = -(-extent // granularity.block_size) if isinstance(extent, int) else "?"
    return tuple(shape)


def read_tensor_document(value: Any, file: str) -> TensorDocument:
    """Type the JSON of a file. Raises DocumentError unless each tensor has one value for each element."""
    at, code = ("objects", file), "QUANTIZATION.FILE_INVALID"
    if not resembles(value, TensorDocument):
        message = f"The JSON in {quote(file)} is not a quantization-tensor document."
        repair = 'Write {"kind": "runlocal.quantization-tensors", "protocol_version": "1.0", "tensors": {}}.'
        raise DocumentError([error(code, at, message, repair)])
    reading = Reading()
    document: TensorDocument = record_shape(TensorDocument).read(value, at, reading)
    if reading.findings:
        raise DocumentError(reading.findings)
    for name, tensor in document.tensors.items():
        count = parse_type(tensor.type).count
        if count is None:
            message = f"{quote(tensor.type)} is not a fixed shape of at most 2^53 - 1 elements."
            reading.report(code, (*at, "tensors", name, "type"), message, "Write each extent as a number.")
        elif count != len(tensor.values):
            message = f"{quote(name)} lists {counted(len(tensor.values), 'value')}; its type holds {count}."
            repair = "List every element in row-major order, or correct the type."
            reading.report(code, (*at, "tensors", name, "values"), message, repair)
    if reading.findings:
        raise DocumentError(reading.findings)
    return document
