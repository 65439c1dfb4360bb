"""Local functions as both families see them: their identities, and the attribute kinds that they take."""

from functools import cached_property
from typing import NamedTuple

from assay.protocol.findings import quote
from assay.protocol.model.graph import Attribute, LocalFunction, RefAttribute
from assay.protocol.model.operators import OnnxOperator
from assay.rules.context import Context, derived
from assay.rules.onnx_catalog import canonical_domain
from assay.rules.scopes import Scope


class Identity(NamedTuple):
    domain: str
    name: str
    overload: str

    def __str__(self) -> str:
        name = f"{self.domain}.{self.name}" if self.domain else self.name
        return quote(f"{name}:{self.overload}" if self.overload else name)


def identity(named: LocalFunction | OnnxOperator) -> Identity:
    name = named.name if isinstance(named, LocalFunction) else named.op_type
    return Identity(canonical_domain(named.domain), name, named.overload)


class Definition:
    def __init__(self, function: LocalFunction, scope: Scope) -> None:
        self.function = function
        self.scope = scope

    @cached_property
    def attribute_kinds(self) -> dict[str, set[str]]:
        """For each declared attribute, the kind of its default, or else the kinds that the body reads."""
        kinds: dict[str, set[str]] = {name: set() for name in self.function.attributes}
        for scope in self.scope.walk():
            for reference, _ in scope.attribute_refs:
                kinds.get(reference.name, set()).add(reference.type)
        defaults = self.function.attribute_defaults
        return kinds | {name: {stated_kind(default)} for name, default in defaults.items()}


def stated_kind(attribute: Attribute) -> str:
    return attribute.type if isinstance(attribute, RefAttribute) else attribute.kind


@derived
def definitions(context: Context) -> dict[str, list[Definition]]:
    """The local functions of each graph file, in order."""
    return {
        file: list(map(Definition, index.document.functions, index.functions))
        for file, index in context.graphs.items()
    }


@derived
def definitions_by_identity(context: Context) -> dict[str, dict[Identity, Definition]]:
    """Of two with one identity, the first."""
    return {
        file: {identity(definition.function): definition for definition in reversed(listed)}
        for file, listed in definitions(context).items()
    }


def called_definition(context: Context, file: str, operator: object) -> Definition | None:
    """The function that an operator stands for in a graph file, if it stands for one."""
    if not isinstance(operator, OnnxOperator) or operator.semantics != "local_function":
        return None
    return definitions_by_identity(context)[file].get(identity(operator))
