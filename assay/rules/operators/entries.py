"""The request's registry of operators, and how the graphs use it."""

from collections import Counter
from collections.abc import Hashable, Iterator

import msgspec

from assay.protocol.canonical import canonical_json
from assay.protocol.findings import quote
from assay.protocol.model.operators import OnnxOperator, Operator
from assay.rules import onnx_catalog
from assay.rules.applications import Application, applications
from assay.rules.context import Context
from assay.rules.local_calls import identity
from assay.rules.registry import Fault, rule
from assay.text import counted


@rule("OPERATORS.NOT_REGISTERED")
def applied_operators_are_registered(context: Context) -> Iterator[Fault]:
    """Every node names an entry of the request's operators."""
    strays: dict[str, list[Application]] = {}
    for application in applications(context):
        if application.operator is None:
            strays.setdefault(application.key, []).append(application)
    for key, found in strays.items():
        uses = counted(sum(len(application.nodes) for application in found), "node")
        message = f'"operators" has no entry {quote(key)}, which is applied by {uses}.'
        repair = f"{context.speller.hint(key, context.request.operators)}Add an entry under that key."
        yield Fault((*found[0].scope.node_at(found[0].nodes[0]), "operator"), message, repair)


@rule("OPERATORS.DUPLICATE")
def operators_have_one_entry(context: Context) -> Iterator[Fault]:
    """No two entries share a domain, type, overload and opset, or a Torch environment and definition."""
    first: dict[Hashable, str] = {}
    for key, operator in context.request.operators.items():
        if (twin := first.setdefault(_what_identifies(operator), key)) != key:
            repair = f"Remove this entry, let its nodes apply {quote(twin)}, and add up the uses."
            yield Fault(("operators", key), f"{quote(key)} is the same operator as {quote(twin)}.", repair)


def _what_identifies(operator: Operator) -> Hashable:
    if isinstance(operator, OnnxOperator):
        # As spelled, so that a model that mixes "" and "ai.onnx" can be stated exactly.
        return operator.domain, operator.op_type, operator.overload, operator.opset
    return operator.environment, canonical_json(msgspec.to_builtins(operator.definition))


@rule("OPERATORS.COUNT_MISMATCH")
def uses_count_the_nodes(context: Context) -> Iterator[Fault]:
    """An operator's uses count the nodes that apply it, subgraphs and local functions included."""
    bodies = Counter(use.body.graph for use in context.graph_functions)
    by_file: Counter[str] = Counter()
    by_body: Counter[str] = Counter()
    unregistered = 0
    for application in applications(context):
        by_file[application.key] += len(application.nodes)
        by_body[application.key] += len(application.nodes) * bodies[application.graph.file]
        unregistered += len(application.nodes) if application.operator is None else 0
    sees_every_graph = all(use.index for use in context.graph_functions)
    for key, operator in context.request.operators.items():
        # The protocol does not say whether a graph that two functions share counts once or twice.
        if operator.uses in (by_file[key], by_body[key]):
            continue
        unseen = operator.uses - by_file[key]
        if unseen < 0 or (sees_every_graph and unseen > unregistered):
            message = f"{quote(key)} states {counted(operator.uses, 'use')}; the graphs have {by_file[key]}."
            yield Fault(("operators", key, "uses"), message, f"Write {by_file[key]}.")


@rule("OPERATORS.SEMANTICS_INVALID")
def semantics_suit_the_domain(context: Context) -> Iterator[Fault]:
    """Only a standard domain takes its meaning from the ONNX catalog, and nothing redefines the catalog."""
    for key, operator in _onnx_entries(context):
        at = ("operators", key, "semantics")
        if operator.semantics == "onnx":
            if onnx_catalog.opsets(operator.domain) is None:
                message = f"The ONNX catalog has no domain {quote(operator.domain)}."
                yield Fault(at, message, 'Write "local_function", an extension, or {"unknown": NAME}.')
        elif (schema := _catalog_schema(operator)) and not schema.deprecated:
            message = f"The ONNX catalog already defines {identity(operator)} at opset {operator.opset}."
            yield Fault(at, message, 'Write "onnx", or move your own operator to a domain of its own.')


@rule("OPERATORS.OPSET_UNSUPPORTED")
def opsets_are_in_the_catalog(context: Context) -> Iterator[Fault]:
    """A standard operator uses an opset that the installed onnx package knows."""
    for key, operator in _onnx_entries(context):
        known = onnx_catalog.opsets(operator.domain)
        if operator.semantics == "onnx" and known and operator.opset not in known:
            message = f"{quote(key)} uses opset {operator.opset}; the catalog has {known[0]} to {known[-1]}."
            repair = "Export the model at one of those, or install a newer onnx package."
            yield Fault(("operators", key, "opset"), message, repair)


@rule("OPERATORS.SCHEMA_NOT_FOUND")
def standard_operators_exist(context: Context) -> Iterator[Fault]:
    """The ONNX catalog has each standard operator at its opset, and has not withdrawn it."""
    for key, operator in _onnx_entries(context):
        if operator.semantics != "onnx" or operator.opset not in (onnx_catalog.opsets(operator.domain) or ()):
            continue
        schema = _catalog_schema(operator)
        if schema is None or schema.deprecated:
            yield Fault(("operators", key), *_explain_absence(operator, schema, context))


def _explain_absence(
    operator: OnnxOperator, schema: onnx_catalog.Schema | None, context: Context
) -> tuple[str, str]:
    name, known = quote(operator.op_type), onnx_catalog.first_opsets(operator.domain)
    if schema is not None:
        message = f"ONNX withdrew {name} at opset {schema.since_version}."
        return message, "Export the model at another opset, or with the operator that replaced it."
    if operator.op_type not in known:
        repair = (
            f"{context.speller.hint(operator.op_type, known)}If it is a runtime's own, state it as unknown."
        )
        return f"The ONNX catalog has no operator {name} in the domain {quote(operator.domain)}.", repair
    if operator.overload:
        return f"{name} is a standard operator, and those have no overloads.", 'Remove "overload".'
    message = f"{name} first appears in opset {known[operator.op_type]}, and this is opset {operator.opset}."
    return message, f"Import opset {known[operator.op_type]} or later."


def _catalog_schema(operator: OnnxOperator) -> onnx_catalog.Schema | None:
    if operator.overload:
        return None
    return onnx_catalog.find_schema(operator.domain, operator.op_type, operator.opset)


def _onnx_entries(context: Context) -> Iterator[tuple[str, OnnxOperator]]:
    return (
        (key, entry) for key, entry in context.request.operators.items() if isinstance(entry, OnnxOperator)
    )
