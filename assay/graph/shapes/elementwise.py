"""Rules for operators that keep or broadcast a shape, with the arithmetic that exporters do on shapes."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import reduce

import numpy as np
import onnx_ir as ir

from assay.graph.extents import UNKNOWN, Dim, greatest, least, never_negative, quotient
from assay.graph.nodes import operator
from assay.graph.shapes.facts import MAX_CONTENTS, Fact, Rules, Site

RULES = Rules()

SHAPE_KEEPING = """
    Abs Acos Acosh Asin Asinh Atan Atanh Bernoulli Binarizer BitwiseNot Celu Clip Cos Cosh CumProd CumSum
    DequantizeLinear DynamicQuantizeLinear Elu Erf Exp EyeLike Gelu GroupNormalization HardSigmoid HardSwish
    Hardmax Imputer IsInf IsNaN LRN LabelEncoder LeakyRelu Log LogSoftmax LpNormalization
    MeanVarianceNormalization Mish Normalizer QuantizeLinear RandomNormalLike RandomUniformLike Reciprocal
    RegexFullMatch Relu Selu Shrink Sigmoid Sign Sin Sinh Softmax Softplus Softsign Sqrt Swish Tan
    Tanh ThresholdedRelu Trilu CategoryMapper ms.BiasGelu ms.FastGelu ms.QuickGelu ms.QLinearLeakyRelu
    ms.QLinearSigmoid ms.QLinearSoftmax ms.GroupNorm ms.MoE ms.QMoE
