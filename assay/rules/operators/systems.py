"""A graph's operator system: ONNX with its opsets, or Torch with its environment."""

from collections.abc import Iterator

from assay.protocol.findings import quote
from assay.protocol.model.graph import OnnxSystem, TorchSystem
from assay.protocol.model.operators import OnnxOperator, TorchOperator
from assay.rules.applications import Application, applications, in_own_system
from assay.rules.context import Context
from assay.rules.onnx_catalog import canonical_domain
from assay.rules.registry import Fault, rule
from assay.rules.scopes import GraphIndex


@rule("OPERATORS.SYSTEM_INVALID")
def nodes_keep_to_the_operator_system(context: Context) -> Iterator[Fault]:
    """A graph applies only ONNX operators of the opsets it imports, or only Torch ones of its environment."""
    for graph in context.graphs.values():
        yield from _torch_document_faults(graph, context)
    told = set()
    for application in applications(context):
        occasion = (application.graph.file, id(application.scope.function), application.key)
        if occasion not in told and (breach := _breach(application, context)):
            told.add(occasion)
            yield Fault((*application.scope.node_at(application.nodes[0]), "operator"), *breach)


def _torch_document_faults(graph: GraphIndex, context: Context) -> Iterator[Fault]:
    system, environments = graph.document.operator_system, context.request.environments
    if not isinstance(system, TorchSystem):
        return
    if system.environment not in environments:
        repair = (
            f"{context.speller.hint(system.environment, environments)}Name an environment of the request."
        )
        at = ("objects", graph.file, "operator_system", "environment")
        yield Fault(at, f'"environments" has no entry {quote(system.environment)}.', repair)
    if graph.functions:
        repair = "Remove them. A Torch operator can be defined by inline source."
        yield Fault(("objects", graph.file, "functions"), "A Torch graph has local functions.", repair)


def _breach(application: Application, context: Context) -> tuple[str, str] | None:
    system, operator, key = application.graph.document.operator_system, application.operator, application.key
    if operator is not None and not in_own_system(application):
        message = (
            f"The graph's operator system is {system.kind}, and {quote(key)} belongs to {operator.kind}."
        )
        return message, "Keep to one system in a graph. A steps body can join graphs of both."
    if isinstance(system, OnnxSystem) and isinstance(operator, OnnxOperator):
        return _opset_breach(application, system, operator)
    if isinstance(system, TorchSystem) and isinstance(operator, TorchOperator):
        names = {operator.environment, system.environment}
        if len(names) > 1 and all(name in context.request.environments for name in names):
            theirs, ours = quote(operator.environment), quote(system.environment)
            message = f"{quote(key)} runs in the environment {theirs}, and the graph in {ours}."
            return message, f"Apply an operator of {ours}."
    return None


def _opset_breach(
    application: Application, system: OnnxSystem, operator: OnnxOperator
) -> tuple[str, str] | None:
    function, domain = application.scope.function, canonical_domain(operator.domain)
    # Exporters sometimes import one domain twice.
    imported = [
        opset.version for opset in (function or system).opsets if canonical_domain(opset.domain) == domain
    ]
    if operator.opset in imported:
        return None
    owner = f"the function {quote(function.name)}" if function else "the graph"
    stated = f"{quote(application.key)} is opset {operator.opset} of the domain {quote(operator.domain)}"
    if imported:
        repair = f"Apply an entry whose opset is {imported[0]}: an entry states the imported version."
        return f"{stated}, and {owner} imports opset {imported[0]}.", repair
    return f"{stated}, which {owner} does not import.", 'Add the domain to its "opsets".'
