"""Ways to fill a tensor. Each gives the same elements for the same shape, type and seed."""

import math
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np

from assay.formats.values import Array
from assay.protocol.seeds import derive_seed
from assay.runtime.inputs import generators
from assay.runtime.inputs.generators import float_limits, integer_limits

Shape: TypeAlias = tuple[int, ...]
DType: TypeAlias = np.dtype[Any]

GROUP_SEED = 0
"""Each input's seed comes from this and its name, so variants of a model get the same values."""

_WORDS_A_SENTENCE = 6


class Recipe(Protocol):
    def make(self, shape: Shape, dtype: DType, seed: int) -> Array: ...


@dataclass(frozen=True)
class Between:
    """Any values of the type from `low` to `high`; equal ends give one fixed value."""

    low: float
    high: float
    quoted: bool = False
    """The ends come from what the model has learned."""

    def make(self, shape: Shape, dtype: DType, seed: int) -> Array:
        if dtype.kind == "c":
            if self.low == self.high:
                return np.full(shape, self.low, dtype)
            return self.make((*shape, 2), np.finfo(dtype).dtype, seed).view(dtype).reshape(shape)
        if limits := integer_limits(dtype):
            low = _within(math.ceil(self.low), limits)
            high = _within(max(low, math.floor(self.high)), limits)
            return generators.integer(shape, dtype, seed=seed, lower=int(low), upper=int(high))
        if finite := float_limits(dtype):
            low, high = _within(self.low, finite), _within(self.high, finite)
            return generators.uniform(shape, dtype, seed=seed, lower=low, upper=high)
        return Whole(math.ceil(self.low), math.floor(self.high)).make(shape, dtype, seed)


@dataclass(frozen=True)
class Whole:
    """Whole numbers from `low` to `high`, also in a float or a string tensor."""

    low: int
    high: int

    def make(self, shape: Shape, dtype: DType, seed: int) -> Array:
        if integer_limits(dtype):
            return Between(self.low, self.high).make(shape, dtype, seed)
        limits = _exact_limits(dtype)
        drawn = Between(_within(self.low, limits), _within(self.high, limits))
        return _converted(drawn.make(shape, np.dtype(np.int64), seed), dtype)


@dataclass(frozen=True)
class Listed:
    """These whole numbers in order, repeated when the tensor has more elements."""

    values: tuple[int, ...]

    def make(self, shape: Shape, dtype: DType, seed: int) -> Array:
        limits = _exact_limits(dtype)
        values = np.array([_within(value, limits) for value in self.values], np.int64)
        return np.resize(_converted(values, dtype), math.prod(shape)).reshape(shape)


@dataclass(frozen=True)
class Counting:
    """Whole numbers that count up along one axis, and start again from `low` after `high`."""

    start: int
    axis: int = -1
    low: int = 0
    high: int = 2**31

    def make(self, shape: Shape, dtype: DType, seed: int) -> Array:
        view = [1] * len(shape)
        if shape:
            view[self.axis] = shape[self.axis]
        steps = np.arange(math.prod(view)) + max(self.start - self.low, 0)
        line = np.clip(self.low + steps % (self.high - self.low + 1), *_exact_limits(dtype))
        return np.broadcast_to(_converted(line, dtype).reshape(view), shape).copy()


@dataclass(frozen=True)
class Coordinates:
    """Rows that each name a cell of a grid, and name none twice while there are cells left."""

    grid: Shape

    def make(self, shape: Shape, dtype: DType, seed: int) -> Array:
        cells = min(math.prod(self.grid), 2**31)
        # A stride near the golden section that shares no factor with the count visits every cell once.
        stride = next(step for step in range(cells * 5 // 8, cells + 2) if math.gcd(step, cells) == 1)
        flat = (seed + stride * np.arange(math.prod(shape[:-1]))) % cells
        columns = []
        for extent in reversed(self.grid):
            flat, column = np.divmod(flat, extent)
            columns.append(column)
        return _converted(np.stack(columns[::-1], axis=-1), dtype).reshape(shape)


@dataclass(frozen=True)
class Choice:
    """Each element is one of the options."""

    options: tuple[str | float, ...]
    quoted: bool = False
    """The options were copied from the model."""

    def make(self, shape: Shape, dtype: DType, seed: int) -> Array:
        picks = generators.integer(
            [math.prod(shape)], np.int32, seed=seed, lower=0, upper=len(self.options) - 1
        )
        options = np.array(self.options, object if dtype.kind == "O" else None)
        with np.errstate(all="ignore"):
            return options.astype(dtype)[picks].reshape(shape)


@dataclass(frozen=True)
class Sentences:
    """Each element is a few of the words, joined by the separator."""

    words: tuple[str, ...]
    separator: str = " "
    quoted: bool = False

    def make(self, shape: Shape, dtype: DType, seed: int) -> Array:
        rows = Choice(self.words).make((math.prod(shape), _WORDS_A_SENTENCE), dtype, seed)
        return np.array([self.separator.join(row) for row in rows], object).reshape(shape)


@dataclass(frozen=True)
class Columns:
    """One recipe for each position of the last axis."""

    recipes: tuple[Recipe, ...]

    def make(self, shape: Shape, dtype: DType, seed: int) -> Array:
        tensor = np.empty(shape, dtype)
        for column, recipe in enumerate(self.recipes):
            column_seed = derive_seed(seed, str(column))
            tensor[..., column : column + 1] = recipe.make((*shape[:-1], 1), dtype, column_seed)
        return tensor


def quotes_model(recipe: Recipe) -> bool:
    if isinstance(recipe, Columns):
        return any(map(quotes_model, recipe.recipes))
    return isinstance(recipe, Between | Choice | Sentences) and recipe.quoted


def _within(number: float, limits: tuple[float, float]) -> float:
    return min(max(number, limits[0]), limits[1])


def _exact_limits(dtype: DType) -> tuple[int, int]:
    """The run of whole numbers that both this type and int64 hold without rounding."""
    if limits := integer_limits(dtype):
        return limits[0], min(limits[1], 2**63 - 1)
    if finite := float_limits(dtype):
        greatest = min(2 ** (generators.mantissa_bits(dtype) + 1), int(finite[1]))
        return (-greatest if finite[0] < 0 else 1), greatest
    return -(2**24), 2**24


def _converted(whole: Array, dtype: DType) -> Array:
    if dtype.kind == "O":
        return np.array([str(number) for number in whole.flat], object).reshape(whole.shape)
    return whole.astype(dtype)
