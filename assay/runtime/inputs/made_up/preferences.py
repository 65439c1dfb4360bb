"""The extent that each open dimension takes unless the graph demands another."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum

from assay.graph.relations import Lineage
from assay.graph.solver import Preference
from assay.runtime.inputs.made_up import names
from assay.runtime.inputs.made_up.ports import Port


class Kind(Enum):
    """What an axis is for, as (the extents that its dimensions take in turn, their grain).

    Where two dimensions must be equal, the earlier kind decides.
    """

    BATCH = (2,), 1
    VOLUME = (32,), 16
    IMAGE = (64, 96), 32
    LENGTH = (16, 12, 20, 8, 24, 28), 4
    PAST = (5, 7), 1
    ROWS = (4, 6, 7, 5), 1
    CHANNELS = (3,), 1


@dataclass(frozen=True)
class Axis:
    port: Port
    index: int
    symbol: str

    @property
    def label(self) -> str:
        """The dimension's name, when a person chose it."""
        dim = (self.port.dims or ())[self.index]
        return dim if isinstance(dim, str) and dim not in names.GENERATED else ""

    @property
    def place(self) -> tuple[int, int]:
        return len(self.port.dims or ()), self.index


def kinds_of(axes: Sequence[Axis], lineage: Lineage) -> dict[str, Kind]:
    has_batch = any(axis.index == 0 and axis.place[0] > 1 for axis in axes)
    kinds: dict[str, Kind] = {}
    for axis in sorted(axes, key=lambda axis: not axis.label):
        kinds.setdefault(axis.symbol, _kind(axis, lineage, has_batch))
    return kinds


def prefer(axes: Sequence[Axis], kinds: Mapping[str, Kind], lineage: Lineage) -> dict[str, Preference]:
    """Different extents for different names, so that swapped axes show.

    Dimensions that may have to agree take the same: those without a name, and those that the analysis lost.
    """
    axes = sorted(axes, key=lambda axis: not axis.label)
    unsure = {kind for name, kind in kinds.items() if name in lineage.opaque}
    extents: dict[str, int] = {}
    by_place: dict[tuple[Kind, int, int], int] = {}
    turns: Counter[Kind] = Counter()
    for axis in axes:
        if axis.symbol in extents:
            continue
        kind = kinds[axis.symbol]
        choices, _ = kind.value
        place = (kind, *axis.place)
        if axis.label or place not in by_place:
            extent = choices[0 if kind in unsure else turns[kind] % len(choices)]
            by_place.setdefault(place, extent)
            turns[kind] += 1
        extents[axis.symbol] = extent if axis.label else by_place[place]
    return dict(_in_order(kinds, extents))


def _in_order(kinds: Mapping[str, Kind], extents: Mapping[str, int]) -> Iterator[tuple[str, Preference]]:
    for kind in Kind:
        yield from ((name, Preference(extents[name], kind.value[1])) for name in kinds if kinds[name] is kind)


def _kind(axis: Axis, lineage: Lineage, has_batch: bool) -> Kind:
    label, (rank, index) = axis.label, axis.place
    window = lineage.windowed.get(axis.symbol, 0)
    batch = names.batch_axis(axis.port.stated or ())
    if index == batch or label in names.BATCH:
        return Kind.BATCH
    if label in names.CHANNELS:
        return Kind.CHANNELS
    leads = index == 0 and batch is None and label not in names.LONG
    if leads and (rank > 1 or (has_batch and not label and not window)):
        distinct = label and rank < 4 and axis.symbol not in lineage.opaque
        return Kind.ROWS if distinct else Kind.BATCH
    if window > 1:
        return Kind.IMAGE if window == 2 else Kind.VOLUME
    is_cache = axis.port.name in names.CACHE and axis.port.name not in names.ENCODER and rank > 2
    return Kind.PAST if is_cache else Kind.LENGTH
