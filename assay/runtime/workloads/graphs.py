"""Compile a graph body for one set of weights, on the runtime that its operators belong to."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Protocol, cast

from assay.formats.safetensors_file import StoredValue
from assay.formats.values import Array, Value
from assay.protocol.model.bodies import GraphBody
from assay.protocol.model.functions import Function
from assay.protocol.model.graph import TorchSystem
from assay.protocol.model.operators import TorchApi
from assay.protocol.model.quantization import StaticParameters
from assay.protocol.workload import Workload
from assay.runtime.engines.torch import compile_torch_graph
from assay.runtime.target import Target
from assay.runtime.workloads.affine import Affine, dynamic_round_trip
from assay.runtime.workloads.onnx_graphs import OnnxGraph
from assay.runtime.workloads.sources import Extents

_RANDOM_CALLABLE = re.compile(r"rand|bernoulli|multinomial|normal$|poisson|dropout|gumbel|rrelu")


class Graph(Protocol):
    random_operators: list[str]

    def run(self, feeds: Mapping[str, Value], extents: Extents, *, private: bool) -> Mapping[str, Value]:
        """Feeds and results go by the names in the graph document."""


def compile_graph(
    workload: Workload,
    function: Function,
    body: GraphBody,
    weights: Mapping[str, StoredValue],
    read_affine: Callable[..., Affine],
    *,
    target: Target,
    allow_inline_source: bool,
) -> Graph:
    static = {
        name: read_affine(entry.scheme, entry.parameters, subject=f"the value {name!r}")
        for name, entry in function.quantization.values.items()
        if isinstance(entry.parameters, StaticParameters)
    }
    if isinstance(workload.graphs[body.graph].operator_system, TorchSystem):
        return _TorchGraph(workload, function, body, weights, static, allow_inline_source)
    return OnnxGraph(workload, function, body, weights, static, target)


class _TorchGraph:
    def __init__(
        self,
        workload: Workload,
        function: Function,
        body: GraphBody,
        weights: Mapping[str, StoredValue],
        static: Mapping[str, Affine],
        allow_inline_source: bool,
    ) -> None:
        request, document = workload.request, workload.graphs[body.graph]
        files = {entry.location: workload.files[entry.file] for entry in body.external_data}
        self._compiled = compile_torch_graph(
            request,
            document,
            lambda location, offset, length: files[location].read(offset, length) or b"",
            allow_inline_source=allow_inline_source,
            substitute={
                name: static[name].round_trip if name in static else partial(dynamic_round_trip, entry.scheme)
                for name, entry in function.quantization.values.items()
            },
        )
        self._weights = {body.graph_weight(port): value.value() for port, value in weights.items()}
        definitions = (
            getattr(request.operators[node.operator], "definition", None) for node in document.graph.nodes
        )
        names = {definition.callable for definition in definitions if isinstance(definition, TorchApi)}
        self.random_operators = sorted(filter(_RANDOM_CALLABLE.search, names))

    def run(self, feeds: Mapping[str, Value], extents: Extents, *, private: bool) -> Mapping[str, Value]:
        """Torch's own complaints are always withheld."""
        return self._compiled(cast(Mapping[str, Array], {**self._weights, **feeds}), extents)
