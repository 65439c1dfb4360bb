"""The calls with which a decoder reads the same tokens at once, and by way of its cache."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from assay.formats.values import Example, Outputs, describe_value
from assay.graph.extents import symbols_of
from assay.runtime.inputs.made_up import names
from assay.runtime.inputs.made_up.preferences import Kind
from assay.runtime.inputs.made_up.sizing import Sizing
from assay.runtime.inputs.probes.study import Extents, Study, is_structural

TOKENS = 6
_SIDE_WORDS = {"past", "present", "new", "next", "in", "out", "input", "output", "cache", "values"}


@dataclass(frozen=True)
class Decoder:
    study: Study
    reading: Sizing
    """That of a call which reads the cache."""
    switch: str | None
    """The input that turns the cache on, in a merged decoder."""

    def without_cache(self, extents: Extents) -> Sizing:
        """A first step: the cache is switched off, or else empty."""
        if self.switch:
            return self.study.usual.near(extents)
        pasts = [axis.symbol for axis in self.study.axes if axis.kind is Kind.PAST]
        pasts += symbols_of(self.reading.decoding.past)
        sizing = self.reading.near({**extents, **dict.fromkeys(pasts, 1)})
        # The solver knows no extent of 0, so the past is taken from what it found.
        past = sizing.number(sizing.decoding.past) or 0
        totals = {name: sizing.solution[name] - past for name in symbols_of(*sizing.decoding.masks)}
        return sizing.forced({**totals, **dict.fromkeys(pasts, 0)})

    def whole(self, own: Example) -> Example:
        return self.study.example(self.without_cache(self._extents(TOKENS)), own)

    def prefix(self, whole: Example) -> Example:
        """All but the last token."""
        return self._part(self.without_cache(self._extents(TOKENS - 1)), whole, slice(-1))

    def last_step(self, whole: Example, outputs: Outputs) -> Example | None:
        """The last token, with the cache that the `outputs` of the prefix hold. None if they hold none."""
        pasts = dict.fromkeys(symbols_of(self.reading.decoding.past), TOKENS - 1)
        step = self._part(self.reading.near({**self._extents(1), **pasts}), whole, slice(-1, None))
        caches = {name: outputs[output] for name, output in self.presents(outputs).items()}
        own = [name for name in self._caches if name not in names.ENCODER]
        if not all(describe_value(caches.get(name)) == describe_value(step.inputs[name]) for name in own):
            return None
        return replace(step, inputs={**step.inputs, **caches})

    def presents(self, outputs: Collection[str]) -> dict[str, str]:
        """The output that renews each cache: by what is left of their names, or else by their order."""
        renewing = [name for name in outputs if name in names.PRESENT] or list(outputs)[-len(self._caches) :]
        by_words = {_stem(name): name for name in renewing}
        named = {name: by_words[_stem(name)] for name in self._caches if _stem(name) in by_words}
        is_clear = len(set(named.values())) == len(renewing) or len(renewing) != len(self._caches)
        return named if is_clear else dict(zip(self._caches, renewing, strict=True))

    @property
    def _caches(self) -> list[str]:
        plans = self.study.plans.items()
        return [name for name, plan in plans if name in names.CACHE and len(plan.shape) >= 3]

    def _extents(self, tokens: int) -> dict[str, int]:
        rows = {axis.symbol: 1 for axis in self.study.axes if axis.kind is Kind.BATCH}
        current = symbols_of(self.reading.decoding.current or 0)
        return {**self.study.usual.solution, **rows, **dict.fromkeys(current, tokens)}

    def _part(self, sizing: Sizing, whole: Example, tokens: slice) -> Example:
        part = self.study.example(sizing, replace(whole, made_up=True))
        inputs = dict(part.inputs)
        for name, plan in self.study.plans.items():
            value, shape = whole.inputs[name], self.study.usual.inputs[plan.subject.port]
            if is_structural(plan, self.study.usual) or not isinstance(value, np.ndarray):
                continue
            if shape[1:2] == (sizing.decoding.current,) and name not in self._caches:
                inputs[name] = np.ascontiguousarray(value[:, tokens])
            elif describe_value(value) == describe_value(inputs[name]):
                inputs[name] = value
        return replace(part, inputs=inputs)


def find_decoder(study: Study) -> Decoder | None:
    """None unless the model has a cache that grows, and takes any number of new tokens."""
    switch = next((name for name in study.plans if name in names.CACHE_SWITCH), None)
    if study.usual.decoding.current is None or isinstance(study.usual.decoding.current, int):
        return None
    reading = study.switched({switch: 1}) if switch else study.usual
    return Decoder(study, reading, switch) if symbols_of(reading.decoding.past) else None


def _stem(name: str) -> tuple[str, ...]:
    """`past_key_values.0.key` and `present.0.key` both give 0 and key."""
    spelled = " ".join(names.words(name)).replace("key values", "")
    return tuple(word for word in spelled.split() if word not in _SIDE_WORDS)
