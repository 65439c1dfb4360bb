"""Check a user's shapes and ranges against the model, and put the extents in place."""

import difflib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from assay.errors import UsageError
from assay.graph.dimension_names import formulas
from assay.graph.extents import symbols_of
from assay.runtime.inputs.generators import float_limits, integer_limits
from assay.runtime.inputs.made_up.ports import MAX_RANK, Port
from assay.settings import InputSettings

_LISTED = 8


def bound_dimensions(
    ports: Sequence[Port], dimensions: Mapping[str, int], inputs: Mapping[str, InputSettings]
) -> dict[str, int]:
    """The extent of each named dimension that the settings decide, by name or through a shape."""
    by_name = {port.name: port for port in ports}
    named = dict.fromkeys(dim for port in ports for dim in port.dims or () if isinstance(dim, str))
    named |= dict.fromkeys(sorted(symbols_of(*formulas(named).values())))
    for name, extent in dimensions.items():
        if name not in named:
            raise UsageError(
                f"No input has a dimension {name!r}. {_suggest(name, named, 'named dimensions')}"
            )
        if extent < 0:
            raise UsageError(f"The dimension {name!r} is set to {extent}. Use an extent of 0 or more.")
    bound = dict(dimensions)
    for name, settings in inputs.items():
        if name not in by_name:
            raise UsageError(f"The model needs no input {name!r}. {_suggest(name, by_name, 'inputs')}")
        if settings.range is not None:
            _check_range(by_name[name], *settings.range)
        if settings.shape is not None:
            _bind_shape(by_name[name], settings.shape, bound)
    return bound


def with_extents(port: Port, bound: Mapping[str, int], settings: InputSettings | None) -> Port:
    if settings is not None and settings.shape is not None:
        return replace(port, dims=tuple(settings.shape))
    if port.dims is None:
        return port
    return replace(
        port, dims=tuple(bound.get(dim, dim) if isinstance(dim, str) else dim for dim in port.dims)
    )


def _bind_shape(port: Port, shape: Sequence[int], bound: dict[str, int]) -> None:
    subject = f"The shape {list(shape)} set for the input {port.name!r}"
    if len(shape) > MAX_RANK:
        raise UsageError(f"{subject} has too many axes. Use at most {MAX_RANK}.")
    if port.dims is None:
        return
    if len(shape) != len(port.dims):
        raise UsageError(f"{subject} does not fit its type, {port.declared}. Give {len(port.dims)} extents.")
    for axis, (dim, extent) in enumerate(zip(port.dims, shape, strict=True)):
        if isinstance(dim, int) and dim != extent:
            raise UsageError(f"{subject} does not fit its type, {port.declared}. Use {dim} for axis {axis}.")
        if isinstance(dim, str) and bound.setdefault(dim, extent) != extent:
            raise UsageError(
                f"{subject} makes the dimension {dim!r} {extent}, and it is also set to {bound[dim]}. "
                "Use one extent for it."
            )


def _check_range(port: Port, low: float, high: float) -> None:
    subject = f"The range [{low}, {high}] set for the input {port.name!r}"
    whole = integer_limits(port.dtype)
    limits = whole or float_limits(np.finfo(port.dtype).dtype if port.dtype.kind == "c" else port.dtype)
    if limits is None:
        raise UsageError(f"{subject} cannot apply to strings. Remove it, or put samples beside the model.")
    if not limits[0] <= low <= high <= limits[1] or (whole and (low % 1 or high % 1)):
        raise UsageError(
            f"{subject} does not fit its type, {port.declared}. "
            f"Use {'whole numbers' if whole else 'numbers'} from {limits[0]} to {limits[1]}."
        )


def _suggest(name: str, known: Collection[str], kind: str) -> str:
    if close := difflib.get_close_matches(name, known, n=1):
        return f"Did you mean {close[0]!r}?"
    if not known:
        return f"It has no {kind}: remove the setting."
    listed = ", ".join(map(repr, list(known)[:_LISTED]))
    return f"Its {kind} are {listed}{' and more' if len(known) > _LISTED else ''}."
