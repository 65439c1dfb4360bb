"""Find the nodes that compute the output, in an order that can run."""

from collections import Counter
from collections.abc import Iterable

from assay.errors import InvalidModelError
from assay.formats.neataptic.schema import AGAIN, Graph, Node
from assay.text import some
from assay.topological import dependencies, depth_first


def main_path(graph: Graph, repairs: list[str]) -> list[Node]:
    """The last node gives the result."""
    ports = [port.name for port in graph.inputs]
    weights = {tensor.name for tensor in graph.initializer}
    results = [name for node in graph.node for name in node.output if name]
    defined = Counter([*ports, *(tensor.name for tensor in graph.initializer), *results])
    if repeated := [name for name, count in defined.items() if count > 1]:
        raise InvalidModelError(f"The graph defines {quoted(repeated)} more than once. {AGAIN}")
    if (output := graph.outputs[0].name) in weights or output in ports:
        raise InvalidModelError(f"The output {output!r} has the name of an input or a weight. {AGAIN}")

    kept, dropped = _without_side_branches(_in_order(graph.node, repairs), weights, output)
    if dropped:
        repairs.append(f"dropped side nodes that feed nothing: {quoted(_name(node) for node in dropped)}")
    for node in kept:
        if missing := [name for name in node.input if name and name not in defined]:
            raise InvalidModelError(f"The {node.title} reads {quoted(missing)}, which is not there. {AGAIN}")
    read = {name for node in kept for name in node.input if name}
    ends = [node.output[0] for node in kept if read.isdisjoint(node.output)]
    if len(ends) != 1:
        found = f"ends in {len(ends)} results ({quoted(ends)})" if ends else "has only side nodes"
        raise InvalidModelError(f"The graph {found}, so nothing says what the output is. {AGAIN}")
    return kept


def quoted(names: Iterable[str]) -> str:
    return some(map(repr, names))


def _name(node: Node) -> str:
    return node.name or node.output[0]


def _in_order(nodes: list[Node], repairs: list[str]) -> list[Node]:
    needs = dependencies((node.input for node in nodes), (node.output for node in nodes))
    placed: dict[int, Node] = {}
    for position in depth_first(range(len(nodes)), needs.__getitem__):
        if cyclic := [other for other in needs[position] if other not in placed]:
            raise InvalidModelError(f"The {nodes[cyclic[0]].title} depends on its own result. {AGAIN}")
        placed[position] = nodes[position]
    if list(placed) != sorted(placed):
        repairs.append("sorted the nodes, since some came before their inputs")
    return list(placed.values())


def _without_side_branches(
    nodes: list[Node], weights: set[str], output: str
) -> tuple[list[Node], list[Node]]:
    """Only the exporter's known extras go. Any other loose end means that the main path is broken."""
    needed = {output}
    kept, dropped = [], []
    for node in reversed(nodes):
        is_extra = (
            node.op_type in ("LSTM", "GRU")
            or node.output[0].startswith("Attention")
            or (node.op_type == "Cast" and weights.issuperset(node.input))
        )
        if is_extra and needed.isdisjoint(node.output):
            dropped.append(node)
        else:
            kept.append(node)
            needed.update(filter(None, node.input))
    return kept[::-1], dropped[::-1]
