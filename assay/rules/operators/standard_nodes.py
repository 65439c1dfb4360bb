"""Nodes of standard operators, held to their ONNX schemas. Only declared types are judged."""

from collections.abc import Iterator
from functools import partial
from typing import Literal

from assay.protocol.findings import quote, quote_all
from assay.protocol.model.graph import Attribute, RefAttribute
from assay.protocol.model.operators import OnnxOperator
from assay.rules.applications import Application, applications, in_own_system
from assay.rules.context import Context, derived
from assay.rules.local_calls import stated_kind
from assay.rules.onnx_catalog import Parameter, Schema, Side, find_schema
from assay.rules.registry import Fault, rule
from assay.rules.scopes import Scope
from assay.text import counted

_SideName = Literal["inputs", "outputs"]
_INTERNAL_PREFIX = "__"
"""ONNX lets a tool keep attributes of its own on any node under this prefix."""


@derived
def _standard(context: Context) -> list[tuple[Application, Schema]]:
    return [
        (application, schema)
        for application in applications(context)
        if isinstance(operator := application.operator, OnnxOperator)
        and operator.semantics == "onnx"
        and in_own_system(application)
        and (schema := find_schema(operator.domain, operator.op_type, operator.opset))
        and not schema.deprecated
    ]


@rule("OPERATORS.INPUTS_INVALID")
def inputs_follow_the_schema(context: Context) -> Iterator[Fault]:
    """A standard node has the inputs that its operator needs, and their declared types are ones it takes."""
    for application, schema in _standard(context):
        yield from application.faults(partial(_side_faults, application, schema, "inputs"))


@rule("OPERATORS.OUTPUTS_INVALID")
def outputs_follow_the_schema(context: Context) -> Iterator[Fault]:
    """A standard node has the outputs that its operator makes, and their declared types are ones it gives."""
    for application, schema in _standard(context):
        yield from application.faults(partial(_side_faults, application, schema, "outputs"))


def _side_faults(application: Application, schema: Schema, which: _SideName, index: int) -> Iterator[Fault]:
    scope = application.scope
    names: list[str] = getattr(scope.nodes[index], which)
    side: Side = getattr(schema, which)
    at, noun = (*scope.node_at(index), which), which[:-1]
    if len(names) < side.fewest or (side.most is not None and len(names) > side.most):
        message = f"{schema.name} has {_span(side, noun)}, and {scope.label(index)} lists {len(names)}."
        order = quote_all([parameter.name for parameter in side.parameters]) or "nothing"
        yield Fault(at, message, f"List, in this order: {order}.")
        return
    for position, name in enumerate(names):
        parameter = side.parameter(position)
        if parameter and not name and not parameter.may_be_absent:
            message = f"{schema.name} needs its {noun} {quote(parameter.name)}, and the name here is empty."
            yield Fault((*at, position), message, "Name a value.")
    bound: dict[str, tuple[str, str]] = {}
    input_faults = list(_type_faults(application, schema, "inputs", index, bound))
    if which == "inputs":
        yield from input_faults
    elif not input_faults:
        # Wrong inputs explain wrong outputs.
        yield from _type_faults(application, schema, "outputs", index, bound)


def _span(side: Side, noun: str) -> str:
    if side.most is None:
        return f"at least {counted(side.fewest, noun)}"
    return counted(side.most, noun) if side.fewest == side.most else f"{side.fewest} to {side.most} {noun}s"


def _type_faults(
    application: Application, schema: Schema, which: _SideName, index: int, bound: dict[str, tuple[str, str]]
) -> Iterator[Fault]:
    """`bound` gathers, for each type variable, the value that fixed it and that value's type."""
    side: Side = getattr(schema, which)
    for position, name in enumerate(getattr(application.scope.nodes[index], which)):
        parameter, found = side.parameter(position), application.types.get(name)
        if parameter is None or found is None or not name:
            continue
        at = (*application.scope.node_at(index), which, position)
        if found not in parameter.types:
            yield Fault(at, *_explain_type(schema, parameter, name, found))
        elif parameter.variable:
            first, expected = bound.setdefault(parameter.variable, (name, found))
            if found != expected:
                message = (
                    f"{schema.name} needs {quote(name)} and {quote(first)} to have one type, "
                    f"and they are {found} and {expected}."
                )
                yield Fault(at, message, "Correct a declared type, or add a Cast node.")


def _explain_type(schema: Schema, parameter: Parameter, name: str, found: str) -> tuple[str, str]:
    operator = f"version {schema.since_version} of {schema.name}"
    message = f"{quote(name)} is {quote(found)}, which {operator} does not allow as {quote(parameter.name)}."
    return message, f"Make it one of {quote_all(sorted(parameter.types))}, or use an opset that allows it."


@rule("OPERATORS.ATTRIBUTES_INVALID")
def attributes_follow_the_schema(context: Context) -> Iterator[Fault]:
    """A standard node has its operator's required attributes, no unknown one, and each in its kind."""
    for application, schema in _standard(context):
        yield from application.faults(partial(_attribute_faults, context, application.scope, schema))


def _attribute_faults(context: Context, scope: Scope, schema: Schema, index: int) -> Iterator[Fault]:
    given, at = scope.nodes[index].attributes, (*scope.node_at(index), "attributes")
    missing = set(schema.required_attributes - given.keys())
    for name, attribute in given.items():
        expected = schema.attributes.get(name)
        if expected is None and not name.startswith(_INTERNAL_PREFIX):
            meant = context.speller.closest(name, schema.attributes.keys() - given.keys())
            missing.discard(meant or "")
            has = f"It has {quote_all(sorted(schema.attributes))}." if schema.attributes else "It has none."
            repair = f"Did you mean {quote(meant)}?" if meant else f"Remove it. {has}"
            message = f"Version {schema.since_version} of {schema.name} has no attribute {quote(name)}."
            yield Fault((*at, name), message, repair)
        elif expected is not None and expected not in _kinds_meant(attribute, scope):
            message = (
                f"{schema.name} takes {quote(name)} as {expected}, and this is {stated_kind(attribute)}."
            )
            yield Fault((*at, name), message, f"Give an attribute of the kind {quote(expected)}.")
    for name in sorted(missing):
        message = f"{schema.name} requires the attribute {quote(name)}, which {scope.label(index)} omits."
        yield Fault(at, message, f"Add it, with the kind {quote(schema.attributes[name])}.")
    if schema.name == "Constant":
        yield from _constant_faults(scope, schema, index)


def _kinds_meant(attribute: Attribute, scope: Scope) -> list[str]:
    """A reference at odds with a right default is GRAPH.ATTRIBUTE_REFERENCE_INVALID alone."""
    defaults = scope.function.attribute_defaults if scope.function else {}
    default = defaults.get(attribute.name) if isinstance(attribute, RefAttribute) else None
    return [stated_kind(attribute), *([stated_kind(default)] if default else [])]


def _constant_faults(scope: Scope, schema: Schema, index: int) -> Iterator[Fault]:
    """The schema marks each form of the value optional, and demands in prose that there be one."""
    given = scope.nodes[index].attributes
    values = given.keys() & schema.attributes.keys()
    if len(values) > 1 or not (given or schema.required_attributes):
        message = f"A Constant holds one value, and {scope.label(index)} gives {len(values)}."
        repair = f"Give exactly one of {quote_all(sorted(schema.attributes))}."
        yield Fault((*scope.node_at(index), "attributes"), message, repair)
