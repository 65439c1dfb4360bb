"""Hold each stored weight of the variant against the baseline's, channel by channel.

This reaches what no example does, such as the row of a rare word, and it shows how a weight went wrong.
"""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import onnx

from assay.fidelity.judge import EXCESS_DB
from assay.fidelity.rounding.codes import Rounded, decoded, rounded_floats
from assay.fidelity.rounding.damage import Damage, damage_of, fitting_step, shrinkage_db
from assay.fidelity.rounding.gaps import LEAST_PREDICTED, Gap, decibels
from assay.fidelity.rounding.lowering import CENTER, DECODERS, QUANTIZE, attributes_of, lowered, wide
from assay.fidelity.rounding.records import REARRANGING
from assay.formats.onnx_file import OnnxModel
from assay.formats.values import MASK, Array
from assay.onnx_walk import all_nodes, subgraphs_of

# Rounding to the nearest step leaves at most three times the predicted power.
PLAIN_DB = 5.5
_GROSS_DB = 10.0
_PASSING = REARRANGING | DECODERS | {QUANTIZE}
_CHUNK = 1 << 18
_MOST_OF_A_MASK = 1 << 22


@dataclass(frozen=True)
class Stored:
    name: str
    size: int
    """Of the stored tensor, whose bytes may each hold several codes."""
    reader: onnx.NodeProto
    """The first node that computes with it."""
    read: Callable[[], Rounded]

    @property
    def is_turned(self) -> bool:
        return bool(attributes_of(self.reader).get("transB")) and self.reader.op_type == "Gemm"


@dataclass(frozen=True)
class WeightGap:
    weight: Stored
    counterpart: Stored
    gap: Gap
    is_matrix: bool
    is_turned: bool
    """It is nearest to the baseline's with its axes swapped."""
    bad_channels: int
    """Those that are far off, while others are plainly rounded."""
    worst_db: float
    """The excess of the worst of those."""
    is_coarse: bool = False
    """Its step is no fit for its range, so the figures are for one that is."""

    @property
    def is_plain(self) -> bool:
        """Whether rounding the baseline's gives it."""
        return self.gap.excess_db <= PLAIN_DB and not (self.bad_channels or self.is_turned)

    @property
    def damage(self) -> Damage | None:
        return None if self.is_plain else self._study[0]

    @property
    def shrunk_db(self) -> float:
        """How much finer its step is, for leaving out the baseline's greatest values."""
        return 0.0 if self.is_plain else self._study[1]

    @cached_property
    def _study(self) -> tuple[Damage, float]:
        if self.is_coarse:
            return "coarse", 0.0
        if self.is_turned and self.gap.excess_db <= PLAIN_DB:
            return "transposed", 0.0
        ours = self.weight.read()
        _, theirs = next(_arrangements(self.counterpart, ours.values.shape, self.weight.is_turned))
        damage = damage_of(ours, theirs)
        return damage, shrinkage_db(ours.values, theirs) if damage == "saturated" else 0.0


class Weights:
    """A model's weights as floats, in subgraphs too."""

    def __init__(self, model: OnnxModel) -> None:
        self._model, self._nodes = model, [one for node in all_nodes(model.proto) for one in lowered(node)]
        self._tensors = {one.name: one for one in model.proto.graph.initializer}
        self._readers = defaultdict[str, list[onnx.NodeProto]](list)
        self._producers = {name: node for node in self._nodes for name in node.output}
        for node in self._nodes:
            for name in node.input:
                self._readers[name].append(node)
            for body in subgraphs_of(node.attribute):
                self._tensors |= {one.name: one for one in body.initializer}
            if node.op_type == "Constant" and node.attribute and node.attribute[0].HasField("t"):
                self._tensors[node.output[0]] = node.attribute[0].t
        self.by_name = {one.name: one for one in self._stored()}

    def namesake(self, name: str) -> Stored | None:
        """Quantizers add a suffix, such as `_quantized` or `_Q4`."""
        if name not in self.by_name and name.endswith(("scale", "scales", "zero_point")):
            return None
        ends = [len(name), *(found.start() for found in reversed(list(re.finditer("[_./]", name))))]
        return next((self.by_name[name[:end]] for end in ends[:4] if name[:end] in self.by_name), None)

    def _stored(self) -> Iterator[Stored]:
        for name, tensor in self._tensors.items():
            if (size := math.prod(tensor.dims)) < 2 or not (readers := self._readers.get(name)):
                continue
            first = readers[0]
            if first.op_type == "Gather" and first.input[0] == name:  # Its rows are dequantized after it.
                first = next(
                    (one for one in self._readers[first.output[0]] if one.op_type in DECODERS), first
                )
            is_float = "FLOAT" in onnx.TensorProto.DataType.Name(tensor.data_type)
            if first.op_type in DECODERS and name not in first.input[1:]:
                scale = self._later_scale(first) if first.op_type == CENTER else first.input[1]
                operands = [name, scale, *first.input[2:]]
                if scale and all(map(self._is_constant, operands)):
                    reader = self._reader(first) if readers[0] is first else readers[0]
                    yield Stored(name, size, reader, partial(self._decoded, first, operands))
            elif is_float and (first.op_type not in (QUANTIZE, *DECODERS) or first.input[0] == name):
                yield Stored(name, size, self._reader(first), partial(self._floats, name))

    def _reader(self, node: onnx.NodeProto) -> onnx.NodeProto:
        while node.op_type in _PASSING:
            if not (readers := self._readers.get(node.output[0])):
                break
            node = readers[0]
        return node

    def _later_scale(self, node: onnx.NodeProto) -> str:
        """An integer operator's sums are multiplied by the product of two scales. One is the weight's."""
        for _ in range(4):
            if not (readers := self._readers.get(node.output[0])):
                break
            if (node := readers[0]).op_type == "Mul":
                factors = (self._producers.get(name) for name in node.input)
                scales = [name for one in factors if one and one.op_type == "Mul" for name in one.input]
                constant = list(filter(self._is_constant, scales))
                return constant[0] if len(constant) == 1 else ""
        return ""

    def _is_constant(self, name: str) -> bool:
        node = self._producers.get(name)
        is_product = (
            node is not None and node.op_type == "Mul" and all(one in self._tensors for one in node.input)
        )
        return not name or name in self._tensors or is_product

    def _array(self, name: str) -> Array:
        if name in self._tensors:
            return self._model.array(self._tensors[name])
        first, second = (wide(self._array(one)) for one in self._producers[name].input)
        return np.asarray(first * second)

    def _decoded(self, node: onnx.NodeProto, operands: list[str]) -> Rounded:
        return decoded(node, [self._array(name) if name else None for name in operands])

    def _floats(self, name: str) -> Rounded:
        array = self._array(name)
        return rounded_floats(array) if array.itemsize <= 2 else Rounded(array, np.zeros((), np.float32))


