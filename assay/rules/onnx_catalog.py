"""The standard operators, as the installed onnx package defines them. It is imported on first need."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

from assay.rules.value_types import shapeless

_ATTRIBUTE_KINDS = {"type_proto": "type", "type_protos": "types"}


@dataclass(frozen=True)
class Parameter:
    name: str
    variable: str | None
    """The type variable that ties it to other parameters, if one does."""
    types: frozenset[str]
    """As `shapeless` spells them."""
    may_be_absent: bool
    variadic: bool


@dataclass(frozen=True)
class Side:
    """The inputs or the outputs of an operator."""

    parameters: tuple[Parameter, ...]
    fewest: int
    most: int | None

    def parameter(self, position: int) -> Parameter | None:
        if position < len(self.parameters):
            return self.parameters[position]
        return self.parameters[-1] if self.most is None else None


@dataclass(frozen=True)
class Schema:
    name: str
    since_version: int
    deprecated: bool
    inputs: Side
    outputs: Side
    attributes: Mapping[str, str]
    """Each attribute's kind, as a graph document names it."""
    required_attributes: frozenset[str]


def canonical_domain(domain: str) -> str:
    """Exporters spell the default domain both ways."""
    return "" if domain == "ai.onnx" else domain


def opsets(domain: str) -> range | None:
    """The versions of a standard domain. None for any other domain."""
    return _opsets_by_domain().get(canonical_domain(domain))


@lru_cache(maxsize=4096)
def find_schema(domain: str, op_type: str, opset: int) -> Schema | None:
    versions = _history().get(canonical_domain(domain), {}).get(op_type, {})
    since = max((version for version in versions if version <= opset), default=None)
    return None if since is None or opset not in (opsets(domain) or ()) else _schema(versions[since])


def first_opsets(domain: str) -> dict[str, int]:
    """Each operator of a domain, with the version that brought it in."""
    return {name: min(versions) for name, versions in _history().get(canonical_domain(domain), {}).items()}


@cache
def _opsets_by_domain() -> dict[str, range]:
    import onnx.defs

    # A library may register domains of its own with onnx, and they are not standard.
    return {
        domain: range(low, high + 1)
        for domain, (low, high) in onnx.defs.C.schema_version_map().items()
        if not domain or domain.startswith("ai.onnx.")
    }


@cache
def _history() -> dict[str, dict[str, dict[int, Any]]]:
    import onnx.defs

    history: dict[str, dict[str, dict[int, Any]]] = {}
    for schema in onnx.defs.get_all_schemas_with_history():
        history.setdefault(schema.domain, {}).setdefault(schema.name, {})[schema.since_version] = schema
    return history


def _schema(native: Any) -> Schema:
    kinds = {name: attribute.type.name.lower() for name, attribute in native.attributes.items()}
    variables = {constraint.type_param_str for constraint in native.type_constraints}
    return Schema(
        native.name,
        native.since_version,
        native.deprecated,
        _side(native.inputs, native.min_input, native.max_input, variables),
        _side(native.outputs, native.min_output, native.max_output, variables),
        {name: _ATTRIBUTE_KINDS.get(kind, kind) for name, kind in kinds.items()},
        frozenset(name for name, attribute in native.attributes.items() if attribute.required),
    )


def _side(formals: list[Any], fewest: int, most: int, variables: set[str]) -> Side:
    parameters = tuple(
        Parameter(
            formal.name,
            formal.type_str if formal.type_str in variables and formal.is_homogeneous else None,
            frozenset(filter(None, map(shapeless, formal.types))),
            # A mixed list, such as the results of a Loop, may leave a member unused.
            formal.option.name == "Optional" or not formal.is_homogeneous,
            formal.option.name == "Variadic",
        )
        for formal in formals
    )
    return Side(parameters, fewest, None if parameters and parameters[-1].variadic else most)
