"""The open questions and unsupported extensions that a target depends on."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, TypeAlias

from assay.protocol.findings import Place, pointer
from assay.protocol.model.knowledge import Unknown
from assay.protocol.pointers import split_pointer
from assay.protocol.type_extension import is_type_extension
from assay.rules.context import Context, derived
from assay.rules.extensions.uses import extension_uses
from assay.rules.knowledge.gaps import gaps
from assay.rules.optimize.footprint import footprint
from assay.rules.optimize.locating import Located

_Steps: TypeAlias = tuple[str, ...]


@dataclass(frozen=True, order=True)
class Blocker:
    """`name` is a key of the request's `knowledge` or `extensions`. `pointer` is one place it affects."""

    kind: Literal["unknown", "extension"]
    name: str
    pointer: str


def blockers_of(located: Located, context: Context) -> tuple[Blocker, ...]:
    if not (candidates := _candidates(context)):
        return ()
    places = set(map(_steps, footprint(located, context)))
    holders = {start for place in places for start in _starts(place)}
    found: dict[tuple[str, str], Blocker] = {}
    for steps, blocker in candidates:
        if steps in holders or not places.isdisjoint(_starts(steps)):
            found.setdefault((blocker.kind, blocker.name), blocker)
    return tuple(sorted(found.values()))


@derived
def _candidates(context: Context) -> list[tuple[_Steps, Blocker]]:
    """Each place that is in doubt, with the reason."""
    request = context.request
    found = [Blocker("unknown", gap.name, pointer(gap.at)) for gap in gaps(context)]
    for name, entry in request.knowledge.items():
        if isinstance(entry, Unknown):
            found += (Blocker("unknown", name, subject) for subject in entry.subjects)
    for use in extension_uses(context):
        if not is_type_extension(request.extensions[use.record.extension], context.workload.files):
            found.append(Blocker("extension", use.record.extension, pointer(use.at)))
    return [(split_pointer(blocker.pointer), blocker) for blocker in sorted(found)]


def _steps(place: Place) -> _Steps:
    return tuple(map(str, place))


def _starts(steps: _Steps) -> Iterable[_Steps]:
    return (steps[:length] for length in range(len(steps) + 1))