def weight_gap(weight: Stored, options: Iterable[Stored]) -> WeightGap | None:
    """Against the nearest of those that it may stand for. None if none has as many elements."""
    ours, best = None, None
    for option in options:
        if not weight.size // 2 <= option.size <= 4 * weight.size:  # Codes may be packed, and blocks padded.
            continue
        ours = ours or weight.read()
        for is_expected, theirs in _arrangements(option, ours.values.shape, weight.is_turned):
            gaps = _channel_gaps(ours, theirs)
            if best is None or gaps[0][1].sum() < best[0][0][1].sum():
                best = gaps, option, theirs, is_expected
            if _whole(gaps).excess_db <= PLAIN_DB:
                break
    if ours is None or best is None:
        return None
    gaps, option, theirs, is_expected = best
    gap, is_matrix = _whole(gaps), sum(extent > 1 for extent in theirs.shape) > 1
    if is_matrix and gap.is_predicted and (step := fitting_step(ours, theirs)) is not None:
        fitting = _whole(_channel_gaps(Rounded(ours.values, step), theirs))
        if not fitting.is_predicted:
            return WeightGap(weight, option, fitting, True, False, 0, fitting.excess_db, is_coarse=True)
    bad, worst_db = _bad_channels(gaps, weight) if is_matrix else (0, gap.excess_db)
    return WeightGap(weight, option, gap, is_matrix, not is_expected, bad, worst_db)


def _arrangements(option: Stored, shape: tuple[int, ...], is_turned: bool) -> Iterator[tuple[bool, Array]]:
    """The baseline's weight in each order that gives this shape, and whether it is the proper order."""
    values = option.read().values
    if values.size != math.prod(shape):
        return
    if values.ndim < 2 or len(shape) != values.ndim:
        yield True, values.reshape(shape)
        return
    orders = [values, values.swapaxes(-1, -2), *([values.swapaxes(0, 1)] if values.ndim > 2 else [])]
    if values.ndim == 2 and is_turned != option.is_turned:
        orders.reverse()
    fitting = [one for one in orders if one.shape == shape]
    yield from ((one is fitting[0], one) for one in fitting)
    yield from ((False, one.reshape(shape)) for one in orders[1:2] if one.shape != shape)


def _channel_gaps(ours: Rounded, theirs: Array) -> list[Array]:
    """The signal, the error and the prediction for each place along the first axis, and along the last."""
    values, step = ours.values, np.broadcast_to(ours.step, ours.values.shape)
    if values.ndim == 1:
        values, theirs, step = values[:, None], theirs[:, None], step[:, None]
    rows, columns = np.zeros((3, len(values))), np.zeros((3, values.shape[-1]))
    has_mask = (
        values.size <= _MOST_OF_A_MASK
        and not MASK < theirs.min() <= theirs.max() < -MASK
        and _is_mask(theirs)
    )
    count = max(1, _CHUNK // max(1, values[0].size))
    for start in range(0, len(values), count):
        own, expected, steps = (one[start : start + count] for one in (values, theirs, step))
        if has_mask:
            own, expected = (np.clip(one, MASK, -MASK) for one in (own, expected))
        for place, part in enumerate((expected, own - expected, steps)):
            flat = part.reshape(len(part), -1)
            rows[place, start : start + count] = np.einsum("ij,ij->i", flat, flat)
            columns[place] += np.einsum("ij,ij->j", *[part.reshape(-1, part.shape[-1])] * 2)
    for sums in (rows, columns):
        sums[2] /= 12
    return [np.nan_to_num(one, nan=math.inf, posinf=math.inf) for one in (rows, columns)]


def _is_mask(values: Array) -> bool:
    return len(np.unique(values)) <= 3


def _whole(gaps: list[Array]) -> Gap:
    return Gap(*gaps[0].sum(axis=1).tolist())


def _bad_channels(gaps: list[Array], weight: Stored) -> tuple[int, float]:
    """A method that changes a weight on purpose leaves no large part of it as plain rounding would."""
    found = [(0, -math.inf)]
    for signal, error, predicted in gaps:
        excess = error / np.maximum(predicted, LEAST_PREDICTED * signal).clip(1e-60)
        is_bad = (excess > 10 ** (EXCESS_DB / 10)) & (error > signal / 10 ** (_GROSS_DB / 10))
        plain = np.count_nonzero(excess <= 10 ** (PLAIN_DB / 10))
        if is_bad.any() and plain >= (1 if weight.reader.op_type == "Gather" else len(excess) / 2):
            found.append((int(is_bad.sum()), decibels(float(excess[is_bad].max()), 1)))
    # Damage to a few rows also shows in every column.
    return max(found, key=lambda one: one[1])
