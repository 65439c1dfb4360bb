"""Show that claims cannot all hold, by trying each alternative and halving ranges until none is left.

The answer errs one way only: when the work runs out, nothing is shown.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

from assay.protocol.spans import Span
from assay.rules.proofs.polynomials import Polynomial

_WORK_PER_CHECK = 300_000
_MOST_PER_QUESTION = 20_000
_LEAST_PER_QUESTION = 60


@dataclass(frozen=True)
class Within:
    core: Polynomial
    span: Span


@dataclass(frozen=True)
class AllOf:
    claims: tuple[Claim, ...]


@dataclass(frozen=True)
class AnyOf:
    claims: tuple[Claim, ...]


Claim: TypeAlias = bool | Within | AllOf | AnyOf
SpanOf: TypeAlias = Callable[[str], Span]
_Bounds: TypeAlias = dict[Polynomial, Span]
_Case: TypeAlias = tuple[_Bounds, tuple[Claim, ...]]


class Effort:
    """The work left to a check, counted in steps so that every machine gives the same answers."""

    def __init__(self) -> None:
        self._check_left = _WORK_PER_CHECK
        self._question_left = 0

    def start_question(self) -> None:
        self._question_left = max(_LEAST_PER_QUESTION, min(_MOST_PER_QUESTION, self._check_left))

    def spend(self, steps: int) -> bool:
        """Whether the question may go on."""
        self._check_left -= steps
        self._question_left -= steps
        return self._question_left >= 0


def within(value: Polynomial, allowed: Callable[[Span], Span | None], span_of: SpanOf) -> Claim:
    """That the value lies in the part of its reach that `allowed` picks."""
    reach = value.reach(span_of)
    span = allowed(reach)
    if span is None or span == reach:
        return span is not None
    scale, core, offset = value.factored()
    low, high = sorted(((span.low - offset) // scale, (span.high - offset) // scale))
    return Within(core, Span(low, high, span.step // abs(scale)))


def all_of(claims: Iterable[Claim]) -> Claim:
    undecided = tuple(claim for claim in claims if claim is not True)
    return False if False in undecided else AllOf(undecided) if undecided else True


def any_of(claims: Iterable[Claim]) -> Claim:
    undecided = tuple(claim for claim in claims if claim is not False)
    return True if True in undecided else AnyOf(undecided) if undecided else False


def variables_of(claim: Claim) -> Iterator[str]:
    if isinstance(claim, Within):
        yield from claim.core.variables
    elif not isinstance(claim, bool):
        for part in claim.claims:
            yield from variables_of(part)


def impossible(claims: Iterable[Claim], span_of: SpanOf, effort: Effort) -> bool:
    cases: list[_Case] = [({}, tuple(claims))]
    while cases:
        bounds, pending = cases.pop()
        bounds, choices = dict(bounds), list[AnyOf]()
        consistent = all(_absorb(claim, bounds, choices) for claim in pending)
        if not effort.spend(len(pending) + sum(len(core.terms) for core in bounds)):
            return False
        if not consistent:
            continue
        narrowed = _narrowed(bounds, span_of)
        reaches = {core: core.reach(narrowed) for core in bounds}
        if any(reach & bounds[core] is None for core, reach in reaches.items()):
            continue
        if choices:
            cases += ((bounds, (option, *choices[1:])) for option in choices[0].claims)
            continue
        unsettled = [name for core in bounds if not reaches[core] <= bounds[core] for name in core.variables]
        if not unsettled:
            return False
        cases += ((bounds, (half,)) for half in _halves(unsettled, narrowed))
    return True


def _absorb(claim: Claim, bounds: _Bounds, choices: list[AnyOf]) -> bool:
    """False on a contradiction."""
    match claim:
        case Within(core, span):
            shared = bounds.get(core, span) & span
            bounds[core] = shared or span
            return shared is not None
        case AllOf(claims):
            return all(_absorb(part, bounds, choices) for part in claims)
        case AnyOf():
            choices.append(claim)
            return True
        case _:
            return claim


def _narrowed(bounds: _Bounds, span_of: SpanOf) -> SpanOf:
    return lambda name: bounds.get(Polynomial.variable(name)) or span_of(name)


def _halves(names: list[str], span_of: SpanOf) -> Iterator[Within]:
    """Of the widest variable. The lower half comes last, and so is tried first."""
    name = max(names, key=lambda name: span_of(name).high - span_of(name).low)
    span = span_of(name)
    middle = (span.low + span.high) // 2
    for half in filter(None, (span.clipped(middle + 1, span.high), span.clipped(span.low, middle))):
        yield Within(Polynomial.variable(name), half)
