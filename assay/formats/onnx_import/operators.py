"""The request's registry of operators: what defines each one, and how many nodes apply it."""

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import onnx

from assay.errors import ConversionError
from assay.formats.onnx_import.escaped_text import text
from assay.formats.onnx_import.names import Namespace
from assay.formats.onnx_import.value_types import element_text
from assay.onnx_walk import FunctionKey, plain_domain

_NEWEST = {domain: last for domain, (_, last) in onnx.defs.C.schema_version_map().items()}


@dataclass(eq=False)
class Operator:
    key: str
    domain: str
    op_type: str
    overload: str
    opset: int
    semantics: Literal["onnx", "local_function", "unknown"]
    uses: int = 0

    @property
    def title(self) -> str:
        return f"{self.domain}.{self.op_type}" if self.domain else self.op_type


class Registry:
    def __init__(self, functions: Set[FunctionKey]) -> None:
        self._functions = functions
        self._keys = Namespace()
        self.operators: dict[tuple[str, str, str, int], Operator] = {}

    def use(self, domain: str, op_type: str, overload: str, opset: int) -> Operator:
        operator = self.operators.get((domain, op_type, overload, opset)) or self._add(
            text(domain), text(op_type), text(overload), opset
        )
        operator.uses += 1
        return operator

    def add_uncalled(self, opsets: Mapping[str, int]) -> None:
        """Every local function needs an entry, also one that no node calls."""
        called = {identity[:3] for identity in self.operators}
        for domain, name, overload in sorted(self._functions - called):
            self._add(domain, name, overload, opsets.get(domain, 1))

    def _add(self, domain: str, op_type: str, overload: str, opset: int) -> Operator:
        operator = Operator(self._keys.claim(op_type, "op"), domain, op_type, overload, opset, "unknown")
        # A runtime prefers its own operator to a function of the same name.
        if not overload and catalog_schema(domain, op_type, opset) is not None:
            operator.semantics = "onnx"
        elif (domain, op_type, overload) in self._functions:
            operator.semantics = "local_function"
        self.operators[domain, op_type, overload, opset] = operator
        return operator


@lru_cache(maxsize=4096)
def catalog_schema(domain: str, op_type: str, opset: int) -> onnx.defs.OpSchema | None:
    if opset > _NEWEST.get(domain, -1):
        return None
    try:
        schema = onnx.defs.get_schema(op_type, opset, domain)
    except onnx.defs.SchemaError:
        return None
    return None if schema.deprecated else schema


@lru_cache(maxsize=256)
def carries(op_type: str, data_type: int, opset: int) -> bool:
    """Whether a standard operator's first input may have this element type."""
    schema = catalog_schema("", op_type, min(opset, _NEWEST[""]))
    wanted = f"tensor({element_text(data_type)})"
    return schema is not None and wanted in schema.type_constraints[0].allowed_type_strs


def read_opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    """Versions by domain. Of two imports of one domain the last counts, as in ONNX Runtime."""
    opsets = {plain_domain(text(entry.domain)): entry.version for entry in imports}
    for domain, version in opsets.items():
        if not 0 <= version < 2**31:
            raise ConversionError(f"The domain {domain!r} is imported at the impossible opset {version}.")
    return opsets


def opset_list(opsets: Mapping[str, int]) -> list[dict[str, str | int]]:
    return [{"domain": domain, "version": version} for domain, version in opsets.items()]
