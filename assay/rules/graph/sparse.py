"""Sparse tensors."""

import struct
from collections.abc import Iterator, Mapping
from typing import cast

from assay.protocol.file_bytes import FileBytes
from assay.protocol.findings import Place, quote
from assay.protocol.model.graph import SparseTensor, Tensor
from assay.protocol.tensor_types import element_count, parse_type
from assay.rules.context import Context
from assay.rules.element_values import whole_number
from assay.rules.registry import Fault, rule
from assay.text import counted


@rule("GRAPH.SPARSE_SHAPE_INVALID")
def sparse_entries_lie_within_the_shape(context: Context) -> Iterator[Fault]:
    """A sparse tensor has one int64 index for each value, and each names its own element of the shape."""
    for use in context.graph_functions:
        files = context.workload.files
        data = {location: files[name] for location, name in use.external_files.items() if name in files}
        for scope in use.index.scopes if use.index else ():
            for sparse, at in scope.sparse_tensors:
                yield from list(_layout_faults(sparse, at)) or _index_faults(sparse, at, data)


def _layout_faults(sparse: SparseTensor, at: Place) -> Iterator[Fault]:
    values, indices = parse_type(sparse.values.type), parse_type(sparse.indices.type)
    if element_count(tuple(sparse.shape)) is None:
        yield Fault(
            (*at, "shape"), "The dense shape has more than 2^53 - 1 elements.", "State its real shape."
        )
    if indices.element != "int64":
        yield Fault((*at, "indices", "type"), f"The indices are {indices.element}.", "Make them int64.")
    if len(values.shape) != 1:
        message = f"The stored values have the type {quote(sparse.values.type)}."
        yield Fault((*at, "values", "type"), message, "Give them rank 1: one element for each entry.")
    elif values.count is not None and indices.count is not None:
        entries, rank = values.count, len(sparse.shape)
        if indices.shape not in ((entries,), (entries, rank)):
            message = f"The indices are {quote(sparse.indices.type)}, for {counted(entries, 'value')}."
            repair = f"Write int64[{entries}] for linear indices, or int64[{entries},{rank}] for coordinates."
            yield Fault((*at, "indices", "type"), message, repair)


def _index_faults(sparse: SparseTensor, at: Place, data: Mapping[str, FileBytes]) -> Iterator[Fault]:
    numbers = _read_indices(sparse.indices, data)
    if not numbers:
        return
    is_linear = len(parse_type(sparse.indices.type).shape) == 1
    extents = [cast(int, element_count(tuple(sparse.shape)))] if is_linear else sparse.shape
    seen = set()
    for entry, start in enumerate(range(0, len(numbers), len(extents))):
        index = tuple(numbers[start : start + len(extents)])
        if not all(0 <= number < extent for number, extent in zip(index, extents, strict=True)):
            problem = f"lies outside the dense shape {sparse.shape[:16]}"
        elif index in seen:
            problem = "an earlier entry has too"
        else:
            seen.add(index)
            continue
        message = (
            f"Entry {entry} has the index {index[0] if is_linear else list(index[:16])}, which {problem}."
        )
        yield Fault((*at, "indices"), message, "Give each value its own index within the shape.")
        return


def _read_indices(tensor: Tensor, data: Mapping[str, FileBytes]) -> list[int] | None:
    """None when the bytes are elsewhere, or when a rule on tensors already objects to them."""
    count, piece = parse_type(tensor.type).count, tensor.external
    if tensor.values is not None:
        numbers = [number for number in map(whole_number, tensor.values) if number is not None]
        return numbers if len(numbers) == len(tensor.values) == count else None
    if piece is None or count is None or piece.length != 8 * count or piece.location not in data:
        return None
    file = data[piece.location]
    raw = file.read(piece.offset, piece.length) if piece.offset + piece.length <= file.size else None
    return list(struct.unpack(f"<{count}q", raw)) if raw else None
