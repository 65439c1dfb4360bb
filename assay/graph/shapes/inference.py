"""One pass over a graph that works out every shape it can, and collects what the nodes demand."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import onnx_ir as ir

from assay.errors import AssayError
from assay.graph.declarations import unused_name
from assay.graph.extents import UNKNOWN, Dim, symbol, symbols_of
from assay.graph.nodes import MALFORMED, operator, subgraph
from assay.graph.relations import Lineage
from assay.graph.shapes import attention, elementwise, layers, layout
from assay.graph.shapes.facts import MAX_RANK, NOTHING, Fact, NotKnownError, Site, stored_fact

_RULES = {**elementwise.RULES, **layout.RULES, **layers.RULES, **attention.RULES}


@dataclass
class Shapes:
    lineage: Lineage = field(default_factory=Lineage)
    _facts: dict[ir.Value, Fact] = field(default_factory=dict)

    def fact(self, value: ir.Value | None) -> Fact:
        if value is None:
            return NOTHING
        if value not in self._facts:
            self._facts[value] = stored_fact(value) if value.producer() is None else NOTHING
        return self._facts[value]

    def assign(self, values: Sequence[ir.Value], facts: Sequence[Fact]) -> None:
        self._facts.update(zip(values, facts, strict=False))


def infer_shapes(
    graph: ir.Graph, inputs: Mapping[ir.Value, Fact], named: Mapping[str, Dim], *, mint: bool = False
) -> Shapes:
    """Follow the inputs' facts through a sorted graph.

    `named` gives meaning to the names in declared shapes, which count only where an operator has no rule.
    With `mint`, each extent that is not known gets a symbol of its own, which is then followed too.
    """
    shapes = Shapes(Lineage(minted={} if mint else None))
    shapes.assign(list(inputs), list(inputs.values()))
    _Pass(shapes, named, shapes.lineage).run(graph, ())
    return shapes


@dataclass(frozen=True)
class _Pass:
    shapes: Shapes
    named: Mapping[str, Dim]
    lineage: Lineage

    def run(self, graph: ir.Graph | None, arguments: Sequence[Fact]) -> list[Fact]:
        if graph is None:
            raise NotKnownError
        self.shapes.assign(graph.inputs, arguments)
        for node in graph:
            facts = [None if value is None else self.shapes.fact(value) for value in node.inputs]
            site = Site(node, facts, self.lineage)
            results = self._results(site)
            if (minted := self.lineage.minted) is not None:
                results = [self._mint(*pair, minted) for pair in zip(node.outputs, results, strict=False)]
            self.shapes.assign(node.outputs, results)
            self._note_lost_symbols(site, results)
        return [self.shapes.fact(value) for value in graph.outputs]

    def _results(self, site: Site) -> Sequence[Fact]:
        name = operator(site.node)
        rule = _RULES.get(name) or {"If": self._branch, "Loop": self._loop, "Scan": self._scan}.get(name)
        if rule is None:
            self.lineage.opaque.update(_symbols(site.facts))
            return [self._declared(value) for value in site.node.outputs]
        try:
            results = rule(site)
        except (AssayError, OSError, *MALFORMED):
            return ()
        listed = [results] if isinstance(results, Fact) else results
        return [fact if _is_plausible(fact) else self._degraded(fact) for fact in listed]

    def _degraded(self, fact: Fact) -> Fact:
        """What is left of a shape with a negative or an overflowing extent."""
        if self.lineage.minted is None or len(shape := fact.shape or ()) > MAX_RANK:
            return NOTHING
        return Fact(tuple(dim if _is_plausible(Fact((dim,))) else UNKNOWN for dim in shape))

    def _mint(self, value: ir.Value, fact: Fact, minted: dict[str, tuple[ir.Value, int]]) -> Fact:
        if fact.shape is None or UNKNOWN not in fact.shape:
            return fact
        shape = list(fact.shape)
        for axis, dim in enumerate(shape):
            if dim is UNKNOWN:
                minted[name := unused_name(f"?{len(minted) + 1}", self.named)] = value, axis
                shape[axis] = symbol(name)
        return replace(fact, shape=tuple(shape))

    def _declared(self, value: ir.Value) -> Fact:
        if value.shape is None:
            return NOTHING
        dims = (
            dim if isinstance(dim, int) else self.named.get(dim.value or "", UNKNOWN) for dim in value.shape
        )
        return Fact(tuple(dims))

    def _note_lost_symbols(self, site: Site, results: Sequence[Fact]) -> None:
        shape = results[0].shape if results else None
        if shape is None or any(dim is UNKNOWN for dim in shape):
            self.lineage.opaque.update(_symbols(site.facts) - _symbols(results))

    def _branch(self, site: Site) -> list[Fact]:
        branches = [subgraph(site.node, name) for name in ("else_branch", "then_branch")]
        condition = site.fact(0).contents
        if condition is not None and isinstance(taken := condition.item(), int):
            return self.run(branches[bool(taken)], ())
        # A branch chosen by data must be ready to run. One chosen by a shape runs only where it fits.
        apart = Lineage(opaque=self.lineage.opaque, minted=self.lineage.minted)
        inner = self if condition is None else _Pass(self.shapes, self.named, apart)
        return [_either(*pair) for pair in zip(*(inner.run(branch, ()) for branch in branches), strict=True)]

    def _loop(self, site: Site) -> list[Fact]:
        trips = site.dims(0)[0] if site.has(0) else UNKNOWN
        carried = [Fact(site.fact(index).shape) for index in range(2, len(site.facts))]
        counter = Fact((), top=None if trips is UNKNOWN else trips - 1)
        _, *results = self.run(subgraph(site.node, "body"), [counter, Fact(()), *carried])
        stacked = [_stacked(fact, UNKNOWN) for fact in results[len(carried) :]]
        changes = any(old.shape != new.shape for old, new in zip(carried, results, strict=False))
        if changes and self.lineage.minted is not None:
            # One pass shows only the first iteration, and in a later one any state may take on the change.
            carried = [Fact(fact.shape and (UNKNOWN,) * len(fact.shape)) for fact in carried]
        return [*map(_either, carried, results), *stacked]

    def _scan(self, site: Site) -> list[Fact]:
        states = len(site.facts) - site.integer("num_scan_inputs")
        body = subgraph(site.node, "body")
        # In opset 8 the lengths come first, and every other input has a batch axis.
        if states < 0 or body is None or len(body.inputs) != len(site.facts):
            raise NotKnownError
        axes = site.listed("scan_input_axes", [0] * (len(site.facts) - states))
        arguments = [Fact(site.fact(index).shape) for index in range(states)]
        steps: Dim = UNKNOWN
        for index, axis in enumerate(axes, states):
            shape = list(site.shape(index))
            steps = site.equal(steps, shape.pop(axis))
            arguments.append(Fact(tuple(shape)))
        results = self.run(body, arguments)
        if any(site.listed("scan_output_axes", ())):
            return arguments[:states]
        return [*arguments[:states], *(_stacked(fact, steps) for fact in results[states:])]


def _is_plausible(fact: Fact) -> bool:
    shape = fact.shape or ()
    return len(shape) <= MAX_RANK and all(0 <= dim < 2**63 for dim in shape if isinstance(dim, int))


def _symbols(facts: Sequence[Fact | None]) -> frozenset[str]:
    return symbols_of(*(dim for fact in facts if fact is not None for dim in fact.shape or ()))


def _either(left: Fact, right: Fact) -> Fact:
    if left.shape is None or right.shape is None or len(left.shape) != len(right.shape):
        return NOTHING
    return Fact(
        tuple(one if one == other else UNKNOWN for one, other in zip(left.shape, right.shape, strict=True))
    )


def _stacked(fact: Fact, count: Dim) -> Fact:
    return NOTHING if fact.shape is None else Fact((count, *fact.shape))
