"""Put the baseline's nodes and weights in the place of some parts of the candidate."""

import onnx
import onnx_ir as ir

from assay import graph as edits
from assay.fidelity.repair.graphs import Graphs
from assay.fidelity.repair.parts import Chosen, Division
from assay.formats.external_data import is_external
from assay.graph.declarations import unused_name
from assay.graph.queries import graphs_in, within
from assay.onnx_walk import all_nodes, all_tensors, plain_domain
from assay.runtime.tracing.names import call_key, function_key

OF_THE_BASELINE = "baseline/"
"""It comes before the location of external data that lies beside the baseline."""

# Before this version, every initializer has to be an input too.
_LEAST_IR_VERSION = 4


def spliced(graphs: Graphs, division: Division, chosen: Chosen) -> onnx.ModelProto:
    """It has the candidate's ports. Its external data is still in the files of the two models."""
    ours, theirs = ir.from_proto(graphs.candidate.proto), ir.from_proto(_marked(graphs.baseline.proto))
    _Splicer(ours.graph, theirs.graph, division, chosen).splice(graphs.detours)
    proto = ir.to_proto(ours)
    _declare(proto, graphs.baseline.proto)
    return proto


def _marked(baseline: onnx.ModelProto) -> onnx.ModelProto:
    proto = onnx.ModelProto()
    proto.CopyFrom(baseline)
    for tensor in filter(is_external, all_tensors(proto)):
        for entry in (one for one in tensor.external_data if one.key == "location"):
            entry.value = OF_THE_BASELINE + entry.value
    return proto


def _declare(proto: onnx.ModelProto, baseline: onnx.ModelProto) -> None:
    """The domains and functions that only the restored nodes use."""
    proto.ir_version = max(proto.ir_version, baseline.ir_version, _LEAST_IR_VERSION)
    own = set(map(function_key, proto.functions))
    lacking = {key: one for one in _marked(baseline).functions if (key := function_key(one)) not in own}
    while called := lacking.keys() & set(map(call_key, all_nodes(proto))):
        proto.functions.extend(lacking.pop(key) for key in sorted(called))
    imported = {plain_domain(one.domain) for one in proto.opset_import}
    used = {plain_domain(node.domain) for node in all_nodes(proto)} - imported
    proto.opset_import.extend(one for one in baseline.opset_import if plain_domain(one.domain) in used)


class _Splicer:
    """It takes the baseline's graph apart."""

    def __init__(self, ours: ir.Graph, theirs: ir.Graph, division: Division, chosen: Chosen) -> None:
        self._graph, self._baseline, self._division, self._chosen = ours, theirs, division, chosen
        self._ours, self._theirs = ({one.name: one for one in edits.values(it)} for it in (ours, theirs))
        self._results = {
            name: other for place in sorted(chosen) for name, other in division.parts[place].results.items()
        }
        self._casts: dict[tuple[ir.Value, int], ir.Node] = {}
        self._names: list[tuple[ir.Node | ir.Value, str]] = []
        """What each new node and value is to be called, once the old ones have gone."""

    def splice(self, detours: dict[str, str]) -> None:
        nodes = self._taken_nodes()
        replacements = {self._ours[name]: self._exact(name, name) for name in self._results}
        for name, conversion in self._division.conversions.items():
            if conversion.owners <= self._chosen:
                replacements[self._ours[name]] = self._exact(self._kept_source(name), name)
        edits.splice(self._graph, [*nodes, *self._casts.values()], replacements)
        shortcuts = {
            self._ours[end]: self._ours[start]
            for end, start in detours.items()
            if self._starts_at(self._ours[end], self._ours[start])
        }
        edits.splice(self._graph, [], shortcuts)
        self._names += (
            (start, end.name) for end, start in shortcuts.items() if end.name and not start.is_graph_output()
        )
        edits.collect_orphans(self._graph, initializers=True)
        self._rename()

    def _taken_nodes(self) -> list[ir.Node]:
        """With their weights, and reading the candidate's values wherever those are not restored."""
        restored = set(self._results.values())
        taps = {self._theirs[name]: tap for name, tap in self._division.taps.items() if name not in restored}
        nodes = edits.nodes_between(taps, [self._theirs[name] for name in self._results.values()])
        weights = dict.fromkeys(self._baseline.initializers.values())
        for ports in (self._baseline.inputs, self._baseline.outputs, self._baseline.initializers):
            ports.clear()
        self._baseline.remove(nodes)
        for inner in (one for node in nodes for one in within(node)):
            for place, value in enumerate(inner.inputs):
                if value in taps:
                    tap, wanted = taps[value], self._division.baseline_types[value.name or ""]
                    inner.replace_input_with(
                        place, self._cast(self._ours[tap], self._division.types[tap], wanted)
                    )
                elif value in weights and not value.is_initializer():
                    self._set_aside(value)
                    self._graph.register_initializer(value)
        for node in nodes:
            self._set_aside(node)
            for value in node.outputs:
                value.shape = None  # The two graphs may mean other things by one symbol.
                self._set_aside(value)
        return nodes

    def _exact(self, name: str, like: str) -> ir.Value:
        """The best form of one of the candidate's values, in the type of another."""
        types = self._division.types
        if other := self._results.get(name):
            return self._cast(self._theirs[other], self._division.baseline_types[other], types[like])
        return self._cast(self._ours[name], types[name], types[like])

    def _kept_source(self, name: str) -> str:
        """The nearest earlier form of it that is still meant to be rounded, or else the first."""
        conversions = self._division.conversions
        while (one := conversions.get(name)) and one.owners <= self._chosen:
            name = one.source
        return name

    def _cast(self, value: ir.Value, own: int, wanted: int) -> ir.Value:
        if own == wanted or not (own and wanted):
            return value
        if (value, wanted) not in self._casts:
            self._casts[value, wanted] = node = ir.node("Cast", [value], {"to": wanted})
            stem = f"cast_to_{ir.DataType(wanted).name.lower()}_{len(self._casts)}"
            node.name, node.outputs[0].name = stem, f"{stem}_output"
            self._set_aside(node)
            self._set_aside(node.outputs[0])
        return self._casts[value, wanted].outputs[0]

    @staticmethod
    def _starts_at(end: ir.Value, start: ir.Value) -> bool:
        """Whether a detour through floats is as it was, since no restored node has taken it over."""
        floats = (quantizer := end.producer()) and quantizer.inputs[0]
        return bool(floats and (decoder := floats.producer()) and decoder.inputs[:1] == (start,))

    def _set_aside(self, named: ir.Node | ir.Value) -> None:
        if named.name:
            self._names.append((named, named.name))
            named.name = f"{named.name}#restored"

    def _rename(self) -> None:
        bodies = list(graphs_in(self._graph))
        nodes, values = set(self._graph), set(edits.values(self._graph))
        node_names = {node.name for body in bodies for node in body}
        value_names = {value.name for body in bodies for value in edits.values(body)}
        for named, name in self._names:
            if named in nodes or (named in values and named not in self._graph.outputs):
                taken = node_names if named in nodes else value_names
                taken.discard(named.name)
                named.name = unused_name(name, taken)
                taken.add(named.name)
