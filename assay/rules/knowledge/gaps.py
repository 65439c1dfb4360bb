"""The places where a request admits that it does not know something."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from assay.protocol.findings import Place
from assay.protocol.model.bodies import MissingBody
from assay.protocol.model.extensions import UnknownRef
from assay.protocol.model.request import IncompleteCoverage
from assay.protocol.structure import UncheckableError
from assay.rules.context import Context, derived
from assay.rules.extensions.uses import slot_places


class Gap(NamedTuple):
    at: Place
    name: str
    """Of a knowledge entry."""


@derived
def gaps(context: Context) -> list[Gap]:
    found: list[Gap] = []
    with suppress(UncheckableError):
        if isinstance(coverage := context.request.source.coverage, IncompleteCoverage):
            found += _listed(("source", "coverage"), coverage.unknowns)
    for at, _, held in slot_places(context):
        if isinstance(held, MissingBody):
            found += _listed(at, held.unknowns)
        elif isinstance(held, UnknownRef):
            found.append(Gap((*at, "unknown"), held.unknown))
    return found


def _listed(at: Place, names: list[str]) -> Iterator[Gap]:
    return (Gap((*at, "unknowns", position), name) for position, name in enumerate(names))
