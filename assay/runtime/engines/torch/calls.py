"""Call what defines an operator: a public function, inline source, or a module with its state."""

import copy
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import torch

from assay.errors import InvalidModelError
from assay.protocol.findings import quote, quote_all
from assay.protocol.model.operators import TorchApi, TorchModule, TorchSource
from assay.runtime.engines.torch.catalog import layer_class, tensor_operation

SOURCE_FILE = "<inline source>"

Arguments = dict[str, Any]
State = Mapping[str, torch.Tensor]
Call = Callable[[Arguments, State], Any]

# Torch's manual names these parameters, and the code takes them under another name or by position only.
_LEADING = {"torch.einsum": ("equation", "*operands")}
_ALIASES = {
    "torch.Tensor.view": {"shape": "size"},
    "torch.Tensor.expand": {"sizes": "size"},
    "torch.Tensor.repeat": {"sizes": "repeats"},
}


def prepare_call(key: str, definition: TorchApi | TorchModule | TorchSource) -> Call:
    """Refuses what may not be called. It runs none of the bundle's code."""
    if isinstance(definition, TorchModule):
        return _module_call(definition, key)
    if isinstance(definition, TorchApi):
        return _api_call(definition.callable)
    load = _source_loader(definition, key)
    return lambda arguments, _: _by_name(load(), arguments)


def _api_call(name: str) -> Call:
    operation = tensor_operation(name)
    is_method = name.startswith("torch.Tensor.")
    aliases = _ALIASES.get(name, {}) | ({"input": "self"} if is_method else {})
    leading = ("self",) if is_method else _LEADING.get(name)
    is_uninitialized = any(part.removeprefix("new_").startswith("empty") for part in name.split("."))

    def call(arguments: Arguments, _: State) -> Any:
        renamed = {
            parameter if aliases.get(parameter) in arguments else aliases.get(parameter, parameter): value
            for parameter, value in _for_torch(arguments).items()
        }
        result = _by_name(operation, renamed, leading)
        # Whatever lay in that memory before could be another model's weights.
        return result.zero_() if is_uninitialized else result

    return call


def _module_call(definition: TorchModule, key: str) -> Call:
    origin = definition.implementation
    layer = layer_class(origin.callable) if isinstance(origin, TorchApi) else None
    load: Callable[[], Any] = (
        _source_loader(origin, key) if isinstance(origin, TorchSource) else lambda: layer
    )
    adapt: Callable[[Arguments], Arguments] = _for_torch if layer else dict

    def call(arguments: Arguments, state: State) -> Any:
        # A new module for each call, so that nothing it remembers reaches another node or example.
        module = _by_name(load(), adapt(copy.deepcopy(definition.constructor)))
        if not isinstance(module, torch.nn.Module):
            raise InvalidModelError(
                f"{quote(origin.callable)} makes no torch.nn.Module. Derive the class from it."
            )
        if any(map(torch.nn.parameter.is_lazy, (*module.parameters(), *module.buffers()))):
            raise InvalidModelError("A lazy module has no shapes to load into. Name its ordinary class.")
        module.requires_grad_(False).eval()
        _load_state(module, definition, state)
        positional, named = _bind(_leading(module.forward), adapt(arguments))
        return module(*positional, **named)

    return call


def _load_state(module: torch.nn.Module, definition: TorchModule, state: State) -> None:
    """Unlike load_state_dict, this keeps each tensor's dtype, and takes a tied parameter once."""
    persistent = module.state_dict(keep_vars=True)
    parameters = dict(module.named_parameters())
    buffers = {name: buffer for name, buffer in module.named_buffers() if name in persistent}
    for kind, held, listed in (
        ("parameters", parameters, definition.parameters),
        ("buffers", buffers, definition.buffers),
    ):
        if set(held) != set(listed):
            raise InvalidModelError(
                f"The module's {kind} are [{quote_all(held)}], and its definition lists "
                f"[{quote_all(listed)}]. Correct the list or the constructor."
            )
    for name, held in (parameters | buffers).items():
        if held.shape != state[name].shape:
            raise InvalidModelError(
                f"The module's {quote(name)} has the shape {list(held.shape)}, and the node supplies "
                f"{list(state[name].shape)}. Correct the weight or the constructor."
            )
        held.data = state[name]


def _source_loader(source: TorchSource, key: str) -> Callable[[], Any]:
    try:
        code = compile(source.code, SOURCE_FILE, "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise InvalidModelError(
            f"The source of the operator {quote(key)} is not valid Python: {error}. Correct it."
        ) from None

    def load() -> Any:
        # dataclasses and typing look a class's module up by name, so the name must be of a real one.
        namespace: dict[str, Any] = {"__name__": __name__}
        exec(code, namespace)
        if not callable(namespace.get(source.callable)):
            raise InvalidModelError(
                f"The source defines no callable {quote(source.callable)}. Define it at the top level."
            )
        return namespace[source.callable]

    return load


def _for_torch(arguments: Arguments) -> Arguments:
    """Torch takes a tuple wherever it takes a list, but not the reverse. Every graph runs on the CPU."""
    adapted = {name: _as_tuples(value) for name, value in arguments.items()}
    return adapted | {name: to for name, to in (("device", "cpu"), ("pin_memory", False)) if name in adapted}


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value


def _by_name(target: Callable[..., Any], arguments: Arguments, leading: tuple[str, ...] | None = None) -> Any:
    positional, named = _bind(leading or _leading(target), arguments)
    return target(*positional, **named)


def _leading(target: Callable[..., Any]) -> tuple[str, ...]:
    """The parameters up to the last one that Python takes by position only. A variadic one has a star."""
    try:
        parameters = list(inspect.signature(target).parameters.values())
    except (TypeError, ValueError):
        return ()
    while parameters and parameters[-1].kind not in (
        inspect.Parameter.POSITIONAL_ONLY,
        inspect.Parameter.VAR_POSITIONAL,
    ):
        parameters.pop()
    return tuple(f"*{one.name}" if one.kind is one.VAR_POSITIONAL else one.name for one in parameters)


def _bind(leading: tuple[str, ...], arguments: Arguments) -> tuple[list[Any], Arguments]:
    positional: list[Any] = []
    named = dict(arguments)
    for parameter in leading:
        if (name := parameter.removeprefix("*")) not in named:
            break
        value = named.pop(name)
        positional += value if name != parameter and isinstance(value, list | tuple) else [value]
    return positional, named
