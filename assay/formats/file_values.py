"""Read the values that lie in a request's files."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

import onnx

from assay.errors import InvalidModelError, MissingValueError
from assay.formats.private_values import npz_keys, stored_npy, stored_npz_member
from assay.formats.safetensors_file import StoredValue, open_bytes, read_chunks, read_safetensors
from assay.formats.tensor_files import Encoded, decode_value
from assay.formats.tensor_protos import parse_value
from assay.protocol.model.files import StoredLocation, UrlLocation
from assay.protocol.tensor_types import ParsedType
from assay.protocol.workload import Workload

_CONTAINER_MESSAGES = ("x-onnx-sequence", "x-onnx-map", "x-onnx-optional")


class FileValues:
    """A value that is not there raises `MissingValueError`, and a bad file `InvalidModelError`."""

    def __init__(self, workload: Workload, absences: Mapping[str, str] | None = None) -> None:
        """`absences` says, by file name, why a fetch failed."""
        self._workload = workload
        self._absences = absences or {}
        self._headers: dict[str, dict[str, StoredValue]] = {}

    def data(self, name: str) -> bytes | Path:
        if (data := self._workload.files[name].data) is not None:
            return data
        match self._workload.request.files[name].location:
            case UrlLocation():
                cause = self._absences.get(name, "It lies at a URL. Set fetch_urls = true to have it run.")
            case StoredLocation():
                cause = "It is a stored file. Give --store the store that has it."
            case _:
                cause = f"Put them in objects/{name}."
        raise MissingValueError(f"The bytes of the file {name} are not at hand. {cause}")

    def is_raw(self, name: str, key: str | None) -> bool:
        """Whether the file holds bare elements, which tell neither their type nor their shape."""
        return key is None and self._kind_of(name) == "raw"

    def typed(self, name: str, key: str | None) -> StoredValue:
        """From a file that is not raw."""
        data, label, kind = self.data(name), f"objects/{name}", self._kind_of(name)
        if key is None and kind in ("npz", "safetensors"):
            keys = npz_keys(data, label) if kind == "npz" else list(self._header(name))
            if len(keys) != 1:
                raise InvalidModelError(f"{label} holds many tensors. Give the source a key that names one.")
            key = keys[0]
        if key is not None:
            found = stored_npz_member(data, key, label) if kind == "npz" else self._header(name).get(key)
            if found is None:
                raise MissingValueError(f"{label} has no tensor {key!r}. Add it, or name another source.")
            return found
        if kind == "npy":
            return stored_npy(data, label)
        content = data.read_bytes() if isinstance(data, Path) else data
        try:
            if kind == "container":
                return StoredValue.of(decode_value(Encoded(self._format(name), content)))
            return StoredValue.of(parse_value(content, onnx.TypeProto())[1])
        except InvalidModelError as error:
            raise InvalidModelError(f"{label} cannot be used. {error}") from None

    def raw(self, name: str, kind: ParsedType, subject: str) -> StoredValue:
        """The file's bytes as a tensor of a fixed type."""
        data, size = self.data(name), self.size(name)
        if size != kind.byte_count:
            wanted = f"{kind.element}[{','.join(map(str, kind.shape))}]"
            raise InvalidModelError(
                f"objects/{name} has {size:,} bytes, which do not fit the type {wanted} of {subject}. "
                "Write the elements alone, little-endian, or state the file's real format."
            )
        data_type = onnx.TensorProto.DataType.Value(kind.element.upper())
        chunks = partial(read_chunks, data, 0, size, f"objects/{name}")
        return StoredValue(data_type, tuple(map(int, kind.shape)), size, chunks)

    def size(self, name: str) -> int:
        return self._workload.files[name].size

    def _header(self, name: str) -> dict[str, StoredValue]:
        if name not in self._headers:
            self._headers[name] = read_safetensors(self.data(name), f"objects/{name}")
        return self._headers[name]

    def _format(self, name: str) -> str:
        return self._workload.request.files[name].format

    def _kind_of(self, name: str) -> str:
        """A media type is only a label, so one that says nothing leaves it to the file's first bytes."""
        label = self._format(name)
        if label.endswith(_CONTAINER_MESSAGES):
            return "container"
        if label.startswith("onnx/TensorProto@") or label.endswith(("x-onnx-tensor", "protobuf")):
            return "onnx"
        if named := next((kind for kind in ("npy", "npz", "safetensors") if label.endswith(kind)), None):
            return named
        with open_bytes(self.data(name)) as file:
            head = file.read(10)
        if head[8:] == b'{"' and int.from_bytes(head[:8], "little") < self.size(name):
            return "safetensors"
        return "npy" if head.startswith(b"\x93NUMPY") else "npz" if head.startswith(b"PK\x03\x04") else "raw"
