"""The places where a request admits that it does not know something."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from assay.protocol.findings import Place
from assay.protocol.model.bodies import BlackBox, MissingBody
from assay.protocol.model.extensions import UnknownRef
from assay.protocol.model.functions import Function
from assay.protocol.model.operators import OnnxOperator
from assay.protocol.model.request import IncompleteCoverage, Request
from assay.protocol.structure import UncheckableError
from assay.rules.context import Context, derived


class Gap(NamedTuple):
    at: Place
    name: str
    """Of a knowledge entry."""


@derived
def gaps(context: Context) -> list[Gap]:
    found: list[Gap] = []
    for section in (_in_source, _in_functions, _in_operators):
        with suppress(UncheckableError):
            found += section(context.request)
    return found


def _in_source(request: Request) -> Iterator[Gap]:
    if isinstance(coverage := request.source.coverage, IncompleteCoverage):
        yield from _listed(("source", "coverage"), coverage.unknowns)


def _in_functions(request: Request) -> Iterator[Gap]:
    for name, function in request.functions.items():
        if isinstance(function.body, MissingBody):
            yield from _listed(("functions", name, "body"), function.body.unknowns)
        for at, fact in _facts(function):
            if isinstance(fact, UnknownRef):
                yield Gap(("functions", name, *at, "unknown"), fact.unknown)


def _facts(function: Function) -> Iterator[tuple[Place, object]]:
    yield from ((("inputs", name, "type"), port.type) for name, port in function.inputs.items())
    yield from ((("outputs", name), stated) for name, stated in function.outputs.items())
    for term in function.contract.__struct_fields__:
        yield ("contract", term), getattr(function.contract, term)
    if isinstance(body := function.body, BlackBox):
        for effect in body.effects.__struct_fields__:
            yield ("body", "effects", effect), getattr(body.effects, effect)


def _in_operators(request: Request) -> Iterator[Gap]:
    for key, operator in request.operators.items():
        if isinstance(operator, OnnxOperator) and isinstance(operator.semantics, UnknownRef):
            yield Gap(("operators", key, "semantics", "unknown"), operator.semantics.unknown)


def _listed(at: Place, names: list[str]) -> Iterator[Gap]:
    return (Gap((*at, "unknowns", position), name) for position, name in enumerate(names))
