"""Find the value that an example gives each weight port."""

from collections.abc import Callable, Set
from typing import Any

import numpy as np
import onnx
from msgspec import UNSET

from assay.errors import ConversionError, MissingValueError
from assay.formats.file_values import FileValues
from assay.formats.onnx_export.value_types import DATA_TYPES
from assay.formats.onnx_import.value_types import ELEMENTS
from assay.formats.private_values import PrivateValues
from assay.formats.safetensors_file import StoredValue
from assay.formats.values import Array
from assay.protocol.model import sources
from assay.protocol.model.examples import PORT_GROUP, Example
from assay.protocol.tensor_types import ParsedType, parse_type
from assay.protocol.workload import Workload

Generate = Callable[[sources.GeneratedSource, tuple[int, ...], np.dtype[Any], str | None], Array]
"""Makes a generated value of a shape and a dtype. For a group's source it gets the port's name too."""


class WeightSources:
    def __init__(
        self,
        workload: Workload,
        function: str,
        example: str | None,
        defaults: Set[str],
        generate: Generate | None,
    ) -> None:
        """The ports in `defaults` are inputs that a caller may replace: the model keeps the group's value."""
        self._workload = workload
        self._function = function
        self._ports = workload.request.functions[function].weights
        self._defaults = defaults
        self._generate = generate
        self._private = PrivateValues(workload.bundle.private)
        self._files = FileValues(workload)
        self._example = self._first_example() if example is None else workload.request.examples[example]

    def stored(self, port: str) -> StoredValue:
        kind = parse_type(self._ports[port].type)
        value = self._find(port, kind)
        if (value.data_type, value.shape) != (DATA_TYPES[kind.element], kind.shape):
            found = f"{ELEMENTS.get(value.data_type, 'another type')}{list(value.shape)}".replace(" ", "")
            raise ConversionError(
                f"The weight {port} is {self._ports[port].type}, and its source holds {found}. "
                "Supply a value of the port's type."
            )
        return value

    def _first_example(self) -> Example | None:
        """The first by name that gives every weight a source, or else the first at all."""
        request = self._workload.request
        examples = [
            example
            for _, example in sorted(request.examples.items())
            if request.entrypoints[example.entrypoint].function == self._function
        ]
        complete = (
            example
            for example in examples
            if not any(isinstance(self._source(example, port)[0], sources.NoSource) for port in self._ports)
        )
        return next(complete, examples[0] if examples else None)

    def _source(self, example: Example | None, port: str) -> tuple[sources.ValueSource, bool]:
        """A port's source, and whether that is the source of a group."""
        bound = example.weights if example else {}
        own = bound.get(port) or bound.get(f"/functions/{self._function}/weights/{port}")
        group = bound.get(PORT_GROUP)
        if group is not None and (own is None or port in self._defaults):
            return group.source, True
        return (own.source if own else sources.NoSource()), False

    def _find(self, port: str, kind: ParsedType) -> StoredValue:
        source, grouped = self._source(self._example, port)
        match source:
            case sources.NoSource():
                raise MissingValueError(
                    f"No example supplies the weight {port}. Give it a source under an example's weights."
                )
            case sources.LocalSource():
                return self._private.find(
                    f"{source.binding}.{port}" if grouped else source.binding, source.digest
                )
            case sources.FileSource():
                key = port if grouped else None if source.key is UNSET else source.key
                if self._files.is_raw(source.file, key):
                    return self._files.raw(source.file, kind, f"the weight {port}")
                return self._files.typed(source.file, key)
            case sources.ConstantSource():
                origin = self._workload.request.constants[source.constant].source
                if not isinstance(origin, sources.FileSource):
                    raise ConversionError(
                        f"The weight {port} comes from an extension, which Assay cannot read."
                    )
                return self._files.raw(origin.file, kind, f"the weight {port}")
        if self._generate is None:
            raise MissingValueError(
                f"The weight {port} is generated. Give it a file or a local value to export."
            )
        shape = tuple(map(int, kind.shape))
        dtype = onnx.helper.tensor_dtype_to_np_dtype(DATA_TYPES[kind.element])
        return StoredValue.of(self._generate(source, shape, dtype, port if grouped else None))
