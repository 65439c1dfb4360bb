"""The parts of a candidate that can be restored one by one. These records hold names, and no values."""

from collections.abc import Mapping
from dataclasses import dataclass

Chosen = frozenset[int]
"""Some parts, by their places in `Division.parts`."""


@dataclass(frozen=True)
class Part:
    """The candidate's nodes between values that the baseline has too, such as a product with its scales."""

    nodes: tuple[str, ...]
    """The baseline's nodes that stand in for them."""
    results: Mapping[str, str]
    """The baseline's name for each value that it gives."""
    labels: frozenset[str]
    """Those of the candidate's own nodes, and of the quantizers that are there for it."""
    follows: Chosen
    """The parts whose results it reads."""
    is_layer: bool
    """It is a product, or reads a matrix of weights."""
    is_narrow: bool
    """It computes with fewer bits than the baseline does."""


@dataclass(frozen=True)
class Conversion:
    """A float value between parts that only repeats another: after a quantizer, or in another width."""

    source: str
    """The nearest value that it repeats."""
    owners: Chosen
    """It stays until all of these are restored."""
    rounds: bool


@dataclass(frozen=True)
class Division:
    parts: tuple[Part, ...]
    conversions: Mapping[str, Conversion]
    pairs: Mapping[str, str]
    """The baseline's name for each value of the candidate that has a counterpart, ports included."""
    taps: Mapping[str, str]
    """For a value of the baseline, what a restored node reads in its place unless it is restored too."""
    clamped: frozenset[str]
    """The results of parts that leave the baseline's Relu or Clip to the quantizer after them."""
    types: Mapping[str, int]
    """The element types of the candidate's paired values."""
    baseline_types: Mapping[str, int]

    def nodes_of(self, chosen: Chosen) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for place in sorted(chosen) for name in self.parts[place].nodes))

    def layers_in(self, chosen: Chosen) -> int:
        return sum(self.parts[place].is_layer for place in chosen)


@dataclass(frozen=True)
class Effect:
    """What one rounding, alone in the baseline, does to the outputs."""

    owners: Chosen
    """Restoring all of these ends it."""
    power: float
    """The square of the relative error."""
