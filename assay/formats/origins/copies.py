"""Tell from a graph which values hold a weight's elements, copied or changed one by one."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import onnx

from assay.formats.origins.operators import copied_operands
from assay.formats.values import Array, Value

_PRODUCT = re.compile("MatMul|Gemm|Conv|Einsum|^Linear(Regressor|Classifier)")
_MIXING = re.compile("Attention|LSTM|GRU|RNN|MoE|DFT|STFT|SVM|TreeEnsemble|Loss|Det$|Random|Multinomial")
_SUMMARY = re.compile("^Reduce|AveragePool|LpPool")
_ONE_HOT = ("OneHot", "OneHotEncoder", "Hardmax", "Equal", "EyeLike")
_TELLING_NO_ELEMENT = re.compile(
    "^(Shape|Size|Arg|NonZero|NonMax|Greater|Less|Is[NI]|SequenceLength|Bernoulli)"
)
_TABLES = ("LabelEncoder", "CategoryMapper", "EmbedLayerNormalization", "QEmbedLayerNormalization")


@dataclass(frozen=True)
class Content:
    has_weights: bool = False
    """Some of its elements may each give away an element of a weight."""
    is_steady: bool = False
    """Some of its elements may be such that a weight combined with them is still to be read."""
    is_one_hot: bool = False
    """A product with it picks rows of the other side, or leaves only the bias."""
    is_single: bool = False
    """It is one index a row, or what that picked, so that pooling over the picks changes nothing."""


_DATA, _STEADY, _WEIGHTS = Content(), Content(is_steady=True), Content(has_weights=True, is_steady=True)


class Copies:
    """An operator that is not known is taken to work element by element, which keeps weights readable."""

    nothing = _DATA
    largest_constant = 4096

    def __init__(self, *, counts_plain_tables: bool = False) -> None:
        self._counts_plain_tables = counts_plain_tables

    def of_input(self, value: Value) -> Content:
        if not isinstance(value, np.ndarray) or value.dtype.kind == "O" or not value.size:
            return _DATA
        is_set = value != 0
        counts = np.count_nonzero(is_set, axis=-1) if value.ndim and value.shape[-1] > 1 else None
        is_one_hot = not is_set.any() or (counts is not None and bool(np.any(counts == 1)))
        is_steady = value.size == 1 or bool(np.array_equal(is_set, value == 1))
        is_single = value.dtype.kind in "iu" and value.shape[-1:] in ((), (1,))
        return Content(False, is_steady, is_one_hot or (value.size == 1 and bool(value == 1)), is_single)

    def of_constant(self, array: Array | None, *, private: bool) -> Content:
        if array is None or not is_plain(array):
            return _WEIGHTS if private else _STEADY
        is_table = array.dtype.kind == "f" and array.ndim > 1 and array.size > 1
        return _WEIGHTS if private and is_table and self._counts_plain_tables else _STEADY

    def of_node(self, node: onnx.NodeProto, operands: Sequence[Content]) -> Content:
        kind = node.op_type
        copied = copied_operands(node, operands)
        if kind in _ONE_HOT:
            return (
                Content(is_steady=True, is_one_hot=True)
                if not copied
                else replace(copied[0], is_one_hot=True)
            )
        if kind == "Gather" and len(operands) == 2:
            return replace(operands[0], is_single=operands[1].is_single)
        if copied:
            return reduce(self.either, copied)
        if kind in _TABLES or _is_one_tree(node):
            return _WEIGHTS
        given = [operand for operand, name in zip(operands, node.input, strict=True) if name]
        if node.domain == "ai.onnx.ml" and any(attribute.floats for attribute in node.attribute):
            given.append(_WEIGHTS)
        has_weights = any(operand.has_weights for operand in given)
        if _PRODUCT.search(kind):
            is_picked = any(operand.is_one_hot for operand in given[:2])
            return _WEIGHTS if is_picked and has_weights else _DATA
        if _TELLING_NO_ELEMENT.search(kind):
            return _STEADY
        if _MIXING.search(kind) or not all(operand.is_steady for operand in given):
            return _DATA
        is_one_hot = (
            kind.endswith(("QuantizeLinear", "DequantizeLinear")) and bool(given) and given[0].is_one_hot
        )
        is_single = any(operand.is_single for operand in given)
        return Content(has_weights and (is_single or not _SUMMARY.search(kind)), True, is_one_hot, is_single)

    def either(self, first: Content, second: Content) -> Content:
        return Content(
            first.has_weights or second.has_weights,
            first.is_steady or second.is_steady,
            first.is_one_hot and second.is_one_hot,
        )


def is_plain(array: Array) -> bool:
    """Whether it shows no sign of training: one round number throughout, or a count from 0 or 1."""
    flat = array.reshape(-1)
    if array.dtype.kind in "Oc" or not flat.size:
        return not flat.size
    if flat[-1] != flat[0]:
        start = flat[0]
        return (
            array.dtype.kind == "i" and start in (0, 1) and np.array_equal(flat - start, np.arange(flat.size))
        )
    return bool(is_round(flat[:1]).all() and (flat == flat[0]).all())


def is_round(numbers: Array) -> Array:
    """For each number, whether it has at most three decimal digits or is a mask, as typed numbers are."""
    with np.errstate(all="ignore"):
        sizes = np.abs(numbers.astype(np.float64))
        digits = sizes / 10 ** (np.floor(np.log10(sizes)) - 2)
        typed: Array = (
            ~(np.abs(digits - np.round(digits)) > 1e-7 * digits) | (sizes > 1e38) | (sizes == 65504)
        )
    return typed


def _is_one_tree(node: onnx.NodeProto) -> bool:
    """Its answer is one of its leaves."""
    if node.op_type not in ("TreeEnsembleRegressor", "TreeEnsemble"):
        return False
    trees = (set(one.ints) for one in node.attribute if one.name in ("nodes_treeids", "tree_roots"))
    return len(next(trees, ())) == 1
