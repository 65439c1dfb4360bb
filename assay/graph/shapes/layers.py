"""Rules for products, windows, resampling, normalisation and recurrence."""

import math
from collections.abc import Sequence
from fractions import Fraction

from assay.graph.extents import UNKNOWN, Dim, least, quotient, symbols_of
from assay.graph.nodes import constant_numbers, operand, operator
from assay.graph.relations import Relation
from assay.graph.shapes.facts import Fact, NotKnownError, Rules, Shape, Site

RULES = Rules()

_WANTED_FRAMES, _WANTED_PIXELS = 4, 2
"""The least output of a window for which its neighbouring taps all meet data."""


@RULES.of(
    "MatMul MatMulInteger QLinearMatMul ms.DynamicQuantizeMatMul ms.MatMulIntegerToFloat ms.FusedMatMul"
)
def _matmul(site: Site) -> Fact:
    if site.attribute("transBatchA") or site.attribute("transBatchB"):
        raise NotKnownError
    left = _transposed(site, site.shape(0), "transA")
    right = _transposed(site, site.shape(3 if site.node.op_type == "QLinearMatMul" else 1), "transB")
    site.equal(left[-1], right[-2] if len(right) > 1 else right[0])
    return Fact(site.broadcast(left[:-2], right[:-2]) + left[-2:-1] + (right[-1:] if len(right) > 1 else ()))


@RULES.of("Gemm ms.FusedGemm ms.QGemm")
def _gemm(site: Site) -> Fact:
    weight, bias = (3, 6) if site.node.op_type == "QGemm" else (1, 2)
    rows, inner = _transposed(site, site.fact(0).shape or (UNKNOWN, UNKNOWN), "transA")
    depth, columns = _transposed(site, site.shape(weight), "transB")
    site.equal(inner, depth)
    return Fact(site.broadcast((rows, columns), site.fact(bias).shape or ()))


def _transposed(site: Site, shape: Shape, flag: str) -> Shape:
    return shape[:-2] + shape[-2:][::-1] if site.attribute(flag) else shape


@RULES.of("ms.MatMulNBits ms.MatMulBnb4")
def _packed_matmul(site: Site) -> Fact:
    site.equal(site.shape(0)[-1], site.integer("K"))
    return Fact((*site.shape(0)[:-1], site.integer("N")))


@RULES.of("Einsum")
def _einsum(site: Site) -> Fact:
    terms, arrow, result = str(site.attribute("equation")).replace(" ", "").partition("->")
    extents: dict[str, Dim] = {}
    skipped: list[Shape] = [()]
    for index, term in enumerate(terms.split(",")):
        shape, (head, _, tail) = site.shape(index), term.partition("...")
        end = len(shape) - len(tail)
        skipped.append(shape[len(head) : end])
        for letter, dim in zip(head + tail, shape[: len(head)] + shape[end:], strict=True):
            [extents[letter]] = site.broadcast((extents.get(letter, 1),), (dim,))
    if not arrow:
        result = "..." + "".join(sorted(letter for letter in extents if terms.count(letter) == 1))
    head, dots, tail = result.partition("...")
    middle = site.broadcast(*skipped) if dots else ()
    return Fact((*map(extents.__getitem__, head), *middle, *map(extents.__getitem__, tail)))


@RULES.of("Conv ConvInteger QLinearConv DeformConv ms.FusedConv")
def _conv(site: Site) -> Fact:
    filters, depth, *kernel = site.shape(3 if site.node.op_type == "QLinearConv" else 1)
    batch, channels, *plane = site.fact(0).shape or [UNKNOWN] * (len(kernel) + 2)
    site.equal(channels, depth * site.integer("group", 1))
    if site.node.op_type == "Conv" and (bias := site.fact(2).shape):
        site.equal(bias[0], filters)
    return Fact((batch, filters, *_slide(site, plane, kernel)))


