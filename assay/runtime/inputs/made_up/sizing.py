"""Decide every open extent, and the value of each input that holds an extent."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from assay.graph.dimension_names import formulas
from assay.graph.extents import Dim, evaluate, substitute, symbol, symbols_of
from assay.graph.relations import Relation
from assay.graph.shapes.facts import Fact, Shape
from assay.graph.shapes.inference import Shapes, infer_shapes
from assay.graph.solver import Preference, Problem, solve
from assay.protocol.seeds import derive_seed
from assay.runtime.inputs.made_up import names, roles
from assay.runtime.inputs.made_up.caches import Decoding, find_decoding
from assay.runtime.inputs.made_up.lengths import length_from_graph, length_from_name
from assay.runtime.inputs.made_up.ports import Port
from assay.runtime.inputs.made_up.preferences import Axis, Kind, kinds_of, prefer
from assay.runtime.inputs.made_up.recipes import GROUP_SEED
from assay.runtime.inputs.made_up.uses import Subject

_MAX_ENTRIES = 16
_MODEST = 4 * 1024 * 1024
"""An input grows beyond this many elements only when the model cannot run otherwise."""
_FORMULA_PART = Preference(8)


@dataclass(frozen=True)
class Sizing:
    inputs: Mapping[Port, Shape]
    shapes: Shapes
    decoding: Decoding
    entries: Mapping[Subject, Sequence[Dim]]
    """The elements of the inputs that hold extents."""
    lengths: Mapping[Subject, Dim]
    """What each length input describes."""
    solution: Mapping[str, int]
    subjects: Sequence[Subject]
    axes: Sequence[Axis]
    kinds: Mapping[str, Kind]
    problem: Problem

    def near(self, extents: Mapping[str, int]) -> "Sizing":
        """As near to those extents as the graph allows, and otherwise as it is."""
        wishes = {name: Preference(max(1, extents.get(name, old))) for name, old in self.solution.items()}
        # One row or one token is a real input. A picture that shrinks to nothing on its way is not.
        lineage = self.shapes.lineage
        signals = {axis.symbol for axis in self.axes if not axis.port.is_integer} & lineage.windowed.keys()
        # Past the end of a table, a slice of one row would still broadcast.
        pairs = (replace(one, kind="equals") for one in lineage.required if one.kind == "broadcasts with")
        equal = [one for one in pairs if one.holds(self.solution)]
        wanted = [self.problem.wanted[0], equal, [one for one in lineage.wanted if one.symbols & signals]]
        return replace(self, solution=solve(replace(self.problem, preferences=wishes, wanted=wanted)))

    def forced(self, extents: Mapping[str, int]) -> "Sizing":
        """With those extents, whatever the graph demands."""
        return replace(self, solution={**self.solution, **extents})

    def number(self, dim: Dim | None) -> int | None:
        if dim is None or isinstance(dim, int):
            return dim
        value = float(evaluate(dim, self.solution))
        return int(value) if math.isfinite(value) else None

    def shape(self, value: ir.Value | None) -> tuple[int | None, ...]:
        return tuple(map(self.number, self.shapes.fact(value).shape or ()))

    @property
    def flaws(self) -> tuple[bool, int]:
        """Whether a run would fail, and how many open axes have an extent of 1, which hides faults."""
        memo: dict[object, object] = {}
        fits = all(relation.holds(self.solution, memo) for relation in self.shapes.lineage.required)
        open_axes = (dim for shape in self.inputs.values() for dim in shape if not isinstance(dim, int))
        return not fits, sum(self.number(dim) == 1 for dim in open_axes)


def size_inputs(graph: ir.Graph, subjects: Sequence[Subject], bound: Mapping[str, int]) -> Sizing:
    """`bound` has the extents that the settings give to named dimensions."""
    sizing = _Sizer(graph, subjects, bound, trust_names=True).run()
    labels = [dim for subject in subjects for dim in subject.port.dims or () if isinstance(dim, str)]
    if not any(sizing.flaws) or len(set(labels)) == len(labels):
        return sizing
    # Exporters let one name stand for extents that the graph needs to differ, such as a mask and its tokens.
    apart = _Sizer(graph, subjects, bound, trust_names=False).run()
    return apart if not apart.flaws[0] and apart.flaws < sizing.flaws else sizing


class _Sizer:
    def __init__(
        self, graph: ir.Graph, subjects: Sequence[Subject], bound: Mapping[str, int], *, trust_names: bool
    ) -> None:
        self._graph, self._subjects, self._trust_names = graph, subjects, trust_names
        self._named: dict[str, Dim] = dict(bound)
        self._axes: list[Axis] = []
        self._namesakes: list[Relation] = []
        self._entries: dict[Subject, list[Dim]] = {}
        self._entry_preferences: dict[str, Preference] = {}
        self._shapes = {subject.port: self._shape(subject) for subject in subjects}

    def run(self) -> Sizing:
        facts = {subject.value: self._fact(subject) for subject in self._subjects}
        shapes = infer_shapes(self._graph, facts, self._named if self._trust_names else {})
        switches = [facts[s.value].contents for s in self._subjects if s.port.name in names.CACHE_SWITCH]
        is_read = all(switch is None or switch.any() for switch in switches)
        decoding = find_decoding(self._shapes, cache_is_read=is_read)
        lengths = dict(self._lengths(shapes, decoding))
        spelled = list(self._spelled(shapes))
        kinds = kinds_of(self._axes, shapes.lineage)
        preferences = prefer(self._axes, kinds, shapes.lineage) | self._entry_preferences
        parts = sorted(frozenset().union(*(relation.symbols for relation in spelled)) - preferences.keys())
        described = [
            Relation(entries[0], "equals", lengths[subject])
            for subject, entries in self._entries.items()
            if subject in lengths and len(entries) == 1
        ]
        problem = Problem(
            preferences | dict.fromkeys(parts, _FORMULA_PART),
            list(shapes.lineage.required),
            [*decoding.relations(), *described, *self._namesakes, *spelled],
            [
                [Relation(_MODEST, "is at least", math.prod(shape)) for shape in self._shapes.values()],
                [*shapes.lineage.wanted, *(Relation(symbol(a.symbol), "is at least", 2) for a in self._axes)],
            ],
        )
        found = self._shapes, shapes, decoding, self._entries, lengths, solve(problem)
        return Sizing(*found, self._subjects, self._axes, kinds, problem)

    def _shape(self, subject: Subject) -> Shape:
        shape: list[Dim] = []
        for index, dim in enumerate(subject.port.dims or ()):
            if isinstance(dim, int):
                shape.append(dim)
                continue
            # NUL keeps these apart from the model's own names.
            name = dim if dim is not None and self._trust_names else f"{subject.port.name}\0axis {index}"
            self._axes.append(Axis(subject.port, index, name))
            shape.append(symbol(name))
            if dim is not None and self._named.setdefault(dim, shape[-1]) != shape[-1]:
                self._namesakes.append(Relation(self._named[dim], "equals", shape[-1]))
        return tuple(shape)

    def _fact(self, subject: Subject) -> Fact:
        port, shape = subject.port, self._shapes[subject.port]
        if port.containers:
            return Fact(shape if port.containers == ("sequence",) else None)
        extents = tuple(dim for dim in shape if isinstance(dim, int) and dim > 0)
        is_small = len(extents) == len(shape) and math.prod(extents) <= _MAX_ENTRIES
        real = not port.is_integer and port.dtype.kind != "b"
        if subject.settled is not None:
            if not is_small or real:
                return Fact(shape)
            values = subject.settled.make(extents, port.dtype, derive_seed(GROUP_SEED, port.name))
            return Fact.of(values.astype(np.int64).astype(object))
        if (preferred := roles.preferred_extent(port, subject.uses)) is None:
            return Fact(shape)
        one_each = is_small and all(use.operator != "ReduceMax" for use in subject.uses)
        labels = [f"{port.name}\0entry {index}" for index in range(math.prod(extents) if one_each else 1)]
        self._entry_preferences.update(dict.fromkeys(labels, Preference(preferred)))
        entries = self._entries[subject] = [symbol(label) for label in labels]
        contents = np.resize(np.array(entries, object), extents or 1).reshape(extents) if is_small else None
        return Fact(shape, contents, None if one_each else entries[0], real)

    def _lengths(self, shapes: Shapes, decoding: Decoding) -> Iterator[tuple[Subject, Dim]]:
        for subject in self._subjects:
            if subject.settled is not None:
                continue
            direct = length_from_graph([use for use in subject.uses if use.route.unchanged], shapes)
            own = symbols_of(*self._entries.get(subject, ()))
            by_name = length_from_name(subject.port, self._shapes, decoding)
            for length in (direct, by_name, length_from_graph(subject.uses, shapes)):
                if length is not None and own.isdisjoint(symbols_of(length)):
                    yield subject, length
                    break

    def _spelled(self, shapes: Shapes) -> Iterator[Relation]:
        """What names such as "2*n" say."""
        equalities = (relation for relation in shapes.lineage.required if relation.kind != "is at least")
        decided = frozenset().union(*(relation.symbols for relation in equalities))
        for name, formula in formulas(self._named).items():
            # Exporters write "past + 1" for any number of new tokens, so the graph's word counts for more.
            if not (name.replace(" ", "").endswith("+1") and symbols_of(self._named[name]) & decided):
                yield Relation(self._named[name], "equals", substitute(formula, self._named))
