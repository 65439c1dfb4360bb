"""Recognise a value by a few of its elements, whatever it is called and however it was computed."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from assay.fidelity.locate.stepwise import Side, Walk
from assay.formats.values import Array, Value, is_float

_SAMPLED = 128
# It bounds the work on a very long graph.
_NEIGHBOURS = 512
# Steps of the golden ratio fall on every row and column, whatever the shape.
_PLACES = np.arange(_SAMPLED) * 0.6180339887498949 % 1


@dataclass(frozen=True)
class Likeness:
    kind: str
    """Floats of all widths are one kind, and so are the wide integers."""
    shape: tuple[int, ...] = ()
    sample: Array | None = None
    """Only of floats that vary: zeros, ones and extents are alike by chance."""

    @classmethod
    def of(cls, value: Value) -> "Likeness":
        if not isinstance(value, np.ndarray):
            return cls("other")
        if not is_float(value.dtype) or value.dtype.kind == "c":
            is_wide = value.dtype.kind == "i" and value.itemsize >= 4
            return cls("int" if is_wide else value.dtype.name, value.shape)
        picked = value.flat[(_PLACES * value.size).astype(int)] if value.size > _SAMPLED else value.ravel()
        sample = picked.astype(np.float64)
        sample[~(np.abs(sample) < 1e30)] = 0
        return cls("float", value.shape, sample if len(np.unique(sample)) > 2 else None)


class Survey:
    """The likeness of each value that a side computes."""

    def __init__(self, side: Side) -> None:
        self.likenesses = {name: Likeness.of(value) for name, value in side.inputs.items()}
        for results in Walk(side):
            self.likenesses |= {name: Likeness.of(value) for name, value in results.items()}
        self._places = {name: place / len(self.likenesses) for place, name in enumerate(self.likenesses)}
        groups: defaultdict[tuple[int, ...], dict[str, Array]] = defaultdict(dict)
        for name, likeness in self.likenesses.items():
            if likeness.sample is not None:
                groups[likeness.shape][name] = likeness.sample
        self._groups = {
            shape: (list(group), np.stack(list(group.values()))) for shape, group in groups.items()
        }

    def near(self, other: "Survey", name: str) -> dict[str, float]:
        """How far a value of the other side is from each of these that has its shape, the nearest first."""
        likeness = other.likenesses.get(name)
        if likeness is None or likeness.sample is None or likeness.shape not in self._groups:
            return {}
        names, samples = self._groups[likeness.shape]
        start = max(0, int(other._places[name] * len(names)) - _NEIGHBOURS)
        samples = samples[start : start + 2 * _NEIGHBOURS]
        gaps = np.linalg.norm(samples - likeness.sample, axis=1) / np.linalg.norm(likeness.sample)
        return {
            names[start + place]: float(gaps[place]) for place in np.argsort(gaps, kind="stable").tolist()
        }
