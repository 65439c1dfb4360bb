"""Open an ONNX file without loading its weights, and say why when it is no model."""

import io
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from assay.errors import InvalidModelError
from assay.formats import external_data, impostors
from assay.formats.onnx_wire import TruncatedError, WireError, skim_model
from assay.formats.tensor_protos import array_from_proto
from assay.formats.values import Array
from assay.onnx_walk import all_tensors
from assay.outside_faults import raise_if_machine_fault

MAX_FILE_BYTES = 2**31 - 1
"""Protobuf's own limit. Larger models keep their weights in external data, which has none."""

_CHUNK = 8 * 1024 * 1024
_PLAIN: dict[int, str] = {
    onnx.TensorProto.FLOAT: "<f4",
    onnx.TensorProto.FLOAT16: "<f2",
    onnx.TensorProto.INT8: "i1",
    onnx.TensorProto.UINT8: "u1",
}


@dataclass(frozen=True)
class OnnxModel:
    path: Path
    proto: onnx.ModelProto
    """Large initializers appear as external data, located in the model's own file when they lie there."""

    @cached_property
    def data_files(self) -> dict[str, int]:
        """The bytes that each external data file must hold at least, by location."""
        needed: dict[str, int] = {}
        for tensor in filter(external_data.is_external, all_tensors(self.proto)):
            part = external_data.slice_of(tensor)
            if part.location != self.path.name:
                needed[part.location] = max(needed.get(part.location, 0), part.offset + part.length)
        return dict(sorted(needed.items()))

    @cached_property
    def required_inputs(self) -> list[onnx.ValueInfoProto]:
        """The graph inputs that have no initializer to fall back on."""
        graph = self.proto.graph
        given = {tensor.name for tensor in graph.initializer}
        given.update(sparse.values.name for sparse in graph.sparse_initializer)
        return [value for value in graph.input if value.name not in given]

    def verify_data_files(self) -> None:
        for location, needed in self.data_files.items():
            path = external_data.locate(self.path, location)
            label = f"The external data file {location}"
            if needed:
                impostors.refuse_placeholder(path, label)
            if (size := path.stat().st_size) < needed:
                raise InvalidModelError(
                    f"{label} is truncated: it has {size:,} bytes and the model needs {needed:,}. "
                    "Upload it again."
                )

    def external_chunks(self, tensor: onnx.TensorProto, most: int = _CHUNK) -> Iterator[bytes]:
        """An external tensor's raw bytes, in parts of at most that size."""
        part = external_data.slice_of(tensor)
        is_own = part.location == self.path.name
        with (self.path if is_own else external_data.locate(self.path, part.location)).open("rb") as file:
            file.seek(part.offset)
            for start in range(0, part.length, most):
                wanted = min(most, part.length - start)
                if len(chunk := file.read(wanted)) < wanted:
                    raise InvalidModelError(f"{part.location} ends inside the tensor {tensor.name!r}.")
                yield chunk

    def array(self, tensor: onnx.TensorProto) -> Array:
        if external_data.is_external(tensor):
            data = b"".join(self.external_chunks(tensor, MAX_FILE_BYTES))
            if (dtype := _PLAIN.get(tensor.data_type)) and min(tensor.dims, default=0) >= 0:
                with suppress(ValueError):  # It spares two copies. Data that does not fit is reported below.
                    return np.frombuffer(data, dtype).reshape(tuple(tensor.dims))
            tensor = onnx.TensorProto(
                name=tensor.name, data_type=tensor.data_type, dims=tensor.dims, raw_data=data
            )
        return array_from_proto(tensor)


def open_model(path: Path) -> OnnxModel:
    """Read a model's structure, and check that all its external data is there."""
    model = read_structure(path)
    model.verify_data_files()
    return model


def read_structure(path: Path) -> OnnxModel:
    try:
        proto = _parse(path)
    except OSError as error:
        raise_if_machine_fault(error)
        raise InvalidModelError(f"{path.name} cannot be read: {error.strerror}.") from error
    if not proto.HasField("graph") or not proto.graph.output:
        raise InvalidModelError(
            f"{path.name} holds no graph with outputs: it is truncated, or not a model. Export it again."
        )
    if not proto.opset_import and proto.ir_version >= 3:
        raise InvalidModelError(
            f"{path.name} imports no opset: it is truncated, or its exporter left that out. Export it again."
        )
    return OnnxModel(path, proto)


def _parse(path: Path) -> onnx.ModelProto:
    name, size = path.name, path.stat().st_size
    impostors.refuse_other_format(path, name)
    if size > MAX_FILE_BYTES:
        raise InvalidModelError(
            f"{name} has {size:,} bytes, and an ONNX file holds at most 2 GiB. Save it with external data."
        )
    try:
        with io.BytesIO(path.read_bytes()) if size < 1024 * 1024 else path.open("rb") as file:
            return onnx.ModelProto.FromString(skim_model(file, name))
    except TruncatedError as error:
        if size < error.needed <= MAX_FILE_BYTES:
            raise InvalidModelError(
                f"{name} is truncated: it has {size:,} bytes of at least {error.needed:,}. Upload it again."
            ) from None
    except DecodeError as error:
        if "depth" in str(error).lower():
            raise InvalidModelError(
                f"{name} nests graphs deeper than protobuf's limit of about 30."
            ) from None
    except WireError:
        pass
    raise InvalidModelError(f"{name} is corrupt, or is not an ONNX model. Upload or export it again.")
