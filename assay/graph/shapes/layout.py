"""Rules for operators that move elements about: reshaping, joining, cutting and indexing."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from assay.graph.extents import UNKNOWN, Dim, greatest, least, never_negative, quotient
from assay.graph.shapes.facts import MAX_CONTENTS, Fact, Rules, Shape, Site

RULES = Rules()

_ENDLESS = 10**9
"""Exporters spell "to the end" as some number at least this large."""


def _moved(fact: Fact, shape: Sequence[Dim], move: Callable[[Any], Any] | None = None) -> Fact:
    """The same elements in another shape."""
    extents = [dim for dim in shape if isinstance(dim, int)]
    count = math.prod(greatest(extent, 1) for extent in extents)
    contents = None
    if fact.contents is not None and len(extents) == len(shape) and never_negative(MAX_CONTENTS - count):
        contents = np.asarray(move(fact.contents) if move else fact.contents, object).reshape(extents)
    return Fact(tuple(shape), contents, fact.top, fact.real)


def _with(shape: Shape, axis: int, *dims: Dim) -> Shape:
    return (*shape[:axis], *dims, *shape[axis + 1 :])


@RULES.of("Reshape")
def _reshape(site: Site) -> Fact:
    source, target = site.fact(0).shape, site.dims(1, "shape")
    if not site.attribute("allowzero"):
        target = [
            (source[axis] if source else UNKNOWN) if dim == 0 else dim for axis, dim in enumerate(target)
        ]
    count = UNKNOWN if source is None else site.unified(math.prod(source))
    open_axes = [axis for axis, dim in enumerate(target) if dim == -1 or dim is UNKNOWN]
    rest = site.unified(math.prod(dim for axis, dim in enumerate(target) if axis not in open_axes))
    for axis in open_axes:
        target[axis] = _share(site, source or (), target, count, rest) if len(open_axes) == 1 else UNKNOWN
    if not open_axes:
        site.equal(count, rest)
    return _moved(site.fact(0), target)


def _share(site: Site, source: Shape, target: Sequence[Dim], count: Dim, rest: Dim) -> Dim:
    """The extent that -1 stands for. Axes that both shapes have cancel first, sums among them."""
    left, needed = [site.unified(dim) for dim in source], []
    for dim in (site.unified(dim) for dim in target if dim != -1 and dim is not UNKNOWN):
        if dim in left:
            left.remove(dim)
        else:
            needed.append(dim)
    if count is not UNKNOWN:
        count, rest = math.prod(left), math.prod(needed)
    share = quotient(count, rest)
    site.equal(share * rest, count)
    return share


@RULES.of("Flatten")
def _flatten(site: Site) -> Fact:
    shape, axis = site.shape(0), site.integer("axis", 1)
    return _moved(site.fact(0), (math.prod(shape[:axis]), math.prod(shape[axis:])))


@RULES.of("Squeeze")
def _squeeze(site: Site) -> Fact:
    shape = site.shape(0)
    ones = [axis for axis, dim in enumerate(shape) if dim == 1]
    axes = {range(len(shape))[axis] for axis in site.integers(1, "axes", ones)}
    for axis in sorted(axes):
        site.equal(shape[axis], 1)
    return _moved(site.fact(0), [dim for axis, dim in enumerate(shape) if axis not in axes])


@RULES.of("Unsqueeze")
def _unsqueeze(site: Site) -> Fact:
    shape, axes = list(site.shape(0)), site.integers(1, "axes")
    for axis in sorted(range(len(shape) + len(axes))[axis] for axis in axes):
        shape.insert(axis, 1)
    return _moved(site.fact(0), shape)


@RULES.of("Transpose")
def _transpose(site: Site) -> Fact:
    shape = site.shape(0)
    order = site.listed("perm", reversed(range(len(shape))))
    return _moved(site.fact(0), [shape[axis] for axis in order], lambda array: array.transpose(order))


@RULES.of("Expand")
def _expand(site: Site) -> Fact:
    shape = site.broadcast(site.shape(0), tuple(site.dims(1)))
    return _moved(site.fact(0), shape, lambda array: np.broadcast_to(array, np.array(shape, int)))


@RULES.of("Tile")
def _tile(site: Site) -> Fact:
    shape = tuple(dim * times for dim, times in zip(site.shape(0), site.dims(1), strict=True))
    return Fact(shape, top=site.fact(0).top)


@RULES.of("Concat")
def _concat(site: Site) -> Fact:
    facts = [site.fact(index) for index in range(len(site.facts))]
    # PyTorch lets an empty vector join tensors of any rank.
    shapes = [fact.shape for fact in facts if fact.shape is not None and fact.shape != (0,)] or [
        site.shape(0)
    ]
    axis = site.axis(len(shapes[0]))
    total = sum(shape[axis] for shape in shapes) if all(fact.shape for fact in facts) else UNKNOWN
    shape = _with(site.same(*(_with(shape, axis, 1) for shape in shapes)), axis, total)
    if len(shape) == 1 and isinstance(total, int) and total <= MAX_CONTENTS:
        if any(fact.contents is not None for fact in facts):
            elements = [dim for index in range(len(facts)) for dim in site.dims(index)]
            return Fact.of(elements, real=any(fact.real for fact in facts))
    elif all(fact.contents is not None for fact in facts):
        return Fact.of(np.concatenate([np.asarray(fact.contents) for fact in facts], axis))
    return Fact(shape)


@RULES.of("Split")
def _split(site: Site) -> list[Fact]:
    shape, count = site.shape(0), len(site.node.outputs)
    axis = site.axis(len(shape))
    if site.has(1) or site.attribute("split"):
        parts = site.dims(1, "split")
    elif site.attribute("num_outputs"):
        most = quotient(shape[axis] + count - 1, count)
        parts = [*[most] * (count - 1), shape[axis] - most * (count - 1)]
        site.at_least(parts[-1], 0)
        site.want_at_least(parts[-1], 1)
    else:
        parts = [quotient(shape[axis], count)] * count
    site.equal(sum(parts), shape[axis])
    if (contents := site.fact(0).contents) is not None and all(isinstance(part, int) for part in parts):
        return [Fact.of(piece) for piece in np.split(contents, np.array(parts, int).cumsum()[:-1], axis)]
    return [Fact(_with(shape, axis, part)) for part in parts]


@RULES.of("Slice")
def _slice(site: Site) -> Fact:
    fact, shape = site.fact(0), list(site.shape(0))
    starts, ends = site.dims(1, "starts"), site.dims(2, "ends")
    axes = site.integers(3, "axes", range(len(starts)))
    steps = site.integers(4, default=[1] * len(starts))
    contents, top = fact.contents, None
    for start, end, axis, step in zip(starts, ends, axes, steps, strict=True):
        extent = shape[axis]
        if isinstance(start, int) and isinstance(end, int) and isinstance(extent, int):
            shape[axis] = len(range(extent)[start:end:step])
            if contents is not None:
                contents = contents.take(np.arange(extent)[start:end:step], axis)
        else:
            shape[axis], contents = _slice_length(start, end, step, extent), None
            site.want_at_least(shape[axis], 1)
        if fact.top == extent - 1 and start == 0 and step == 1:
            top = shape[axis] - 1
    return Fact(tuple(shape), contents, top, fact.real)


def _slice_length(start: Dim, end: Dim, step: int, extent: Dim) -> Dim:
    if step > 0:
        span = _position(end, extent, 0) - _position(start, extent, 0)
    else:
        span = _position(start, extent, -1) - _position(end, extent, -1)
    return quotient(greatest(span, 0) + abs(step) - 1, abs(step))


def _position(index: Dim, extent: Dim, first: int) -> Dim:
    """A slice's bound, counted from the front and clamped to the axis."""
    if isinstance(index, int) and abs(index) >= _ENDLESS:
        return extent + first if index > 0 else first
    if index != 0 and never_negative(-index):
        return greatest(extent + index, first)
    return least(index, extent + first)


