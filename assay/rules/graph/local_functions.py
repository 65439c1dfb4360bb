"""Local functions, and the attributes that pass through them."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

from assay.protocol.findings import Place, quote, quote_all
from assay.protocol.model.graph import RefAttribute
from assay.rules.applications import applications
from assay.rules.context import Context
from assay.rules.local_calls import (
    Definition,
    called_definition,
    definitions,
    definitions_by_identity,
    identity,
    stated_kind,
)
from assay.rules.registry import Fault, rule
from assay.rules.scopes import Scope


@rule("GRAPH.LOCAL_FUNCTION_DUPLICATE")
def local_functions_are_distinct(context: Context) -> Iterator[Fault]:
    """No two local functions of one document share their domain, name and overload."""
    for file, listed in definitions(context).items():
        for definition in listed:
            name = identity(definition.function)
            if definitions_by_identity(context)[file][name] is not definition:
                repair = "Remove this definition, or give it an overload of its own."
                yield Fault(definition.scope.at, f"The function {name} is already defined.", repair)


@rule("GRAPH.FUNCTION_ATTRIBUTES_INVALID")
def function_attributes_are_well_declared(context: Context) -> Iterator[Fault]:
    """A local function declares each attribute once, as required or with a default that is a value."""
    for listed in definitions(context).values():
        for definition in listed:
            function, at = definition.function, definition.scope.at
            required = Counter(function.attributes)
            if repeated := [name for name, count in required.items() if count > 1]:
                message = f"The required attributes repeat {quote_all(repeated)}."
                yield Fault((*at, "attributes"), message, "List each once.")
            for name, default in function.attribute_defaults.items():
                place = (*at, "attribute_defaults", name)
                if name in required:
                    message = f"{quote(name)} is required, and also has a default."
                    yield Fault(place, message, 'Remove it from "attributes", or remove the default.')
                if isinstance(default, RefAttribute):
                    yield Fault(place, f"The default of {quote(name)} is a reference.", "Write a value.")


@rule("GRAPH.ATTRIBUTE_REFERENCE_INVALID")
def references_name_function_attributes(context: Context) -> Iterator[Fault]:
    """An attribute reference lies in a local function, and names one of its attributes by its kind."""
    for file, graph in context.graphs.items():
        for scope in graph.main.walk():
            for reference, at in scope.attribute_refs:
                message = f"The reference to {quote(reference.name)} lies outside any local function."
                yield Fault(at, message, "Write the attribute's value here.")
        for definition in definitions(context)[file]:
            yield from _reference_faults(definition, context)


def _reference_faults(definition: Definition, context: Context) -> Iterator[Fault]:
    declared, defaults = definition.attribute_kinds, definition.function.attribute_defaults
    kinds = {name: stated_kind(default) for name, default in defaults.items()}
    for reference, at in _references_of_nodes(definition.scope):
        name = reference.name
        if name not in declared:
            message = f"The function {identity(definition.function)} has no attribute {quote(name)}."
            yield Fault(at, message, f"{context.speller.hint(name, declared)}Declare it in the function.")
        elif kinds.setdefault(name, reference.type) != reference.type:
            witness = "its default" if name in defaults else "an earlier reference"
            message = f"{quote(name)} is read as {reference.type}, and {witness} is {kinds[name]}."
            yield Fault(at, message, "Use one kind for the attribute throughout the function.")


def _references_of_nodes(body: Scope) -> Iterator[tuple[RefAttribute, Place]]:
    for scope in body.walk():
        yield from (
            found for found in scope.attribute_refs if found[1][:-1] != (*body.at, "attribute_defaults")
        )


@rule("GRAPH.CALL_ATTRIBUTES_INVALID")
def calls_supply_the_declared_attributes(context: Context) -> Iterator[Fault]:
    """A call of a local function gives every required attribute, no undeclared one, and each in its kind."""
    for application in applications(context):
        if definition := called_definition(context, application.graph.file, application.operator):
            yield from application.faults(partial(_call_faults, context, definition, application.scope))


def _call_faults(context: Context, definition: Definition, scope: Scope, index: int) -> Iterator[Fault]:
    function, given = definition.function, scope.nodes[index].attributes
    at, callee = (*scope.node_at(index), "attributes"), identity(function)
    required = (
        name for name in dict.fromkeys(function.attributes) if name not in function.attribute_defaults
    )
    if missing := [name for name in required if name not in given]:
        message = f"The function {callee} requires {quote_all(missing)}, which {scope.label(index)} omits."
        yield Fault(at, message, "Add it to the node, or give it a default in the function.")
    for name, attribute in given.items():
        kinds, kind = definition.attribute_kinds.get(name), stated_kind(attribute)
        if kinds is None:
            repair = f"{context.speller.hint(name, definition.attribute_kinds)}Remove it, or declare it."
            yield Fault((*at, name), f"The function {callee} has no attribute {quote(name)}.", repair)
        elif kinds and kind not in kinds:
            message = f"The function {callee} takes {quote(name)} as {min(kinds)}, and this is {kind}."
            yield Fault((*at, name), message, f"Give an attribute of the kind {quote(min(kinds))}.")
