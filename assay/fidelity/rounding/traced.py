"""A value of the variant, with what it would be under rounding noise, and with a suspected fault mended."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Literal

import numpy as np
import onnx

from assay.errors import AssayError
from assay.fidelity.rounding.codes import Rounded
from assay.fidelity.rounding.gaps import Gap
from assay.fidelity.rounding.records import Record, Weights
from assay.formats.values import Array, Value

Fate = Literal["agrees", "suspected", "compensated", "slight", "wrong"]
"""A layer that is suspected turns out "compensated" if a later one undoes its difference, "slight" if the
difference fades below the later layers' rounding, and otherwise "wrong"."""

# A prime, so that no row of a weight repeats another's signs.
_PERIOD = 65521
# One draw says little of the noise in a layer with so few channels.
_NARROW, _DRAWS_IF_NARROW = 16, 4


@dataclass(eq=False)
class Layer:
    """The nodes from the last values that had a counterpart in the baseline to the next one."""

    node: onnx.NodeProto
    """The last that is no mere conversion."""
    counterpart: onnx.NodeProto | None
    gap: Gap
    weights: Weights
    baseline_weights: Weights
    fate: Fate
    earlier: "Layer | None" = None
    """The suspect whose difference it inherits."""
    skipped: onnx.NodeProto | None = None
    """A node that the baseline has before it, and the variant lacks."""
    is_shifted: bool = False
    """Its error is one number for each channel."""
    is_rescaled: bool = False
    """It differs by a factor and a shift for each channel, which a later layer can undo."""

    @property
    def origin(self) -> "Layer | None":
        """Of it and the suspects before it, the first whose difference no moved scale explains."""
        chain = [self]
        while chain[-1].earlier:
            chain.append(chain[-1].earlier)
        return next((one for one in reversed(chain) if not one.is_rescaled), None)

    @property
    def is_blamed(self) -> bool:
        return (self.origin or self).fate == "wrong"

    def condemn(self) -> None:
        (self.origin or self).fate = "wrong"

    @property
    def is_direct(self) -> bool:
        """Whether nothing was folded into its weights or out of them."""
        ours, theirs = (sorted(size for _, size in one) for one in (self.weights, self.baseline_weights))
        # A byte may hold up to four codes, and blocks are padded.
        is_alike = len(ours) == len(theirs) and all(
            b // 4 <= a <= 2 * b for a, b in zip(ours, theirs, strict=True)
        )
        return is_alike and not self.earlier and self.fate != "compensated"


@dataclass(frozen=True)
class Traced:
    own: Value
    fine: tuple[Value, ...] = ()
    """Draws of it with the weights moved as rounding moves them. Empty if that changes nothing."""
    coarse: tuple[Value, ...] = ()
    """The same with calibrated activations moved too."""
    suspect: Layer | None = None
    mended: Value = None
    """With the baseline's value in place of the suspect's."""
    mended_fine: tuple[Value, ...] = ()
    reads: frozenset[Record] = frozenset()
    """The baseline's values that it was computed from."""
    weights: Weights = frozenset()
    node: onnx.NodeProto | None = None
    """The last since then that is no mere conversion."""
    is_static: bool = True
    coding: Literal["codes", "sums"] | None = None
    """Its unit is a quantizer's step, or for an integer operator's sums the product of two."""
    quantizer: "Quantizer | None" = None
    awaits_bias: bool = False
    """It is a product whose bias the baseline adds in the same node, and the variant in a later one."""
    has_bias: bool = False
    is_blind: bool = False
    """Something rounds on the way to it whose noise is not known."""

    def as_mended(self) -> "Traced":
        return replace(self, own=self.mended, fine=self.mended_fine, coarse=()) if self.suspect else self


@dataclass(frozen=True)
class Quantizer:
    """A QuantizeLinear of an activation."""

    node: onnx.NodeProto = field(repr=False)
    codes: tuple[float, float]
    """The least and the greatest."""
    zero: float
    """The code for zero."""
    is_of_input: bool


Compute = Callable[[Mapping[str, Value]], Mapping[str, Value]]


def draws_of(
    compute: Compute, operands: Mapping[str, Traced], *, coarse: bool
) -> list[Mapping[str, Value]] | None:
    """A node's results for each draw of its operands. None if it fails on one."""
    lanes = {name: (one.coarse if coarse else ()) or one.fine or (one.own,) for name, one in operands.items()}
    if not any(one.coarse if coarse else one.fine for one in operands.values()):
        return []
    try:
        count = max(map(len, lanes.values()))
        return [
            compute({name: lane[draw % len(lane)] for name, lane in lanes.items()}) for draw in range(count)
        ]
    except AssayError:
        return None


def arrays(draws: Collection[Value]) -> list[Array]:
    return [one for one in draws if isinstance(one, np.ndarray)]


class Noise:
    """Seeded noise with the power of rounding. Its size is fixed, so that a single number moves too."""

    def __init__(self) -> None:
        self._start = 0

    def added(self, value: Value, step: Array) -> Array:
        value = np.asarray(value)
        self._start = (self._start + 7919) % _PERIOD
        signs = _signs()[self._start : self._start + min(_PERIOD, value.size)]
        # A transposed weight is walked in the order of its memory, which is several times faster.
        is_turned = value.ndim == 2 and not value.flags.c_contiguous
        noise = np.resize(signs, value.shape[::-1]).T if is_turned else np.resize(signs, value.shape)
        noise *= step
        noise += value
        return noise

    def of_weight(self, rounded: Rounded) -> tuple[Array, ...]:
        shape = rounded.values.shape
        count = _DRAWS_IF_NARROW if len(shape) > 1 and min(shape[:2]) <= _NARROW else 1
        return tuple(self.added(rounded.values, rounded.step) for _ in range(count))


@cache
def _signs() -> Array:
    signs = np.random.RandomState(0).choice([-(12**-0.5), 12**-0.5], _PERIOD).astype(np.float32)
    return np.concatenate([signs, signs])
