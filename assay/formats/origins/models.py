"""Ask of a whole model which outputs hold its weights, and which may ban classes."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import numpy as np
import onnx

from assay.errors import AssayError
from assay.formats import external_data
from assay.formats.onnx_file import OnnxModel
from assay.formats.origins.bans import Bans
from assay.formats.origins.copies import Copies, is_plain
from assay.formats.origins.flow import Fact, Flow, Rules, tensor_in
from assay.formats.origins.marks import FLOATS, Marks
from assay.formats.safetensors_file import StoredValue
from assay.formats.values import Array, Example, Value, tensors_of
from assay.onnx_walk import all_nodes, all_tensors

_COPIES, _COPIES_OF_ANY, _BANS = Copies(), Copies(counts_plain_tables=True), Bans()
_SCALING = ("Mul", "DequantizeLinear")


class Origins(ABC):
    @abstractmethod
    def follow(self, rules: Rules[Fact], inputs: Mapping[str, Value]) -> Mapping[str, Fact]:
        """The fact about each output."""

    @abstractmethod
    def private_weights(self) -> Iterable[StoredValue]: ...

    def holding_weights(self, example: Example, outputs: Mapping[str, Value]) -> frozenset[str]:
        """The outputs in which, or in whose references, a private weight can be read."""
        sides = [*outputs.items(), *example.references.items()]
        telling = [(name, value) for name, value in sides if not _is_blank(value)]
        contents = self.follow(_COPIES, example.inputs) if telling else {}
        found = {
            name
            for name, value in telling
            if (name in contents and contents[name].has_weights) or self._marks.are_in(value)
        }
        # A broken export can have a table of zeros, while its references still hold the trained rows.
        steady = {name for name, _ in telling if contents.get(name) and contents[name].is_steady}
        if others := (steady - found) & example.references.keys():
            contents = self.follow(_COPIES_OF_ANY, example.inputs)
            found |= {name for name in others if contents[name].has_weights}
        return frozenset(found)

    def weight_inputs(self, example: Example) -> frozenset[str]:
        """The inputs for which the example gives a weight another value."""
        return frozenset()

    def banned_share(self, example: Example, output: str) -> float:
        """The most of an output that the model can set to minus infinity on purpose."""
        return self.follow(_BANS, example.inputs).get(output, _BANS.nothing).banned

    @cached_property
    def _marks(self) -> Marks:
        return Marks(self.private_weights())


class OnnxOrigins(Origins):
    def __init__(self, model: OnnxModel) -> None:
        self._model = model
        self._flows: dict[object, Flow[Any]] = {}

    def follow(self, rules: Rules[Fact], inputs: Mapping[str, Value]) -> Mapping[str, Fact]:
        if rules not in self._flows:
            self._flows[rules] = Flow(self._model.proto, rules, self._read, has_private_constants=True)
        return self._flows[rules].outputs({name: rules.of_input(value) for name, value in inputs.items()})

    def weight_inputs(self, example: Example) -> frozenset[str]:
        return frozenset(example.inputs.keys() - {value.name for value in self._model.required_inputs})

    def private_weights(self) -> Iterator[StoredValue]:
        model = self._model
        # An output equals its scale wherever what was scaled is 1, which makes it no copy of a weight.
        scales = {name for node in all_nodes(model.proto) if node.op_type in _SCALING for name in node.input}
        for tensor in all_tensors(model.proto):
            if tensor.data_type not in FLOATS or (tensor.name in scales and math.prod(tensor.dims) == 1):
                continue
            if external_data.is_external(tensor):
                size, chunks = external_data.byte_count(tensor), partial(model.external_chunks, tensor)
                yield StoredValue(tensor.data_type, tuple(tensor.dims), size, chunks)
            elif (array := self._read(tensor, math.prod(tensor.dims))) is not None:
                yield StoredValue.of(array)
        yield from listed_weights(model.proto)

    def _read(self, tensor: onnx.TensorProto, most: int) -> Array | None:
        with suppress(AssayError):  # Loading the model reports that.
            return self._model.array(tensor) if math.prod(tensor.dims) <= most else None
        return None


def listed_weights(model: onnx.ModelProto) -> Iterator[StoredValue]:
    """Floats in attributes, such as the leaves of a tree ensemble."""
    for node in all_nodes(model):
        for attribute in node.attribute:
            if (attribute.floats or attribute.name == "value_float") and (tensor := tensor_in(attribute)):
                yield StoredValue.of(np.array(tensor.float_data, np.float32))


def _is_blank(value: Value) -> bool:
    """Such as all zeros, which tell nothing wherever they came from."""
    return all(
        is_plain(tensor) and not (tensor.size and float(tensor.flat[0]) % 1) for tensor in tensors_of(value)
    )
