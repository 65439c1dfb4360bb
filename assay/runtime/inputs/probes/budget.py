"""How much a model's probes may cost. It is reckoned from shapes, so every machine runs the same ones."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import onnx

from assay.formats.values import Example, Outputs, Value, tensors_of
from assay.runtime.inputs.made_up.preferences import Kind
from assay.runtime.inputs.probes.study import Study
from assay.runtime.models.traits import weight_count

# A position, such as a token, costs about one pass over the weights. Loading costs about this many.
_POSITIONS = 1000
_LOADING = 300
# So that a small model gets all its probes: about half a second of one core.
_LEAST_PRODUCTS = 2e10
_MOST_OUTPUT_BYTES = 64 * 2**20
_MOST_INPUT_BYTES = 32 * 2**20
# Sound and pictures are first cut into frames or patches of about this many elements.
_FRAME, _PATCH = 64, 256
_SHORTEST_SOUND = 4096


@dataclass
class Budget:
    study: Study
    left: float
    per_position: float
    """Above 1 where a position becomes many, as a phoneme does in speech."""
    per_call: float
    bytes_per_position: float

    def cost(self, extents: Mapping[str, int]) -> float:
        return self.per_call + self.per_position * _positions(self.study, extents)

    def allows(self, extents: Mapping[str, int]) -> bool:
        sizing = self.study.usual.forced(extents)
        inputs = sum(math.prod(sizing.number(dim) or 0 for dim in shape) for shape in sizing.inputs.values())
        outputs = self.bytes_per_position * _positions(self.study, extents)
        return (
            self.cost(extents) <= self.left
            and outputs <= _MOST_OUTPUT_BYTES
            and 4 * inputs <= _MOST_INPUT_BYTES
        )


def budget_for(study: Study, example: Example, outputs: Outputs, *, reloads: bool) -> Budget:
    """From one call. A random model `reloads` for each probe, so that its outputs repeat."""
    weights = (
        weight_count(study.model.proto) or study.model.path.stat().st_size // 4
    )  # An .ort file lists none.
    positions = _positions(study, study.extents_of(example))
    declared = {one.name: one.type.tensor_type.shape.dim for one in study.model.proto.graph.output}
    sound = max((_samples(value, declared.get(name, ())) for name, value in outputs.items()), default=0)
    size = sum(tensor.nbytes for value in outputs.values() for tensor in tensors_of(value))
    left = max(_POSITIONS, _LEAST_PRODUCTS / max(weights, 1))
    return Budget(study, left, max(1, sound / _FRAME / positions), _LOADING * reloads, size / positions)


def _positions(study: Study, extents: Mapping[str, int]) -> float:
    counts, pictures = dict[str, float](), set[str]()
    for axis in study.usual.axes:
        name, kind, extent = axis.port.name, study.usual.kinds[axis.symbol], extents.get(axis.symbol, 1)
        is_sound = study.usual.shapes.lineage.windowed.get(axis.symbol) == 1 and len(axis.port.dims or ()) < 3
        counts[name] = (
            counts.get(name, 1) * (1 if kind is Kind.CHANNELS else extent) / (_FRAME if is_sound else 1)
        )
        pictures |= {name} if kind in (Kind.IMAGE, Kind.VOLUME) else set()
    return max([1.0, *(count / (_PATCH if name in pictures else 1) for name, count in counts.items())])


def _samples(value: Value, declared: Iterable[onnx.TensorShapeProto.Dimension]) -> int:
    """The elements of an output that is sound: a few long rows, whose length is open."""
    if not isinstance(value, np.ndarray) or not value.ndim or value.shape[-1] <= _SHORTEST_SOUND:
        return 0
    is_fixed = any(dim.dim_value == value.shape[-1] for dim in declared)
    return 0 if is_fixed else value.size