@RULES.of("AveragePool LpPool MaxPool ms.QLinearAveragePool")
def _pool(site: Site) -> list[Fact]:
    if site.attribute("channels_last"):
        raise NotKnownError
    batch, channels, *plane = site.shape(0)
    return [Fact((batch, channels, *_slide(site, plane, site.listed("kernel_shape", ()))))] * 2


def _slide(site: Site, plane: Sequence[Dim], kernel: Sequence[Dim]) -> list[Dim]:
    results, pads = [], site.listed("pads", [0] * len(kernel))
    for extent, (reach, stride, padding), before in zip(plane, _windows(site, kernel), pads, strict=False):
        if str(site.attribute("auto_pad")).startswith("SAME"):
            room = extent - 1
        else:
            room = extent + padding - reach
            site.at_least(room, 0)
        if site.attribute("ceil_mode"):  # A window that would start after the data is left out.
            room = least(room + stride - 1, extent + before - 1)
        steps = quotient(room, stride) + 1
        site.want_at_least(steps, _WANTED_FRAMES if len(plane) == 1 else _WANTED_PIXELS)
        for name in symbols_of(extent):
            site.lineage.windowed.setdefault(name, len(plane))
        results.append(steps)
    return results


def _windows(site: Site, kernel: Sequence[Dim]) -> list[tuple[Dim, int, int]]:
    """For each axis, how far the window reaches, its stride, and the padding on both sides together."""
    rank = len(kernel)
    strides, dilations = site.listed("strides", [1] * rank), site.listed("dilations", [1] * rank)
    pads = site.listed("pads", [0] * 2 * rank)
    return [
        ((size - 1) * dilations[axis] + 1, strides[axis], pads[axis] + pads[axis + rank])
        for axis, size in enumerate(kernel)
    ]


@RULES.of("ConvTranspose")
def _conv_transpose(site: Site) -> Fact:
    depth, filters, *kernel = site.shape(1)
    batch, channels, *plane = site.fact(0).shape or [UNKNOWN] * (len(kernel) + 2)
    site.equal(channels, depth)
    extras = site.listed("output_padding", [0] * len(kernel))
    same = str(site.attribute("auto_pad")).startswith("SAME")
    grown = [
        extent * stride if same else (extent - 1) * stride + reach + extra - padding
        for extent, (reach, stride, padding), extra in zip(plane, _windows(site, kernel), extras, strict=True)
    ]
    for extent in grown:
        site.at_least(extent, 1)
    stated = site.listed("output_shape", ())[-len(kernel) :]
    return Fact((batch, filters * site.integer("group", 1), *(stated or grown)))


@RULES.of("GlobalAveragePool GlobalLpPool GlobalMaxPool ms.QLinearGlobalAveragePool")
def _global_pool(site: Site) -> Fact:
    shape = site.shape(0)
    if site.attribute("channels_last"):
        raise NotKnownError
    return Fact(shape[:2] + (1,) * (len(shape) - 2))


@RULES.of("Resize Upsample")
def _resize(site: Site) -> Fact:
    shape = list(site.shape(0))
    axes = site.listed("axes", range(len(shape)))
    scales = site.attribute("scales") or constant_numbers(operand(site.node, min(len(site.facts) - 1, 2)))
    resized: list[Dim] = [UNKNOWN] * len(axes)
    if scales:
        ratios = [Fraction(scale).limit_denominator(1024) for scale in scales]
        resized = [
            quotient(shape[axis] * ratio.numerator, ratio.denominator)
            for axis, ratio in zip(axes, ratios, strict=True)
        ]
    elif site.has(3) and site.attribute("keep_aspect_ratio_policy", "stretch") == "stretch":
        resized = site.dims(3)
        if site.attribute("mode", "nearest") != "nearest" and len(axes) == len(shape) > 2:
            # ONNX Runtime interpolates neither the batch nor, wherever they lie, the channels.
            site.equal(resized[0], shape[0])
            site.lineage.want(Relation(resized[1], "equals", shape[1]))
    for axis, extent in zip(axes, resized, strict=True):
        site.at_least(extent, 1)
        shape[axis] = extent
    return Fact(tuple(shape))


