"""From a model to a value for each of its inputs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import TYPE_CHECKING

from assay.formats.onnx_file import OnnxModel
from assay.formats.values import Value
from assay.runtime.generators import derive_seed, integer_limits
from assay.runtime.made_up.overrides import bound_dimensions, with_extents
from assay.runtime.made_up.ports import read_port
from assay.runtime.made_up.recipes import Between

if TYPE_CHECKING:
    from assay.settings import InputSettings


@dataclass(frozen=True)
class MadeUpInputs:
    values: dict[str, Value]
    quoted: frozenset[str]


def make_up_inputs(
    model: OnnxModel,
    *,
    dimensions: Mapping[str, int] = MappingProxyType({}),
    inputs: Mapping[str, InputSettings] = MappingProxyType({}),
) -> dict[str, Value]:
    return make_up(model, dimensions=dimensions, inputs=inputs).values


def make_up(
    model: OnnxModel,
    *,
    dimensions: Mapping[str, int] = MappingProxyType({}),
    inputs: Mapping[str, InputSettings] = MappingProxyType({}),
) -> MadeUpInputs:
    ports = [read_port(info) for info in model.required_inputs]
    bound = bound_dimensions(ports, dimensions, inputs)
    values: dict[str, Value] = {}
    for port in (with_extents(port, bound, inputs.get(port.name)) for port in ports):
        dims = (None, None) if port.dims is None else port.dims
        shape = tuple(dim if isinstance(dim, int) else 16 if axis else 2 for axis, dim in enumerate(dims))
        given = inputs[port.name].range if port.name in inputs else None
        recipe = Between(*(given or ((1, 1) if integer_limits(port.dtype) else (0.5, 1.5))))
        value: Value = recipe.make(shape, port.dtype, derive_seed(0, port.name))
        for container in reversed(port.containers):
            value = [value] if container == "sequence" else {"a" if container == "text map" else 0: value}
        values[port.name] = value
    return MadeUpInputs(values, frozenset())
