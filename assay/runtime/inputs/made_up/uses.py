"""Each input together with what the graph does to it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import onnx_ir as ir

from assay.graph.nodes import operand, slots
from assay.graph.ranks import infer_rank
from assay.graph.routes import Use, trace_uses
from assay.runtime.inputs.made_up import roles
from assay.runtime.inputs.made_up.ports import MAX_RANK, Port
from assay.runtime.inputs.made_up.recipes import Between, Recipe
from assay.settings import InputSettings

_USES_IN_ALL, _USES_OF_ONE = 60_000, 500
"""The inputs share the first number of traced uses, and each may have the second."""

_ENTRIES_AN_AXIS = {("Expand", 1): 1, ("Pad", 1): 2, ("Resize", 2): 1, ("Resize", 3): 1, ("Tile", 1): 1}
_ONE_ENTRY = slots("Slice:1 Slice:2 Slice:3 Slice:4 TopK:1 If:0 Loop:0 Loop:1")
_TWO_ENTRIES = slots("ConstantOfShape:0 Reshape:1")


@dataclass(frozen=True, eq=False)
class Subject:
    port: Port
    """Its rank is known by now."""
    value: ir.Value
    uses: Sequence[Use]
    settled: Recipe | None
    """The recipe that a setting or the input's role decides whatever the shapes."""


def study(graph: ir.Graph, ports: Sequence[Port], settings: Mapping[str, InputSettings]) -> list[Subject]:
    by_name = {value.name: value for value in graph.inputs}
    values = {port: by_name.get(port.name) or ir.Value() for port in ports}
    ranks = {value: len(port.dims) for port, value in values.items() if port.dims is not None}
    limit = max(_USES_IN_ALL // max(len(ports), 1), _USES_OF_ONE)
    subjects = []
    for port, value in values.items():
        if value not in ranks:
            ranks[value] = min(infer_rank(value, ranks), MAX_RANK)
        uses = trace_uses(value, ranks[value], limit)
        dims = (None,) * ranks[value] if port.dims is None else port.dims
        if len(dims) == 1 and not isinstance(dims[0], int):
            dims = (_entries(value, uses, ranks) or dims[0],)
        port = replace(port, dims=dims)
        given = settings[port.name].range if port.name in settings else None
        settled = roles.settled_recipe(port, uses) if given is None else Between(*given)
        subjects.append(Subject(port, value, uses, settled))
    return subjects


def _entries(value: ir.Value, uses: Sequence[Use], ranks: Mapping[ir.Value, int]) -> int | None:
    """The length of a vector that holds a shape, or an entry for each axis of another value."""
    for use in uses:
        if operand(use.node, use.index) is not value:
            continue
        if use.slot in _ENTRIES_AN_AXIS and (data := operand(use.node, 0)) is not None:
            rank = ranks.get(data, 2) if data.shape is None else len(data.shape)
            return _ENTRIES_AN_AXIS[use.slot] * rank
        if use.slot in _ONE_ENTRY | _TWO_ENTRIES:
            return 1 if use.slot in _ONE_ENTRY else 2
    return None