@RULES.of("GridSample")
def _grid_sample(site: Site) -> Fact:
    image, grid = site.shape(0), site.shape(1)
    site.equal(grid[-1], len(image) - 2)
    return Fact((site.equal(image[0], grid[0]), image[1], *grid[1:-1]))


@RULES.of("STFT")
def _short_time_fourier(site: Site) -> Fact:
    (batch, samples, *_), [step] = site.shape(0), site.dims(1)
    [size] = site.dims(3) if site.has(3) else site.shape(2)
    if site.has(2):
        site.same((size,), site.shape(2))
    site.at_least(samples, size)
    site.want_at_least(frames := quotient(samples - size, step) + 1, _WANTED_FRAMES)
    return Fact((batch, frames, quotient(size, 2) + 1 if site.integer("onesided", 1) else size, 2))


@RULES.of("BatchNormalization InstanceNormalization")
def _channel_norm(site: Site) -> Fact:
    shape = site.shape(0)
    for vector in (site.fact(index).shape for index in range(1, len(site.facts))):
        if vector and len(shape) > 1:
            site.equal(shape[1], vector[0])
    return Fact(shape)


@RULES.of("LayerNormalization RMSNormalization SimplifiedLayerNormalization")
def _layer_norm(site: Site) -> Fact:
    return Fact(site.broadcast(*(site.fact(index).shape or () for index in (1, 2)), site.shape(0)))


@RULES.of("ms.SkipLayerNormalization ms.SkipSimplifiedLayerNormalization")
def _skip_layer_norm(site: Site) -> list[Fact]:
    shape = site.broadcast(site.shape(0), *(site.fact(index).shape or () for index in (1, 2)))
    return [Fact(shape), Fact(), Fact(), Fact(shape)]


@RULES.of("GRU LSTM RNN ms.DynamicQuantizeLSTM")
def _recurrent(site: Site) -> list[Fact]:
    batch_first, hidden = site.attribute("layout"), site.integer("hidden_size")
    first, second, width = site.fact(0).shape or (UNKNOWN,) * 3
    steps, batch = (second, first) if batch_first else (first, second)
    ways = 2 if site.attribute("direction") == "bidirectional" else 1
    if weights := site.fact(1).shape:
        site.equal(width, weights[1 if operator(site.node).startswith("ms.") else 2])
    state = (batch, ways, hidden) if batch_first else (ways, batch, hidden)
    for index, expected in ((4, (batch,)), (5, state), (6, state)):
        if given := site.fact(index).shape:
            site.same(expected, given)
    history = (batch, steps, ways, hidden) if batch_first else (steps, ways, batch, hidden)
    return [Fact(history), Fact(state), Fact(state)]


@RULES.of("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def _loss(site: Site) -> list[Fact]:
    scores = site.shape(0)
    labels = site.same(scores[:1] + scores[2:], site.shape(1))
    return [Fact(labels if site.attribute("reduction") == "none" else ()), Fact(scores)]


@RULES.of("LinearClassifier LinearRegressor Scaler TreeEnsembleClassifier TreeEnsembleRegressor")
def _tabular(site: Site) -> Fact:
    """These operators state their number of features only through the lengths of their attributes."""
    shape = site.shape(0)
    if features := site.listed("nodes_featureids", ()):
        site.at_least(shape[-1], max(features) + 1)
    elif weights := site.attribute("coefficients"):
        site.equal(shape[-1], math.ceil(len(weights) / len(site.attribute("intercepts") or [0])))
    elif len(scales := site.attribute("scale", ())) > 1:
        site.equal(shape[-1], len(scales))
    return Fact(shape if site.node.op_type == "Scaler" else None)
