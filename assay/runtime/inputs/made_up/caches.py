"""Recognise a decoder's cache, current tokens and mask by their names."""

from collections.abc import Mapping
from dataclasses import dataclass

from assay.graph.extents import Dim
from assay.graph.relations import Relation
from assay.graph.shapes.facts import Shape
from assay.runtime.inputs.made_up import names
from assay.runtime.inputs.made_up.ports import Port


@dataclass(frozen=True)
class Decoding:
    """The lengths of one step of a decoder."""

    past: Dim = 0
    current: Dim | None = None
    masks: tuple[Dim, ...] = ()

    def relations(self) -> list[Relation]:
        if self.current is None:
            return []
        return [Relation(mask, "equals", self.past + self.current) for mask in self.masks]


def find_decoding(shapes: Mapping[Port, Shape], *, cache_is_read: bool) -> Decoding:
    own = {port: shape for port, shape in shapes.items() if port.name not in names.ENCODER}
    caches = [_cache_length(port, shape) for port, shape in own.items() if _is_cache(port, shape)]
    if not caches:
        return Decoding()
    # Beside `decoder_input_ids`, a plain `attention_mask` is the encoder's.
    marked = {port: shape for port, shape in own.items() if port.name in names.DECODER and port.is_integer}
    step = {port: shape for port, shape in (marked or own).items() if len(shape) >= 2}
    tokens = [shape[1] for port, shape in step.items() if port.name in names.TOKENS]
    masks = tuple(shape[-1] for port, shape in step.items() if port.name in names.MASK)
    return Decoding(caches[0] if cache_is_read else 0, tokens[0] if tokens else None, masks)


def _is_cache(port: Port, shape: Shape) -> bool:
    """A cache of fixed extents is a buffer with room for the future too, so its length says nothing."""
    grows = len(shape) >= 3 and any(not isinstance(dim, int) for dim in (port.stated or shape)[1:])
    return grows and port.name in names.CACHE and port.name not in names.MASK


def _cache_length(port: Port, shape: Shape) -> Dim:
    stated = port.stated or (None,) * len(shape)
    open_axes = [axis for axis, dim in enumerate(stated) if axis and not isinstance(dim, int)]
    named = [
        axis for axis in open_axes if str(stated[axis]) in names.CACHE or str(stated[axis]) in names.LONG
    ]
    usual = len(shape) - 2
    return shape[named[0] if named else usual if usual in open_axes else open_axes[-1]]
