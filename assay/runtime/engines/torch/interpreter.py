"""Run a graph's nodes in order. Values stay numpy arrays between nodes, and each reader gets a copy."""

import copy
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from msgspec import UNSET

from assay.errors import InvalidModelError, MissingValueError
from assay.formats.values import Array, describe_value, element_name
from assay.protocol.findings import quote
from assay.protocol.model.graph import Graph, Node, PartialType, TorchArgument, ValueType
from assay.protocol.model.operators import TorchOperator
from assay.protocol.tensor_types import parse_type
from assay.runtime.engines.torch.calls import prepare_call
from assay.runtime.engines.torch.failures import call_failure
from assay.runtime.engines.torch.tensors import array_from, tensor_from
from assay.text import counted, some

_SEED = 0
# Torch has one generator for the whole process.
_GENERATOR_LOCK = threading.RLock()


class Interpreter:
    def __init__(
        self,
        graph: Graph,
        operators: Mapping[str, TorchOperator],
        constants: Mapping[str, Array],
        substitute: Mapping[str, Callable[[Array], Array]],
    ) -> None:
        self._graph = graph
        self._constants = constants
        self._substitute = substitute
        self._calls = {key: prepare_call(key, operator.definition) for key, operator in operators.items()}
        self._types: dict[str, list[ValueType]] = {}
        for value in (*graph.inputs, *graph.values, *graph.outputs):
            self._types.setdefault(value.name, []).append(value.type)
        self._last_use = {
            name: index for index, node in enumerate(graph.nodes) for name in (*node.inputs, *node.outputs)
        } | {value.name: len(graph.nodes) for value in graph.outputs}

    def __call__(
        self, feeds: Mapping[str, Array], extents: Mapping[str, int] | None = None, /
    ) -> dict[str, Array]:
        known = dict(extents or {})
        given = dict(self._constants)
        for name in (value.name for value in self._graph.inputs):
            if name in feeds:
                given[name] = np.asarray(feeds[name])
            elif name not in given:
                raise MissingValueError(f"The graph's input {quote(name)} has no value. Give it one.")
        values = {name: self._admit(name, array, known) for name, array in given.items()}
        with _GENERATOR_LOCK, torch.no_grad(), torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(_SEED)
            for index, node in enumerate(self._graph.nodes):
                for name, array in self._apply(index, node, values, known).items():
                    values[name] = self._admit(name, array, known)
                for name in (*node.inputs, *node.outputs):
                    if self._last_use[name] == index:
                        values.pop(name, None)
        return {value.name: np.array(values[value.name], order="C") for value in self._graph.outputs}

    def _admit(self, name: str, array: Array, extents: dict[str, int]) -> Array:
        """The value that readers see, once its type is verified."""
        for declared in self._types.get(name, ()):
            _verify(name, array, declared, extents)
        return np.asarray(self._substitute[name](array)) if name in self._substitute else array

    def _apply(
        self, index: int, node: Node, values: Mapping[str, Array], extents: Mapping[str, int]
    ) -> dict[str, Array]:
        read = {name: values[name] for name in node.inputs if name}
        try:
            stated = node.arguments or {}
            arguments = {name: _argument(argument, read, extents) for name, argument in stated.items()}
            state = {name: tensor_from(read[value]) for name, value in (node.module_state or {}).items()}
            return _outputs(node, self._calls[node.operator](arguments, state))
        except (Exception, SystemExit) as error:
            place = f"the node {quote(node.name) if node.name else index} ({node.operator})"
            given = some(f"{quote(name)}: {describe_value(array)}" for name, array in read.items())
            raise call_failure(error, place, given) from None


def _argument(argument: TorchArgument, values: Mapping[str, Array], extents: Mapping[str, int]) -> Any:
    if argument.tensor is not UNSET:
        return tensor_from(values[argument.tensor])
    if argument.tensors is not UNSET:
        return [tensor_from(values[name]) for name in argument.tensors]
    if argument.dtype is not UNSET:
        if not isinstance(dtype := vars(torch).get(argument.dtype), torch.dtype):
            raise InvalidModelError(
                f'Torch has no dtype {quote(argument.dtype)}. Name one such as "float32".'
            )
        return dtype
    if isinstance(argument.size, list):
        return tuple(_extent(extent, extents) for extent in argument.size)
    if argument.size is not UNSET:
        return _extent(argument.size, extents)
    return copy.deepcopy(argument.value)


def _extent(extent: int | str, extents: Mapping[str, int]) -> int:
    if isinstance(extent, int):
        return extent
    if extent not in extents:
        raise MissingValueError(
            f'No shape settles the dimension {extent}. State it in the example\'s "dimensions".'
        )
    return extents[extent]


def _outputs(node: Node, result: Any) -> dict[str, Array]:
    results = list(_flattened(result))
    if len(results) < len(node.outputs):
        raise InvalidModelError(
            f"The call gives {counted(len(results), 'result')}, and the node lists "
            f"{counted(len(node.outputs), 'output')}. Correct the outputs."
        )
    named = {name: one for name, one in zip(node.outputs, results, strict=False) if name}
    for name, one in named.items():
        if not isinstance(one, torch.Tensor):
            raise InvalidModelError(
                f"The result for {quote(name)} is of the type {type(one).__name__}, and no tensor. "
                "Return a tensor, or leave the output's name empty."
            )
    return {name: array_from(tensor) for name, tensor in named.items()}


def _flattened(result: Any) -> Iterator[Any]:
    if isinstance(result, tuple | list):
        for member in result:
            yield from _flattened(member)
    else:
        yield result


def _verify(name: str, array: Array, declared: ValueType, extents: dict[str, int]) -> None:
    """A dimension takes the extent that it is first seen with, and `extents` keeps it."""
    where = ""
    if isinstance(declared, PartialType):
        text = str(declared.elem or declared.proto)
        fits = text in ("?", element_name(array.dtype))
    else:
        text, kind = declared, parse_type(declared)
        fits = kind.element == element_name(array.dtype) and len(kind.shape) == array.ndim
        for axis, extent in zip(kind.shape if fits else (), array.shape, strict=False):
            if isinstance(axis, int):
                fits &= axis == extent
            elif axis != "?" and extents.setdefault(axis, extent) != extent:
                fits, where = False, f" with {axis} = {extents[axis]}"
    if not fits:
        raise InvalidModelError(
            f"The value {quote(name)} is {describe_value(array)}, and the graph declares {text}{where}. "
            "Correct the type, or what makes the value."
        )
