"""`assay inspect`: each part of a model in a few lines. The JSON has all of it."""

import shutil
import textwrap
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import assay
from assay.cli.output import print_result
from assay.text import counted, one_line, some

if TYPE_CHECKING:
    from assay import Inspection, OperatorSummary, PortSummary, WeightSummary
    from assay.graph import Capture, Symbol, SymbolLineage

_MOST_PORTS, _MOST_ROWS, _LARGEST = 24, 6, 3
_OBSTACLES = {
    "growing": "growing dimension",
    "opaque": "opaque dimension",
    "unknown_shape": "unknown shape",
    "control_flow": "control flow",
    "host": "runs on the host",
    "random": "random numbers",
}

Row = Sequence[str]


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="an ONNX or NeatapticTS file, or a bundle of one graph")
    parser.add_argument(
        "--growing",
        metavar="NAME",
        action="append",
        default=[],
        help="a dimension that changes between runs, for CUDA-graph capture; may be repeated",
    )


def run(arguments: Namespace) -> bool:
    inspection = assay.inspect(arguments.path, growing=arguments.growing)
    print_result(inspection, _lines(inspection), as_json=arguments.json)
    return False


def _lines(found: "Inspection") -> Iterator[str]:
    opsets = ", ".join(f"{domain or 'ai.onnx'} {version}" for domain, version in found.opsets.items())
    yield f"{found.model}: IR version {found.ir_version}, opsets {opsets or 'none'}"
    inputs = sorted(found.inputs, key=lambda port: port.has_default)
    rows: list[Row] = [(port.name, port.type, "has a default" if port.has_default else "") for port in inputs]
    yield from _section("Inputs", _few(rows, _MOST_PORTS))
    yield from _section("Outputs", _few([_output(one, found.lineage) for one in found.outputs], _MOST_PORTS))
    yield from _operators(found.operators)
    yield from _weights(found.weights)
    rows = list(_dimensions(found.lineage))
    yield from _section("Dimensions" if rows else "Dimensions: none is symbolic", rows)
    yield from _capture(found.capture, found.lineage)


def _section(title: str, rows: Sequence[Row]) -> list[str]:
    cells = [[one_line(cell) for cell in row] for row in rows]
    # A row's last cell may run on, so it does not widen its column.
    widths = [max((len(row[i]) for row in cells if i < len(row) - 1), default=0) for i in range(3)]
    return ["", title, *(f"  {'  '.join(map(str.ljust, row, widths))}".rstrip() for row in cells)]


def _few(rows: list[Row], most: int = _MOST_ROWS) -> list[Row]:
    return (
        rows if len(rows) <= most + 1 else [*rows[:most], [f"... and {len(rows) - most:,} more, in --json"]]
    )


def _output(port: "PortSummary", lineage: "SymbolLineage") -> Row:
    shape = lineage.shapes.get(port.name)
    inferred = "" if shape is None else f"[{','.join(map(str, shape))}]"
    return port.name, port.type, "" if port.type.endswith(inferred) else f"inferred {inferred}"


def _operators(operators: Sequence["OperatorSummary"]) -> list[str]:
    nodes = counted(sum(one.count for one in operators), "node")
    texts = (one_line(f"{_operator(one)} {one.count:,}").replace(" ", "\0") for one in operators)
    width = min(shutil.get_terminal_size((110, 0)).columns, 110)
    lines = textwrap.wrap(", ".join(texts), max(width - 2, 20), break_long_words=False)
    title = f"Operators: {nodes} of {counted(len(operators), 'kind')}"
    return _section(title, [[line.replace("\0", " ")] for line in lines])


def _operator(one: "OperatorSummary") -> str:
    name = ".".join(filter(None, [one.domain, one.op_type])) + (f":{one.overload}" if one.overload else "")
    return f"{name} (function)" if one.is_function else name


