"""Choose a model's probes, the most telling first. What it refuses leads to the next choice."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice, product

import numpy as np

from assay.errors import AssayError, MissingValueError
from assay.formats.values import PROBE, Example, LeftOut, Outputs, ProbeKind, Value, tensors_of
from assay.graph.extents import symbols_of
from assay.protocol.seeds import derive_seed
from assay.runtime.inputs.made_up.preferences import Kind
from assay.runtime.inputs.made_up.recipes import GROUP_SEED, Between
from assay.runtime.inputs.made_up.sizing import Sizing
from assay.runtime.inputs.probes.budget import Budget
from assay.runtime.inputs.probes.decoding import Decoder, find_decoder
from assay.runtime.inputs.probes.masks import Mask, find_mask
from assay.runtime.inputs.probes.study import Extents, OpenAxis, Study
from assay.runtime.inputs.probes.values import switch_of, takes_pixels

Attempt = Callable[[Example], Outputs | AssayError | None]
"""Runs a probe. Gives the model's refusal, or None if the probe is not to be run."""

# Small inputs show a wrong epsilon, and large ones a clip or an overflow.
_SCALES = (1 / 1024, 64)
_OTHER_RANGES = ((0, 1), (0, 255), (-1024, 1024))
_BLOCK = 8
_LONG = {Kind.BATCH: 17, Kind.ROWS: 129, Kind.PAST: 129, Kind.LENGTH: 1025, Kind.CHANNELS: 3}
_LONG_SOUND = 2**15
_LONGEST = 4096
_MOST_AXES = 6
_MOST_HALVINGS = 3
_NAMED_AXES = 4
_MOST_COMBINED = 16


@dataclass(frozen=True)
class Probed:
    example: Example
    outputs: Outputs


