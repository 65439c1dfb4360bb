"""Run graphs of Torch operators. Torch is optional, so it is imported only when a graph is compiled."""

from collections.abc import Callable, Mapping
from typing import Protocol

from assay.errors import MissingValueError, UnsupportedModelError
from assay.formats.values import Array
from assay.protocol.findings import quote
from assay.protocol.model.graph import GraphDocument, TorchSystem
from assay.protocol.model.operators import TorchModule, TorchOperator, TorchSource
from assay.protocol.model.request import Request
from assay.runtime.engines.torch.constants import ConstantData, read_constants
from assay.runtime.engines.torch.environment import require_environment


class TorchGraph(Protocol):
    def __call__(
        self, feeds: Mapping[str, Array], extents: Mapping[str, int] | None = None, /
    ) -> dict[str, Array]:
        """`extents` gives the function's dimensions, which a `size` may name though no feed shows them."""


def compile_torch_graph(
    request: Request,
    document: GraphDocument,
    constant_data: ConstantData,
    *,
    allow_inline_source: bool,
    substitute: Mapping[str, Callable[[Array], Array]] | None = None,
) -> TorchGraph:
    """A checked graph as a function from its inputs, weights included, to its outputs.

    `substitute` replaces the named values for every reader. Raises MissingValueError when the pinned packages
    are not installed, or the graph has inline source that is not allowed.
    """
    system = document.operator_system
    keys = dict.fromkeys(node.operator for node in document.graph.nodes)
    operators = {key: entry for key in keys if isinstance(entry := request.operators[key], TorchOperator)}
    if not isinstance(system, TorchSystem) or len(operators) < len(keys):
        raise UnsupportedModelError("Torch cannot run a graph of ONNX operators. Run `assay check` on it.")
    if not allow_inline_source:
        _refuse_inline_source(operators)
    require_environment(system.environment, request.environments[system.environment])

    from assay.runtime.engines.torch.interpreter import Interpreter

    constants = read_constants(document.graph, constant_data)
    return Interpreter(document.graph, operators, constants, substitute or {})


def _refuse_inline_source(operators: Mapping[str, TorchOperator]) -> None:
    for key, operator in operators.items():
        definition = operator.definition
        code = definition.implementation if isinstance(definition, TorchModule) else definition
        if isinstance(code, TorchSource):
            raise MissingValueError(
                f"The operator {quote(key)} is inline Python, which would run with your permissions. "
                "If you trust the bundle, pass --allow-inline-source."
            )