"""
_REAL_TYPES = (ir.DataType.FLOAT, ir.DataType.DOUBLE, ir.DataType.FLOAT16, ir.DataType.BFLOAT16)


def _divide(left: Dim, right: Dim) -> Dim:
    if isinstance(left, int) and isinstance(right, int) and left * right < 0:
        return -(-left // right)  # ONNX rounds towards zero.
    return quotient(left, right)


def _less(left: Dim, right: Dim) -> Dim:
    if never_negative(right - left - 1):
        return 1
    return 0 if never_negative(left - right) else UNKNOWN


def _equal(left: Dim, right: Dim) -> Dim:
    if left - right == 0:
        return 1
    return 0 if 1 in (_less(left, right), _less(right, left)) else UNKNOWN


_ARITHMETIC: dict[str, Callable[[Dim, Dim], Dim]] = {
    "Add": lambda left, right: left + right,
    "Sub": lambda left, right: left - right,
    "Mul": lambda left, right: left * right,
    "Div": _divide,
    "Mod": lambda left, right: left - quotient(left, right) * right,
    "Min": least,
    "Max": greatest,
    "Equal": _equal,
    "Less": _less,
    "Greater": lambda left, right: _less(right, left),
    "LessOrEqual": lambda left, right: 1 - _less(right, left),
    "GreaterOrEqual": lambda left, right: 1 - _less(left, right),
    "And": least,
    "Or": greatest,
}


@RULES.of(SHAPE_KEEPING)
def _keeps_shape(site: Site) -> list[Fact]:
    scalars = [Fact(())] * 2 if site.node.op_type == "DynamicQuantizeLinear" else []
    return [Fact(site.shape(0)), *scalars]


@RULES.of("Dropout")
def _dropout(site: Site) -> list[Fact]:
    return [Fact(site.shape(0))] * 2


@RULES.of("Identity Ceil Floor Round Optional OptionalGetElement")
def _unchanged(site: Site) -> Fact:
    return site.fact(0)


@RULES.of("SequenceAt")
def _member(site: Site) -> Fact:
    """The fact of a sequence, where it has one, is the shape that all its members share."""
    return Fact(site.shape(0))


@RULES.of("Cast CastLike")
def _cast(site: Site) -> Fact:
    fact, target = site.fact(0), site.attribute("to")
    if target == ir.DataType.BOOL:
        return _mapped(fact, lambda dim: 1 - _equal(dim, 0))
    return replace(fact, real=site.fact(1).real if target is None else target in _REAL_TYPES)


@RULES.of("Neg")
def _negate(site: Site) -> Fact:
    return _mapped(site.fact(0), lambda dim: -dim)


@RULES.of("Not")
def _invert(site: Site) -> Fact:
    return _mapped(site.fact(0), lambda dim: 1 - dim)


def _mapped(fact: Fact, function: Callable[[Dim], Dim]) -> Fact:
    if fact.contents is None:
        return Fact(fact.shape)
    return Fact.of(np.frompyfunc(function, 1, 1)(fact.contents), real=fact.real)


@RULES.of(" ".join(_ARITHMETIC))
def _arithmetic(site: Site) -> Fact:
    name, facts = operator(site.node), [site.fact(index) for index in range(len(site.facts))]
    if site.attribute("broadcast"):  # Before opset 7 the second operand was aligned by an attribute.
        return Fact(site.shape(0))
    shape = site.broadcast(*map(site.shape, range(len(facts))))
    real = any(fact.real for fact in facts)
    contents = [fact.contents for fact in facts if fact.contents is not None]
    if len(contents) < len(facts) or (real and name == "Div"):
        return Fact(shape, top=_shifted_top(name, facts), real=real)
    function = _ARITHMETIC[name]
    bounded = np.frompyfunc(lambda left, right: _bounded(function(left, right)), 2, 1)
    return replace(Fact.of(reduce(bounded, contents), real=real), top=_shifted_top(name, facts))


def _bounded(dim: Dim) -> Dim:
    return UNKNOWN if isinstance(dim, int) and abs(dim) > 2**63 else dim


def _shifted_top(name: str, facts: list[Fact]) -> Dim | None:
    for counting, shift in (facts, facts[::-1]) if name == "Add" and len(facts) == 2 else ():
        if counting.top is not None and shift.contents is not None and shift.contents.size == 1:
            shifted: Dim = counting.top + shift.contents.item()
            return shifted
    return None


@RULES.of("BitShift BitwiseAnd BitwiseOr BitwiseXor Mean PRelu Pow StringConcat Sum Xor")
def _broadcasts(site: Site) -> Fact:
    return Fact(site.broadcast(*map(site.shape, range(len(site.facts)))))


@RULES.of("ms.QLinearAdd ms.QLinearMul")
def _quantized_pair(site: Site) -> Fact:
    return Fact(site.broadcast(site.shape(0), site.shape(3)))


@RULES.of("Where")
def _where(site: Site) -> Fact:
    shape = site.broadcast(*map(site.shape, range(3)))
    contents = [known for index in range(3) if (known := site.fact(index).contents) is not None]
    if len(contents) < 3:
        return Fact(shape)
    return Fact.of(np.frompyfunc(_choose, 3, 1)(*contents), real=site.fact(1).real)


def _choose(condition: Dim, chosen: Dim, otherwise: Dim) -> Dim:
    if isinstance(condition, int):
        return chosen if condition else otherwise
    return chosen if chosen == otherwise else UNKNOWN


@RULES.of("Shape")
def _shape(site: Site) -> Fact:
    shape = site.shape(0)
    return Fact.of(shape[site.integer("start", 0) : site.integer("end", len(shape))])


@RULES.of("Size")
def _size(site: Site) -> Fact:
    return Fact.of(math.prod(site.shape(0)))


@RULES.of("ConstantOfShape")
def _constant_of_shape(site: Site) -> Fact:
    shape, fill = tuple(site.dims(0)), site.attribute("value")
    extents = [dim for dim in shape if isinstance(dim, int) and 0 <= dim <= MAX_CONTENTS]
    whole = isinstance(fill, ir.LazyTensor) and fill.dtype == ir.DataType.INT64 and fill.size == 1
    if whole and len(extents) == len(shape) <= 2:
        return Fact.of(np.full(extents, fill.numpy().item(), object))
    return Fact(shape)


@RULES.of("Range")
def _range(site: Site) -> Fact:
    [start], [limit], [step] = site.dims(0), site.dims(1), site.dims(2)
    count = -quotient(start - limit, step) if step != 1 else limit - start
    site.want_at_least(count, 2)
    top = limit - 1 if step == 1 and limit is not UNKNOWN else None
    if isinstance(count, int) and count <= MAX_CONTENTS:
        return replace(Fact.of([start + step * index for index in range(count)]), top=top)
    return Fact((count,), top=top)


@RULES.of(
    "ArgMax ArgMin ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd "
    "ReduceSum ReduceSumSquare"
)
def _reduce(site: Site) -> Fact:
    fact, shape, name = site.fact(0), site.shape(0), site.node.op_type
    listed = [site.integer("axis", 0)] if name.startswith("Arg") else site.integers(1, "axes", ())
    if not listed and site.attribute("noop_with_empty_axes"):
        return Fact(shape)
    axes = {range(len(shape))[axis] for axis in listed or range(len(shape))}
    kept = site.integer("keepdims", 1)
    reduced = tuple(1 if axis in axes else dim for axis, dim in enumerate(shape) if kept or axis not in axes)
    if len(axes) == len(shape):
        combine = {"ReduceProd": "Mul", "ReduceSum": "Add", "ReduceMax": "Max", "ReduceMin": "Min"}.get(name)
        if combine and fact.contents is not None:
            total = _bounded(reduce(_ARITHMETIC[combine], fact.contents.flat))
            return Fact.of(np.full([1] * len(reduced), total, object), real=fact.real)
        if name == "ReduceMax" and fact.top is not None:
            return Fact.of(np.full([1] * len(reduced), fact.top, object), real=fact.real)
    return Fact(reduced)