@dataclass
class Search:
    study: Study
    own: Example
    """The model's first example."""
    budget: Budget
    attempt: Attempt
    left_out: dict[str, LeftOut] = field(default_factory=dict)
    fixed_axes: dict[OpenAxis, tuple[int, AssayError]] = field(default_factory=dict)
    """The open axes that take one extent alone: that extent, and how the model refuses another."""
    batched: Probed | None = None
    """A small call with several rows."""
    padded: dict[str, Probed] = field(default_factory=dict)
    """By the side that is hidden."""
    mask: Mask | None = None
    decoder: Decoder | None = None
    telling: set[str] = field(default_factory=set)
    """The outputs that were neither empty nor constant in some call."""
    _outputs: set[str] = field(default_factory=set)
    _seen: dict[str, set[int]] = field(default_factory=dict)
    _tried: set[str] = field(default_factory=set)
    _refusal: AssayError | None = None

    def note(self, example: Example, outputs: Outputs) -> None:
        """For each call that gave outputs, the model's own examples too."""
        for symbol, extent in self.study.extents_of(example).items():
            self._seen.setdefault(symbol, set()).add(extent)
        self._outputs |= outputs.keys()
        self.telling |= {name for name in outputs.keys() - self.telling if _is_telling(outputs[name])}

    def run(self) -> None:
        self.mask, self.decoder = find_mask(self.study), find_decoder(self.study)
        usual = self.study.usual
        odd = usual.near({axis.symbol: _odd(axis, usual.solution[axis.symbol]) for axis in self.study.axes})
        small = odd if self._at(odd) else self._without_growth(usual)
        self._pad(small)
        self._at(usual.near(dict.fromkeys(usual.kinds, 1)))
        self._branch()
        self._vary_values()
        for axis in self.study.axes[:_MOST_AXES]:
            self._confirm_open(axis)
        for group in self._long_groups():
            self._lengthen(group)

    def padded_as_own(self) -> Iterator[Example]:
        """At the extents of the model's own example, for another model that takes no others."""
        for side in self.padded if self.mask else ():
            if self.mask and (example := self.mask.padded(self.own, left=side == "left")):
                name = f"{PROBE}{self.mask.input} hides the {side} of {self.own.name})"
                yield replace(example, name=name, references={}, probe="padding", made_up=True)

    def _try(self, name: str, kind: ProbeKind, example: Example) -> Probed | None:
        name, extents = f"{PROBE}{name})", self.study.extents_of(example)
        self._refusal = None
        if name in self._tried:
            return None
        self._tried.add(name)
        if not self.budget.allows(extents):
            self.left_out[name] = "cost"
            return None
        outputs = self.attempt(example := replace(example, name=name, probe=kind, made_up=True))
        if isinstance(outputs, AssayError):
            self._refusal, self.left_out[name] = outputs, "refused"
        if outputs is None or isinstance(outputs, AssayError):
            return None
        self.budget.left -= self.budget.cost(extents)
        self.note(example, outputs)
        return Probed(example, outputs)

    def _made(self, sizing: Sizing) -> Example | None:
        try:
            return self.study.example(sizing, self.own)
        except MissingValueError:  # It would be too large.
            return None

    def _at(self, sizing: Sizing) -> bool:
        """Whether the model runs at those extents."""
        totals = symbols_of(*sizing.decoding.masks) if self.decoder and not self.decoder.switch else ()
        axes = [one for one in self.study.axes if one.kind is not Kind.CHANNELS and one.symbol not in totals]
        name = ", ".join(f"{axis.name}={sizing.solution[axis.symbol]}" for axis in axes[:_NAMED_AXES])
        if not (axes and (example := self._made(sizing))):
            return False
        is_own = self.own.made_up and self.study.extents_of(example) == self.study.extents_of(self.own)
        probed = None if is_own else self._try(name, "extents", example)
        rows = (sizing.solution[axis.symbol] for axis in axes if axis.kind is Kind.BATCH)
        if probed and not self.batched and max(rows, default=1) > 1:
            self.batched = probed
        return bool(probed) or (is_own and bool(self._seen))

    def _without_growth(self, sizing: Sizing) -> Sizing:
        """The usual extents if the model takes them, and otherwise those of its own example."""
        return sizing if self._at(sizing) else sizing.forced(self.study.extents_of(self.own))

    def _pad(self, sizing: Sizing) -> None:
        sizing = self.decoder.without_cache(sizing.solution) if self.decoder else sizing
        if self.mask and (example := self._made(sizing)):
            for side in ("right", "left"):
                if (padded := self.mask.padded(example, left=side == "left")) and padded.padding:
                    probed = self._try(f"{self.mask.input} hides the {side}", "padding", padded)
                    self.padded |= {side: probed} if probed else {}

    def _branch(self) -> None:
        switches = {one.port.name: found for one in self.study.usual.subjects if (found := switch_of(one))}
        settings = [{name: value} for name, switch in switches.items() for value in switch.values]
        if len(switches) > 1:  # One branch may lie inside another.
            combined = product(*(switch.values for switch in switches.values()))
            settings += (
                dict(zip(switches, values, strict=True)) for values in islice(combined, _MOST_COMBINED)
            )
        for setting in settings:
            is_own = all(
                np.all(np.asarray(self.own.inputs[name]) == value) for name, value in setting.items()
            )
            if not is_own and (made := self._made(self.study.switched(setting))):
                is_secret = any(switches[name].is_learned for name in setting) and not self.study.is_public
                label = ", ".join(
                    f"{name} at value {switches[name].values.index(value) + 1}"
                    if is_secret
                    else f"{name}={value:g}"
                    for name, value in setting.items()
                )
                self._try(label, "branch", replace(made, private=made.private or is_secret))
        rows = {axis.symbol: 1 for axis in self.study.axes if axis.kind is Kind.BATCH}
        for symbol, extent in self.study.branch_extents[:_MOST_COMBINED]:
            self._at(self.study.usual.near({**rows, symbol: extent}))
        if self.decoder and not self.decoder.switch:
            empty = self._made(self.decoder.without_cache(self.study.usual.solution))
            if empty:
                self._try("empty cache", "branch", empty)

    def _vary_values(self) -> None:
        rows = {axis.symbol: 1 for axis in self.study.axes if axis.kind is Kind.BATCH}
        example = self.own
        signals = [name for name in self.study.signals if isinstance(example.inputs[name], np.ndarray)]
        if signals and not self.budget.allows({**self.study.extents_of(example), **dict.fromkeys(rows, 8)}):
            example = self._made(self.study.usual.near(rows)) or example
        example = Example("", example.inputs, private=example.private, padding=example.padding)
        if pixels := [name for name in signals if takes_pixels(self.study.plans[name].subject)]:
            self._try(f"{pixels[0]} from 0 to 255", "range", _redrawn(example, pixels, 0, 255))
        for scale in _SCALES if signals else ():
            with np.errstate(all="ignore"):
                scaled = {name: np.asarray(example.inputs[name]) for name in signals}
                scaled = {name: np.asarray(value * value.dtype.type(scale)) for name, value in scaled.items()}
            label = f"{', '.join(signals[:2])} times {scale:.3g}"
            self._try(label, "magnitude", replace(example, inputs={**example.inputs, **scaled}))
        for low, high in _OTHER_RANGES if signals else ():
            if self._outputs - self.telling:
                label = f"{signals[0]} in blocks from {low} to {high}"
                self._try(label, "contrast", _redrawn(example, signals, low, high, _BLOCK))

    def _confirm_open(self, axis: OpenAxis) -> None:
        """An axis that has had one extent so far tries others alone, the last against the graph's word."""
        seen, usual = self._seen.get(axis.symbol, set()), self.study.usual
        # A sample that replaces an initializer may itself be what holds the extent.
        if len(seen) != 1 or axis.kind is Kind.CHANNELS or self.own.inputs.keys() - self.study.plans.keys():
            return
        (extent,) = seen
        base = {symbol: min(extents) for symbol, extents in self._seen.items()}
        alike = [
            one.symbol for one in self.study.axes if (one.kind, base.get(one.symbol)) == (axis.kind, extent)
        ]
        step = axis.kind.value[1]
        for wish in dict.fromkeys([2 * extent, extent + step, max(1, extent // 2)]):
            sizing = usual.near({**base, **dict.fromkeys(alike, wish)})
            if sizing.solution[axis.symbol] != extent and self._at(sizing):
                return
        for symbols in dict.fromkeys([(axis.symbol,), tuple(alike)]):
            if self._at(usual.forced({**base, **dict.fromkeys(symbols, 3 * extent)})) or not self._refusal:
                return
        if self._refusal:
            self.fixed_axes[axis] = extent, self._refusal

    def _long_groups(self) -> Iterator[list[OpenAxis]]:
        """The axes that grow together: those of a picture, and those that may have to be equal."""
        groups: dict[object, list[OpenAxis]] = {}
        for axis in self.study.axes:
            if len(self._seen.get(axis.symbol, ())) > 1:
                is_picture = axis.kind in (Kind.IMAGE, Kind.VOLUME)
                extent = None if is_picture else self.study.usual.solution[axis.symbol]
                groups.setdefault((axis.kind, extent), []).append(axis)
        # The batch is cheap at any length, and the others share what is left.
        return iter(sorted(groups.values(), key=lambda group: group[0].kind is not Kind.BATCH)[:_MOST_AXES])

    def _lengthen(self, group: list[OpenAxis]) -> None:
        usual, first = self.study.usual, group[0].symbol
        rest: Extents = {symbol: min(extents) for symbol, extents in self._seen.items()}
        if group[0].kind is not Kind.BATCH:
            rest = {**usual.solution, **{one.symbol: 1 for one in self.study.axes if one.kind is Kind.BATCH}}
        wishes, refusals = {axis.symbol: self._long(axis, rest) for axis in group}, 0
        while refusals <= _MOST_HALVINGS:
            sizing = usual.near({**rest, **wishes})
            if not max(self._seen[first]) < sizing.solution[first] <= 2 * wishes[first]:
                return
            if self.budget.allows(sizing.solution):
                if self._at(sizing) or not self._refusal:
                    return
                refusals += 1
            reached = {symbol: min(wish, sizing.solution[symbol]) for symbol, wish in wishes.items()}
            wishes = {
                symbol: max(1, extent // 2 if self._refusal else extent * 3 // 4)
                for symbol, extent in reached.items()
            }

    def _long(self, axis: OpenAxis, rest: Extents) -> int:
        """The most that the graph allows, if it sets a limit."""
        usual = self.study.usual
        if axis.kind in (Kind.IMAGE, Kind.VOLUME):
            return usual.solution[axis.symbol] * (4 if axis.kind is Kind.IMAGE else 2)
        if (
            usual.shapes.lineage.windowed.get(axis.symbol) == 1
            and usual.solution[axis.symbol] > _LONG[Kind.ROWS]
        ):
            return max(_LONG_SOUND, 2 * usual.solution[axis.symbol])
        most = usual.near({**rest, axis.symbol: _LONGEST}).solution[axis.symbol]
        return most if most < _LONGEST and axis.kind is not Kind.BATCH else _LONG[axis.kind]


def _odd(axis: OpenAxis, usual: int) -> int:
    """Axes with different usual extents stay different."""
    match axis.kind:
        case Kind.BATCH:
            return 3
        case Kind.CHANNELS:
            return usual
        case Kind.PAST | Kind.ROWS:
            return 2 * usual + 9
    return (usual * 3 // 4 if usual > 28 else usual // 2) | 1


def _is_telling(value: Value) -> bool:
    tensors = [tensor for tensor in tensors_of(value) if tensor.size]
    return any(tensor.size == 1 or bool((tensor != tensor.flat[0]).any()) for tensor in tensors)


def _redrawn(example: Example, names: list[str], low: float, high: float, block: int = 1) -> Example:
    """With `block`, neighbours along the last two axes are equal, as they are in a picture of things."""
    inputs = dict(example.inputs)
    for name in names:
        old = np.asarray(inputs[name])
        new = Between(low, high).make(old.shape, old.dtype, derive_seed(GROUP_SEED, name))
        for axis in range(max(2, old.ndim - 2), old.ndim):
            new = np.take(new, np.arange(old.shape[axis]) // block, axis)
        inputs[name] = new
    return replace(example, inputs=inputs)
