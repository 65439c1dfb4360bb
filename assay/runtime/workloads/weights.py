"""The weights of an entrypoint, each read only when a call needs its value."""

import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property, partial

from assay.errors import InvalidModelError, MissingValueError
from assay.formats.onnx_import.value_types import ELEMENTS
from assay.formats.safetensors_file import StoredValue
from assay.formats.values import Array
from assay.protocol.constraints import SLOT_TERM, slot_vocabulary
from assay.protocol.example_values import Supply, entrypoint_weights
from assay.protocol.hashing import digest_bytes
from assay.protocol.model.bodies import Step
from assay.protocol.model.examples import GroupBinding
from assay.protocol.model.request import Request
from assay.protocol.model.sources import GeneratedSource, LocalSource, NoSource
from assay.protocol.model.values import ValueDomain, WeightPort, WeightSlot
from assay.protocol.tensor_types import parse_type
from assay.protocol.weight_names import Weight
from assay.runtime.workloads.boundary import call_values, require_constraints, require_domain, require_layout
from assay.runtime.workloads.overlay_tensors import Prefix
from assay.runtime.workloads.sources import Extents, Sources
from assay.runtime.workloads.ties import tied_groups


@dataclass(frozen=True)
class Bound:
    """A weight as calls hand it down."""

    origin: Weight
    key: Hashable
    """Equal keys mean equal values."""
    load: Callable[[], StoredValue]
    prefix: Callable[[], Prefix | None]
    is_quantized: bool = False


def require_weight(value: StoredValue, port: WeightPort, subject: str) -> None:
    require_layout(ELEMENTS.get(value.data_type, "undefined"), value.shape, port.type, subject)
    constraints = port.constraints if isinstance(port, WeightSlot) else []
    if port.domain != ValueDomain() or constraints:
        array = value.value()
        require_domain(array, port.domain, subject)
        if isinstance(port, WeightSlot):
            call = call_values({SLOT_TERM: array})
            require_constraints(constraints, slot_vocabulary(port), call, f"The value of {subject}")


class Weights:
    """`supply` says where a weight comes from, unless `given` has its value. `group` holds value overlays."""

    def __init__(
        self,
        request: Request,
        entrypoint: str,
        sources: Sources,
        supply: Callable[[Weight], Supply],
        *,
        extents: Extents,
        group: LocalSource | None,
        given: Mapping[Weight, Array] | None = None,
    ) -> None:
        self._request, self._sources, self._extents = request, sources, extents
        self._supply, self._given = cache(supply), given or {}
        self._ties = tied_groups(request, entrypoint)
        self.group = Prefix(group.binding, group.digest) if group else None
        self.needed: set[Weight] = set()
        """Those whose float value a call has used. A quantized weight needs none."""
        self._read: dict[Weight, StoredValue] = {}
        self.bound = {
            weight: Bound(
                weight, self._key(weight), cache(partial(self._load, weight)), partial(self._prefix, weight)
            )
            for weight in entrypoint_weights(request, entrypoint)
        }

    @cached_property
    def are_private(self) -> bool:
        local = (isinstance(self._supply(weight).source, LocalSource) for weight in self.bound)
        return bool(self.group or self._given) or any(local)

    def is_private(self, bound: Bound) -> bool:
        if bound.is_quantized and self.group:
            return True
        tied = self._ties.get(bound.origin, [bound.origin])
        return any(one in self._given or isinstance(self._supply(one).source, LocalSource) for one in tied)

    def most_elements(self, bound: Bound) -> float:
        """As declared, without reading it."""
        count = parse_type(self._declared(bound.origin).type).count
        return math.inf if count is None else count

    def handed_to(self, step: Step, own: Mapping[str, Bound]) -> dict[str, Bound]:
        """A step's weights: slots of the program, and those of the function that it is in."""
        return {
            port: self.bound[Weight(None, source)] if isinstance(source, str) else own[source.port]
            for port, source in step.weights.items()
        }

    def supplied(self) -> list[tuple[Supply, StoredValue]]:
        """What the needed weights were made from. A tie can make that another weight's source."""
        for weight in self.needed:  # A graph that was compiled earlier has read none of them here.
            self.bound[weight].load()
        behind = {member for weight in self.needed for member in self._ties.get(weight, [weight])}
        return [(self._supply(weight), value) for weight, value in self._read.items() if weight in behind]

    def _key(self, weight: Weight) -> Hashable:
        return self._declared(weight).type, tuple(map(self._origin, self._ties.get(weight, [weight])))

    def _origin(self, weight: Weight) -> Hashable:
        if weight in self._given:
            value = StoredValue.of(self._given[weight])
            return value.data_type, value.shape, digest_bytes(value.data())
        supply, stated = self._supply(weight), self._declared(weight).type
        extents = () if parse_type(stated).is_fixed else tuple(sorted(self._extents.items()))
        return supply.source, supply.binding.source, extents

    def _declared(self, weight: Weight) -> WeightPort:
        declaration = weight.declaration(self._request)
        assert declaration is not None  # WEIGHTS.REFERENCE_NOT_FOUND
        return declaration

    def _load(self, weight: Weight) -> StoredValue:
        """Any of the weights that are tied to it can supply it, and all that can must agree."""
        tied = self._ties.get(weight, [weight])
        found: dict[Weight, StoredValue] = {}
        absences: dict[Weight, MissingValueError] = {}
        for member in sorted(tied, key=self._yields):
            if not (found and self._yields(member)):
                try:
                    found[member] = self._own_value(member)
                except MissingValueError as absence:
                    absences[member] = absence
        if not found:
            raise absences[weight]
        (first, value), *others = found.items()
        for other, its_value in others:
            if its_value.shape != value.shape or its_value.tensor() != value.tensor():
                raise InvalidModelError(
                    f"The weights {first} and {other} are tied, and their values differ. "
                    "Supply only one of them, or remove the tie."
                )
        for member in tied:
            require_weight(value, self._declared(member), _subject(member))
        return value

    def _yields(self, weight: Weight) -> bool:
        """A generated group would give each tied weight a seed, and so a value, of its own."""
        binding = self._supply(weight).binding
        generated = isinstance(binding, GroupBinding) and isinstance(binding.source, GeneratedSource)
        overridden = any(member in self._given for member in self._ties.get(weight, ()))
        return weight not in self._given and (generated or overridden)

    def _own_value(self, weight: Weight) -> StoredValue:
        if weight in self._given:
            return StoredValue.of(self._given[weight])
        source = self._supply(weight).source
        stated = self._declared(weight).type
        self._read[weight] = self._sources.find(source, stated, self._extents, _subject(weight))
        return self._read[weight]

    def _prefix(self, weight: Weight) -> Prefix | None:
        supplies = map(self._supply, [weight, *self._ties.get(weight, ())])
        supply = next((each for each in supplies if not isinstance(each.source, NoSource)), None)
        if supply is None or not isinstance(source := supply.binding.source, LocalSource):
            return None
        if source.digest and not isinstance(supply.binding, GroupBinding):
            try:  # The digest is the float value's, if there is one, and otherwise the container's.
                self._sources.private.find(source.binding, source.digest)
            except MissingValueError:
                return Prefix(source.binding, source.digest)
            return Prefix(source.binding, None)
        return Prefix(source.binding, source.digest)


def _subject(weight: Weight) -> str:
    return f"the weight {'slot ' if weight.function is None else ''}{weight.name!r}"
