"""Run the baseline, and keep each value that it computes where the variant's values can find it."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from assay.fidelity.rounding.codes import decoded, encoded, encoded_dynamically
from assay.fidelity.rounding.interpreter import Interpreter
from assay.fidelity.rounding.lowering import DECODERS, QUANTIZE, QUANTIZE_DYNAMICALLY, lowered, wide
from assay.formats.onnx_file import OnnxModel
from assay.formats.values import MASK, Array, Value
from assay.onnx_walk import SEEDED
from assay.runtime.target import Target

CONVERSIONS = DECODERS | {"Cast", "CastLike", "Identity", QUANTIZE, QUANTIZE_DYNAMICALLY}
SHAPES = frozenset({"Shape", "Size"})
REARRANGING = frozenset({"Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"})

_SAMPLED = 192
# Steps of the golden ratio fall on every row and column, whatever the shape.
_PLACES = np.arange(_SAMPLED) * 0.6180339887498949 % 1
_BYTES_IN_MEMORY = 96 * 2**20
_WORTH_MAPPING = 2**18

Weights = frozenset[tuple[str, int]]
"""Stored tensors, each with its name and its number of elements."""


@dataclass(eq=False)
class Record:
    """One input of the baseline, or one float tensor that it computes from its inputs."""

    place: int
    """In the order of the run."""
    name: str
    node: onnx.NodeProto | None
    reads: frozenset["Record"] = field(repr=False)
    """The nearest records that it is computed from."""
    weights: Weights
    """Those that were read since."""
    shape: tuple[int, ...]
    sample: Array = field(repr=False)
    kept: Array | Path = field(repr=False)

    @property
    def value(self) -> Array:
        if not isinstance(self.kept, Path):
            return self.kept
        # Mapping spares a copy, and takes a file descriptor for as long as the value lives.
        return np.asarray(np.load(self.kept, "r" if math.prod(self.shape) >= _WORTH_MAPPING else None))


@dataclass(frozen=True)
class Known:
    value: Value
    reads: frozenset[Record] = frozenset()
    weights: Weights = frozenset()
    is_static: bool = True


def is_comparable(value: Value) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind == "f" and value.size > 1


def sample_of(value: Array) -> Array:
    """A few elements by which to recognise it. Masks are left out."""
    picked = value.flat[(_PLACES * value.size).astype(int)] if value.size > _SAMPLED else value.ravel()
    return np.where((picked > MASK) & (picked < 1e9), picked, 0).astype(np.float32)


def in_floats(
    interpreter: Interpreter[Any], node: onnx.NodeProto, values: Mapping[str, Value]
) -> dict[str, Value]:
    """The results of a lowered node, when no computed value is rounded or clipped."""
    if node.op_type not in DECODERS | {QUANTIZE, QUANTIZE_DYNAMICALLY}:
        return interpreter.kernel(node, values)
    operands = [np.asarray(values[name]) if name else None for name in node.input]
    if node.op_type == QUANTIZE_DYNAMICALLY:
        return dict(zip(node.output, encoded_dynamically(np.asarray(operands[0])), strict=False))
    return {
        node.output[0]: encoded(node, operands)
        if node.op_type == QUANTIZE
        else decoded(node, operands).values
    }


class Recording(Interpreter[Known]):
    """Values beyond a bound on memory wait in `folder`."""

    def __init__(self, model: OnnxModel, target: Target, folder: Path) -> None:
        super().__init__(model, target)
        self.records: list[Record] = []
        self.by_name: defaultdict[str, list[Record]] = defaultdict(list)
        self.by_reads: defaultdict[frozenset[Record], list[Record]] = defaultdict(list)
        self._by_shape: defaultdict[tuple[int, ...], list[Record]] = defaultdict(list)
        self._samples: dict[tuple[int, ...], Array] = {}
        self._folder, self._bytes = folder, 0
        self._saver = ThreadPoolExecutor(1)
        self._saving: Future[None] | None = None

    def run(self, inputs: Mapping[str, Known]) -> dict[str, Known]:
        """Each value is saved while the next is computed. Until this returns, no record is to be read."""
        with self._saver:
            outputs = super().run(inputs)
        self._finish_saving()
        return outputs

    def _finish_saving(self) -> None:
        if self._saving:
            self._saving.result()

    def given(self, name: str, value: Value) -> Known:
        if not isinstance(value, np.ndarray):
            return Known(value, is_static=False)
        return self._recorded(name, None, Known(wide(value), is_static=False))

    def of_shape(self, shape: tuple[int, ...]) -> tuple[list[Record], Array]:
        """With their samples, a row each."""
        records = self._by_shape.get(shape, [])
        if shape not in self._samples:
            self._samples[shape] = np.stack([one.sample for one in records]) if records else np.empty((0, 1))
        return records, self._samples[shape]

    def rewritten(self, node: onnx.NodeProto) -> Sequence[onnx.NodeProto]:
        return lowered(node)

    def stored(self, name: str, array: Array) -> Known:
        return Known(wide(array), weights=frozenset({(name, array.size)} if is_weight(array) else ()))

    def plain(self, held: Known) -> Value:
        return held.value

    def passed(self, node: onnx.NodeProto, value: Value, sources: Sequence[Known]) -> Known:
        return Known(value, frozenset().union(*(one.reads for one in sources)), is_static=False)

    def apply(self, node: onnx.NodeProto, operands: Mapping[str, Known]) -> dict[str, Known]:
        results = in_floats(self, node, {name: one.value for name, one in operands.items()})
        sources = () if node.op_type in SHAPES else operands.values()
        reads = frozenset().union(*(one.reads for one in sources))
        weights = frozenset().union(*(operands[name].weights for name in weight_operands(node) if sources))
        is_static = node.op_type not in SEEDED and all(one.is_static for one in operands.values())
        known = {name: Known(value, reads, weights, is_static) for name, value in results.items()}
        if is_static or node.op_type in CONVERSIONS:
            return known
        return {
            name: self._recorded(name, node, one) if is_comparable(one.value) else one
            for name, one in known.items()
        }

    def _recorded(self, name: str, node: onnx.NodeProto | None, known: Known) -> Known:
        value, place = np.asarray(known.value), len(self.records)
        kept: Array | Path = value
        if node is None or self._bytes + value.nbytes <= _BYTES_IN_MEMORY:
            self._bytes += value.nbytes
        else:
            self._finish_saving()
            self._saving = self._saver.submit(np.save, kept := self._folder / f"{place}.npy", value)
        sample = sample_of(value) if is_comparable(value) else np.empty(0)
        self.records.append(
            record := Record(place, name, node, known.reads, known.weights, value.shape, sample, kept)
        )
        if sample.size:
            self._by_shape[value.shape].append(record)
            self.by_name[name].append(record)
            self.by_reads[known.reads].append(record)
        return Known(value, frozenset({record}), is_static=False)


def is_weight(array: Array) -> bool:
    """Not a single number, nor the integers that give shapes and places."""
    return array.size > 1 and array.dtype.name not in ("int64", "bool", "object")


def weight_operands(node: onnx.NodeProto) -> Iterable[str]:
    """Its inputs, but for scales and zero points."""
    return filter(None, node.input[:1] if node.op_type in CONVERSIONS else node.input)


def weights_between(record: Record, earlier: frozenset[Record]) -> Weights:
    """All that the baseline reads on its way from those records to this one."""
    first = min((one.place for one in earlier), default=0)
    seen, pending = {record}, [record]
    while pending:
        due = {one for one in pending.pop().reads if one.place > first and one not in earlier} - seen
        seen |= due
        pending += due
    return frozenset().union(*(one.weights for one in seen))
