"""Turn a source into the value that it names."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from msgspec import UNSET

from assay.errors import InvalidModelError, MissingValueError, UnsupportedModelError
from assay.formats.file_values import FileValues
from assay.formats.onnx_export.value_types import DATA_TYPES
from assay.formats.private_values import PrivateValues
from assay.formats.safetensors_file import StoredValue
from assay.formats.tensor_protos import array_from_proto
from assay.formats.values import Array
from assay.protocol.model import sources
from assay.protocol.model.values import TypeFact
from assay.protocol.tensor_types import ELEMENT_BITS, ParsedType, parse_type
from assay.protocol.workload import Workload
from assay.runtime.inputs.generators import generate

Extents = Mapping[str, int]


def dtype_of(element: str) -> np.dtype[Any]:
    return onnx.helper.tensor_dtype_to_np_dtype(DATA_TYPES[element])


def is_drawn(source: sources.ValueSource) -> bool:
    """Whether another tool would make other values from this source."""
    return isinstance(source, sources.UniformSource | sources.IntegerSource)


class OpenShapeError(MissingValueError):
    """A value has no shape of its own, and the extents that are known do not give it one."""


class Sources:
    def __init__(self, workload: Workload, absences: Mapping[str, str] | None = None) -> None:
        self._request = workload.request
        self._constants: dict[str, Array] = {}
        self.files = FileValues(workload, absences)
        self.private = PrivateValues(workload.bundle.private)

    def find(
        self, source: sources.ValueSource, stated: TypeFact, extents: Extents, subject: str
    ) -> StoredValue:
        """`stated` and `extents` shape a generated or a raw value. The caller checks any other's type."""
        match source:
            case sources.NoSource():
                raise MissingValueError(f"No value is given for {subject}. Give it a source.")
            case sources.LocalSource():
                try:
                    return self.private.find(source.binding, source.digest)
                except InvalidModelError as error:
                    raise InvalidModelError(f"For {subject}, {error}") from None
            case sources.ConstantSource():
                return self._constant(source.constant)
            case sources.FileSource():
                key = None if source.key is UNSET else source.key
                if not self.files.is_raw(source.file, key):
                    return self.files.typed(source.file, key)
                kind = _shaped(stated, extents, subject, self.files.size(source.file))
                return self.files.raw(source.file, kind, subject)
        kind = _shaped(stated, extents, subject)
        return StoredValue.of(generate(source, list(map(int, kind.shape)), dtype_of(kind.element)))

    def constant(self, name: str) -> Array:
        if name not in self._constants:
            self._constants[name] = array_from_proto(self._constant(name).tensor())
        return self._constants[name]

    def _constant(self, name: str) -> StoredValue:
        constant, subject = self._request.constants[name], f"the constant {name!r}"
        if not isinstance(constant.source, sources.FileSource):
            raise UnsupportedModelError(
                f"The constant {name!r} comes from an extension, which Assay cannot read. Give it a file."
            )
        return self.files.raw(constant.source.file, _shaped(constant.type, {}, subject), subject)


def _shaped(stated: TypeFact, extents: Extents, subject: str, size: int | None = None) -> ParsedType:
    """The type with numbers only. The size of raw bytes settles one open axis."""
    if not isinstance(stated, str):
        raise InvalidModelError(f"The type of {subject} is not known, so its source must be a typed file.")
    kind = parse_type(stated)
    shape = [extents.get(axis, axis) if isinstance(axis, str) else axis for axis in kind.shape]
    unknown = [axis for axis in shape if isinstance(axis, str)]
    bits = ELEMENT_BITS.get(kind.element, 0) * math.prod(axis for axis in shape if isinstance(axis, int))
    if len(unknown) == 1 and size is not None and bits >= 8:
        shape[shape.index(unknown[0])] = 8 * size // bits
    elif unknown:
        raise OpenShapeError(
            f"Nothing settles the extent {unknown[0]} of {subject}, which is {stated}. "
            'Bind it to one number under the example\'s "dimensions".'
        )
    return ParsedType(kind.element, tuple(shape))
