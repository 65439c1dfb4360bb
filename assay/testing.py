"""A check for an exporter's own tests. It needs no store, and starts no process."""

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import Any

from assay.api.given import Inputs, ModelLike, as_array, location_of
from assay.fidelity.checks.export import check_export
from assay.formats.values import Array
from assay.runtime.models.onnx import OnnxFile
from assay.runtime.target import Target
from assay.settings import ModelSettings, Settings

__all__ = ["assert_export"]

_MOST_SHOWN = 5


def assert_export(
    module: Callable[..., Any],
    path: ModelLike,
    inputs: Inputs,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    limit: str | None = None,
    probes: bool = True,
) -> None:
    """Raise `AssertionError` unless the ONNX model gives what `module` does, on `inputs` and on probes.

    `module` is a torch module or any callable. It gets `inputs` as they are: a tuple by position, a dict by
    name. `limit`, such as "cosine >= 0.999", replaces the tolerance, as a float16 export needs.
    """
    __tracebackhide__ = True
    settings = ModelSettings(rtol=rtol, atol=atol, fidelity=limit)
    call = _Call(module, inputs)
    with ExitStack() as stack:
        file = Path(location_of(path, stack))
        stack.enter_context(_for_inference(module))
        model = OnnxFile(file, Target(threads=0), Settings(publish_weights=True), file.name)
        faults = check_export(model, call, call.arrays, settings, has_probes=probes)
    if faults:
        more = [f"... and {len(faults) - _MOST_SHOWN} more."] * (len(faults) > _MOST_SHOWN)
        lines = (f"- {one}" for one in [*faults[:_MOST_SHOWN], *more])
        name = getattr(module, "__name__", type(module).__name__)
        raise AssertionError("\n".join([f"{file.name} does not compute what {name} does:", *lines]))


class _Call:
    """The module as a function from named arrays to named arrays."""

    def __init__(self, module: Callable[..., Any], inputs: Inputs) -> None:
        self._module, self._is_by_name = module, isinstance(inputs, Mapping)
        if not isinstance(inputs, Mapping):
            given = inputs if isinstance(inputs, tuple | list) else [inputs]
            inputs = dict(zip(_parameters_of(module), given, strict=False))
        self._given = dict(inputs)
        self.arrays = dict(_leaves(self._given))

    def __call__(self, arrays: Mapping[str, Array]) -> dict[str, Array]:
        given = _rebuilt(self._given, iter(arrays[name] for name in self.arrays))
        return dict(_leaves(self._module(**given) if self._is_by_name else self._module(*given.values())))


def _parameters_of(module: Callable[..., Any]) -> Iterator[str]:
    try:
        parameters = inspect.signature(getattr(module, "forward", module)).parameters.values()
        yield from (one.name for one in parameters if one.kind <= one.POSITIONAL_OR_KEYWORD)
    except ValueError:  # A builtin may have no signature.
        pass
    yield from (f"argument {place}" for place in range(sys.maxsize))


def _leaves(value: Any, name: str = "") -> Iterator[tuple[str, Array]]:
    """The tensors and numbers in it, in the order in which an exporter flattens them."""
    if is_dataclass(value) and not isinstance(value, Mapping):
        value = {one.name: getattr(value, one.name) for one in fields(value)}
    if _is_leaf(value):
        yield name or "0", as_array(value)
    elif isinstance(value, Mapping | tuple | list):
        for key, member in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(member, f"{name}.{key}" if name else str(key))


def _is_leaf(value: Any) -> bool:
    """Lists of numbers are one tensor."""
    while isinstance(value, list) and value and isinstance(value[0], list | int | float):
        value = value[0]
    return hasattr(value, "shape") or isinstance(value, int | float)


def _rebuilt(value: Any, arrays: Iterator[Array]) -> Any:
    """With these arrays for its leaves, each of the same kind. They are copies, in case they are changed."""
    if hasattr(value, "new_tensor"):
        return value.new_tensor(next(arrays))
    if _is_leaf(value):
        return next(arrays).astype(value.dtype) if hasattr(value, "shape") else next(arrays).tolist()
    if isinstance(value, Mapping):
        return {key: _rebuilt(member, arrays) for key, member in value.items()}
    if is_dataclass(value) and not isinstance(value, type):
        return replace(
            value, **{one.name: _rebuilt(getattr(value, one.name), arrays) for one in fields(value)}
        )
    if isinstance(value, tuple | list):
        return getattr(value, "_make", type(value))([_rebuilt(member, arrays) for member in value])
    return value


@contextmanager
def _for_inference(module: Any) -> Iterator[None]:
    """As torch's exporter has it. Afterwards each submodule is back in its own mode."""
    torch = sys.modules.get("torch")
    with ExitStack() as stack:
        if torch and isinstance(module, torch.nn.Module):
            for one in module.modules():
                stack.callback(setattr, one, "training", one.training)
            module.eval()
        if torch:
            stack.enter_context(torch.no_grad())
        yield