@RULES.of("Pad")
def _pad(site: Site) -> Fact:
    shape, pads = list(site.shape(0)), site.dims(1, "pads")
    axes = site.integers(3, default=range(len(shape)))
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        if site.attribute("mode") == "reflect" and (before, after) != (0, 0):
            site.at_least(shape[axis], greatest(before, after) + 1)
        shape[axis] += before + after
        site.at_least(shape[axis], 1)
    return Fact(tuple(shape))


@RULES.of("Gather ms.GatherBlockQuantized")
def _gather(site: Site) -> Fact:
    table, indices, shape = site.fact(0), site.fact(1), site.shape(0)
    axis = range(len(shape))[site.integer("axis", site.integer("gather_axis", 0))]
    picks = [] if indices.contents is None else list(indices.contents.flat)
    if indices.top is not None:
        site.at_least(shape[axis], indices.top + 1)
    for pick in picks:
        site.at_least(shape[axis], -pick if isinstance(pick, int) and pick < 0 else pick + 1)
    if table.contents is not None and picks and all(isinstance(pick, int) for pick in picks):
        return Fact.of(table.contents.take(np.array(indices.contents, int), axis), real=table.real)
    if site.node.op_type != "Gather":  # Its last axis may be packed.
        shape = (*shape[:-1], UNKNOWN)
    return Fact(_with(shape, axis, *site.shape(1)))