def _weights(weights: Sequence["WeightSummary"]) -> list[str]:
    by_type: dict[str, list[WeightSummary]] = {}
    by_size = sorted(weights, key=lambda weight: -weight.size)
    for weight in by_size:
        by_type.setdefault(weight.type.partition("[")[0], []).append(weight)
    rows: list[Row] = [(name, _totals(members)) for name, members in by_type.items() if len(by_type) > 1]
    rows += [
        ("" if place else "largest", f"{one.name}: {one.type}, {_bytes(one.size)}")
        for place, one in enumerate(by_size[:_LARGEST])
    ]
    return _section(f"Weights: {_totals(weights) if weights else 'none'}", rows)


def _totals(weights: Sequence["WeightSummary"]) -> str:
    elements, size = sum(one.elements for one in weights), sum(one.size for one in weights)
    return f"{counted(len(weights), 'tensor')}, {counted(elements, 'element')}, {_bytes(size)}"


def _bytes(size: int) -> str:
    units = [
        (name, 1024**power) for power, name in enumerate(["KiB", "MiB", "GiB"], 1) if size >= 1024**power
    ]
    return f"{size / units[-1][1]:,.1f} {units[-1][0]}" if units else counted(size, "byte")


def _dimensions(lineage: "SymbolLineage") -> Iterator[Row]:
    for origin, most in (("declared", _MOST_PORTS), ("opaque", _MOST_ROWS), ("derived", _MOST_ROWS)):
        own = [(name, one) for name, one in lineage.symbols.items() if one.origin == origin]
        # A derived symbol that is no value's dimension is only a step on the way to one.
        yield from _few(
            [(origin, name, _about(name, one)) for name, one in own if one.value is not None], most
        )
    # What binds the inputs comes first, since a caller can act on it.
    ranked = sorted(
        lineage.constraints,
        key=lambda one: any(
            isinstance(side, str) and lineage.is_opaque(side) for side in (one.left, one.right)
        ),
    )
    texts = (f"{_spelled(one.left, lineage)} {one.relation} {_spelled(one.right, lineage)}" for one in ranked)
    yield from _few([("requires", text) for text in texts])


def _spelled(dim: int | str, lineage: "SymbolLineage") -> str:
    return str(dim) if isinstance(dim, int) else lineage.symbols[dim].expression or dim


def _about(name: str, one: "Symbol") -> str:
    bounds = {"at least": one.minimum, "at most": one.maximum, "a multiple of": one.multiple_of}
    parts = [
        *([f"= {one.expression}"] if one.expression not in (None, name) else []),
        *([f"axis {one.axis} of {one.value}"] if one.value is not None else []),
        *(f"{words} {bound:,}" for words, bound in bounds.items() if bound is not None),
    ]
    return ", ".join(parts)


def _capture(capture: "Capture", lineage: "SymbolLineage") -> list[str]:
    counts = Counter(node.obstacle for node in capture.nodes)
    given = f"with {some(capture.growing)} growing" if capture.growing else "with the inputs' shapes fixed"
    rows: list[Row] = []
    for obstacle, words in _OBSTACLES.items():
        if nodes := [node for node in capture.nodes if node.obstacle == obstacle]:
            cause = f" ({some(nodes[0].symbols, 3)})" if nodes[0].symbols else ""
            rows.append((words, counted(len(nodes), "node"), f"first {nodes[0].node}{cause}"))
    if 0 < counts[None] < len(capture.nodes):
        free = Counter(node.op_type for node in capture.nodes if node.capturable)
        kinds = some(f"{op_type} {count:,}" for op_type, count in free.most_common())
        rows.insert(0, ("capturable", counted(counts[None], "node"), kinds))
    if not capture.growing and any(one.origin == "declared" for one in lineage.symbols.values()):
        rows.append(["Name each dimension that changes between runs with --growing NAME."])
    total = counted(len(capture.nodes), "node")
    return _section(f"CUDA graph: {counts[None]:,} of {total} capturable, {given}", rows)
