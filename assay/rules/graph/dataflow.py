"""Values: each is defined once, before it is read, and has one type."""

from collections import defaultdict
from collections.abc import Iterator

from assay.protocol.findings import quote
from assay.protocol.model.graph import Graph, ValueType
from assay.rules.context import Context, derived
from assay.rules.cycles import cycle_in, knots, route
from assay.rules.registry import Fault, rule
from assay.rules.scopes import GIVEN, Read, Scope
from assay.rules.value_types import contradict, spell

_MOST_RIVALS = 8


@rule("GRAPH.NAME_DUPLICATE")
def boundary_names_are_distinct(context: Context) -> Iterator[Fault]:
    """The inputs of a graph or a local function name each value once, and so do its outputs."""
    for scope in context.scopes:
        for side in ("inputs", "outputs"):
            first: dict[str, int] = {}
            for position, value in enumerate(getattr(scope.owner, side)):
                name = value if isinstance(value, str) else value.name
                if first.setdefault(name, position) != position:
                    message = f"The {side} list {quote(name)} again, after position {first[name]}."
                    repair = "Remove or rename it. To return one value twice, copy it with an Identity node."
                    yield Fault((*scope.at, side, position), message, repair)


@rule("GRAPH.VALUE_REDEFINED")
def values_are_defined_once(context: Context) -> Iterator[Fault]:
    """No node or initializer defines a name that is already defined, here or in an enclosing graph."""
    for scope in context.scopes:
        for name, at in scope.redefinitions:
            message = f"{quote(name)} is already defined {_origin(scope, name)}."
            yield Fault(at, message, "Give this value a new name, and update the nodes that read it.")


def _origin(scope: Scope, name: str) -> str:
    if scope.parent is not None and scope.parent.sees(name):
        return "in an enclosing graph"
    producer = scope.producers[name]
    return "as an input or an initializer" if producer == GIVEN else f"by {scope.label(producer)}"


@derived
def _knots(context: Context) -> dict[Scope, list[list[int]]]:
    """Nodes in order cannot form a cycle, so only a scope with an early read is searched."""
    return {scope: list(knots(scope.dependencies)) for scope in context.scopes if scope.early_reads}


@rule("GRAPH.CYCLE")
def dataflow_is_acyclic(context: Context) -> Iterator[Fault]:
    """No node needs its own output, directly, through other nodes, or through what a subgraph captures."""
    for scope, found in _knots(context).items():
        for knot in found:
            cycle = cycle_in(sorted(knot), scope.dependencies)
            names = [scope.nodes[index].name or f"node {index}" for index in cycle]
            message = f"Each of these nodes needs the output of the next: {route(names)}."
            repair = "Break the cycle. To repeat work, use a Loop or a Scan node."
            yield Fault(scope.node_at(cycle[0]), message, repair)


@rule("GRAPH.VALUE_NOT_FOUND")
def values_are_defined_before_use(context: Context) -> Iterator[Fault]:
    """Every value that is read is an input, an initializer, or the output of an earlier node."""
    for scope in context.scopes:
        if scope.parent is None:
            yield from _undefined(scope, context)
    for scope, found in _knots(context).items():
        knot_of = {index: number for number, knot in enumerate(found) for index in knot}
        for read in _first_of_each(scope.early_reads):
            producer = scope.producers[read.name]
            if producer not in knot_of or knot_of[producer] != knot_of.get(read.node):
                message = f"{quote(read.name)} is read before {scope.label(producer)} defines it."
                yield Fault(read.at, message, "List each node after the nodes that define its inputs.")


def _undefined(scope: Scope, context: Context) -> Iterator[Fault]:
    is_graph = isinstance(scope.owner, Graph)
    # OPERATORS.DEFINITION_INVALID speaks for the outputs of a local function.
    reads = [read for read in scope.free_reads if is_graph or not scope.is_output(read)]
    for read in _first_of_each(reads):
        hint = context.speller.hint(read.name, scope.producers)
        repair = (
            "Add the input, initializer or node that defines it."
            if is_graph
            else "A local function sees only its own values: pass this one as an input."
        )
        yield Fault(read.at, f"Nothing in scope defines the value {quote(read.name)}.", hint + repair)


def _first_of_each(reads: list[Read]) -> list[Read]:
    """One missing value is one fault, however many nodes read it."""
    first: dict[str, Read] = {}
    for read in reads:
        first.setdefault(read.name, read)
    return list(first.values())


@rule("GRAPH.TYPE_CONFLICT")
def declarations_agree(context: Context) -> Iterator[Fault]:
    """Where a value's type is stated twice, the statements agree. One may leave a part of it unknown."""
    for scope in context.scopes:
        types = scope.types
        later: dict[str, list[ValueType]] = defaultdict(list)
        for key, declared in scope.declarations():
            for position, (name, stated) in enumerate(declared):
                if stated == types[name]:
                    continue
                rivals = [types[name], *later[name][:_MOST_RIVALS]]
                if rival := next((other for other in rivals if contradict(stated, other)), None):
                    message = f"{quote(name)} is {spell(stated)} here and {spell(rival)} elsewhere."
                    yield Fault((*scope.at, key, position), message, "State one type for the value.")
                else:
                    later[name].append(stated)