@RULES.of("GatherElements")
def _gather_elements(site: Site) -> Fact:
    _fit_indices(site)
    return Fact(site.shape(1))


@RULES.of("Scatter ScatterElements")
def _scatter_elements(site: Site) -> Fact:
    _fit_indices(site)
    site.same(site.shape(1), site.shape(2))
    return Fact(site.shape(0))


def _fit_indices(site: Site) -> None:
    along = site.axis(len(site.shape(0)))
    for axis, (held, picked) in enumerate(zip(site.shape(0), site.shape(1), strict=True)):
        if axis != along:
            site.at_least(held, picked)


@RULES.of("GatherND")
def _gather_nd(site: Site) -> Fact:
    table, indices, shared = site.shape(0), site.shape(1), site.integer("batch_dims", 0)
    site.same(table[:shared], indices[:shared])
    site.at_least(len(table) - shared, depth := indices[-1])
    return Fact(indices[:-1] + table[shared + depth :] if isinstance(depth, int) else None)


@RULES.of("ScatterND")
def _scatter_nd(site: Site) -> Fact:
    table, indices, updates = site.shape(0), site.fact(1).shape, site.fact(2).shape
    if indices and updates is not None:
        depth = len(table) + len(indices) - 1 - len(updates)
        site.equal(indices[-1], depth)
        site.same(updates, indices[:-1] + table[depth:])
    return Fact(table)


@RULES.of("ArrayFeatureExtractor")
def _columns(site: Site) -> Fact:
    if (picks := site.fact(1).contents) is not None:
        site.at_least(site.shape(0)[-1], max(site.integers(1), default=0) + 1 if picks.size else 1)
    return Fact((*(site.shape(0)[:-1] or (1,)), math.prod(site.shape(1))))


@RULES.of("OneHot")
def _one_hot(site: Site) -> Fact:
    shape, [depth] = site.shape(0), site.dims(1)
    axis = site.axis(len(shape) + 1, -1)
    return Fact((*shape[:axis], depth, *shape[axis:]))


@RULES.of("TopK")
def _top_k(site: Site) -> list[Fact]:
    shape, [count] = site.shape(0), site.dims(1, "k")
    axis = site.axis(len(shape), -1)
    site.at_least(shape[axis], count)
    return [Fact(_with(shape, axis, count))] * 2


@RULES.of("NonZero")
def _non_zero(site: Site) -> Fact:
    return Fact((len(site.shape(0)), UNKNOWN))


@RULES.of("ReverseSequence")
def _reverse_sequence(site: Site) -> Fact:
    site.same((site.shape(0)[site.integer("batch_axis", 1)],), site.shape(1))
    return Fact(site.shape(0))


@RULES.of("DepthToSpace")
def _depth_to_space(site: Site) -> Fact:
    (batch, depth, height, width), block = site.shape(0), site.integer("blocksize")
    return Fact((batch, _whole_part(site, depth, block**2), height * block, width * block))


@RULES.of("SpaceToDepth")
def _space_to_depth(site: Site) -> Fact:
    (batch, depth, *plane), block = site.shape(0), site.integer("blocksize")
    return Fact((batch, depth * block**2, *(_whole_part(site, dim, block) for dim in plane)))


def _whole_part(site: Site, extent: Dim, parts: int) -> Dim:
    site.equal((part := quotient(extent, parts)) * parts, extent)
    return part
