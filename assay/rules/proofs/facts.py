"""What is known of the calls of one function, and what follows from it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import reduce
from operator import add, mul

from assay.protocol.constraints import Vocabulary
from assay.protocol.expressions import And, Axis, Comparison, Condition, Name, Not, Product, Rank, Sum, Term
from assay.protocol.spans import ANY_EXTENT, Span
from assay.protocol.tensor_types import parse_type
from assay.rules.proofs.polynomials import Polynomial, TooLargeError
from assay.rules.proofs.search import Claim, Effort, all_of, any_of, impossible, variables_of, within
from assay.rules.value_sets import value_set

_OPPOSITES = {"==": "!=", "!=": "==", "<": ">=", ">=": "<", ">": "<=", "<=": ">"}
_ANY_INTEGER = Span(-(2**63), 2**64 - 1, 1)


class Facts:
    def __init__(self, vocabulary: Vocabulary, spans: Mapping[str, Span], effort: Effort) -> None:
        self.vocabulary = vocabulary
        self._spans = dict(spans)
        self._effort = effort
        self._sums: dict[str, Polynomial] = {}
        self._assumed: list[Claim] = []
        self._mentions: dict[str, list[int]] = defaultdict(list)

    def span(self, symbol: str) -> Span:
        return self._spans.get(symbol, ANY_EXTENT)

    def sum_reach(self, addends: Iterable[str]) -> Span:
        return reduce(add, map(self.span, addends))

    def add_sum(self, total: str, addends: list[str]) -> bool:
        """False, and nothing is added, when the sum cannot hold. Addends come before their totals."""
        if (span := self.span(total) & self.sum_reach(addends)) is None:
            return False
        with suppress(TooLargeError):
            value = Polynomial.total(map(self.symbol, addends))
            claim = within(value, span.__and__, self.span)
            if self._refuted([claim]):
                return False
            self._sums[total] = value
            self._assume(claim)
        self._spans[total] = span
        return True

    def admit(self, condition: Condition) -> bool:
        """Assume the condition from here on. False, and it is not assumed, when it cannot hold."""
        claim = self._claim(condition, True)
        if self._refuted([claim]):
            return False
        self._assume(claim)
        return True

    def proves(self, condition: Condition) -> bool:
        return self._refuted([self._claim(condition, False)])

    def refutes(self, condition: Condition) -> bool:
        return self._refuted([self._claim(condition, True)])

    def proves_equal(self, one: Polynomial, other: Polynomial) -> bool:
        with suppress(TooLargeError):
            return one == other or self._refuted([self._compared("!=", one - other)])
        return False

    def reach(self, term: Term) -> Span | None:
        """What the term can be by the types and the extents alone. None when it is too large to tell."""
        with suppress(TooLargeError):
            return self._value(term).reach(self.span)
        return None

    def symbol(self, name: str) -> Polynomial:
        if (fixed := self.span(name).fixed) is not None:
            return Polynomial.number(fixed)
        return self._sums.get(name) or Polynomial.variable(name)

    def _assume(self, claim: Claim) -> None:
        for name in set(variables_of(claim)):
            self._mentions[name].append(len(self._assumed))
        self._assumed.append(claim)

    def _refuted(self, claims: list[Claim]) -> bool:
        """The search gets only the assumptions that share a variable with the claims, however indirectly."""
        self._effort.start_question()
        names: set[str] = set()
        taken: set[int] = set()
        for claim in claims:
            for name in sorted(set(variables_of(claim)) - names):
                names.add(name)
                if not self._effort.spend(len(self._mentions[name])):
                    return False
                claims += (self._assumed[index] for index in self._mentions[name] if index not in taken)
                taken.update(self._mentions[name])
        return impossible(claims, self.span, self._effort)

    def _claim(self, condition: Condition, truth: bool) -> Claim:
        if isinstance(condition, Not):
            return self._claim(condition.parts[0], not truth)
        if not isinstance(condition, Comparison):
            join = all_of if isinstance(condition, And) == truth else any_of
            return join(self._claim(part, truth) for part in condition.parts)
        try:
            left, right = map(self._value, condition.parts)
            return self._compared(
                condition.operator if truth else _OPPOSITES[condition.operator], left - right
            )
        except TooLargeError:
            # To claim nothing, for the comparison and for its opposite, refutes neither.
            return True

    def _compared(self, operator: str, difference: Polynomial) -> Claim:
        if operator == "!=":
            return any_of(self._compared(side, difference) for side in "<>")

        def allowed(reach: Span) -> Span | None:
            low = {"==": 0, ">=": 0, ">": 1}.get(operator, reach.low)
            return reach.clipped(low, {"==": 0, "<=": 0, "<": -1}.get(operator, reach.high))

        return within(difference, allowed, self.span)

    def _value(self, term: Term) -> Polynomial:
        match term:
            case Sum(parts):
                return Polynomial.total(map(self._value, parts))
            case Product(parts):
                return reduce(mul, map(self._value, parts))
            case Name(name):
                if name not in self.vocabulary.symbols:
                    self._spans.setdefault(name, self._scalar_span(name))
                return self.symbol(name)
            case Rank(name):
                shape = self._shape(name)
                return self.symbol(f"rank({name})") if shape is None else Polynomial.number(len(shape))
            case Axis(name, axis):
                return self._extent(name, axis)
            case _:
                return Polynomial.number(term)

    def _extent(self, port: str, axis: int) -> Polynomial:
        shape = self._shape(port)
        extent = shape[axis] if shape else "?"
        if isinstance(extent, int):
            return Polynomial.number(extent)
        return self.symbol(
            f"{port}.shape[{axis % len(shape) if shape else axis}]" if extent == "?" else extent
        )

    def _shape(self, port: str) -> tuple[int | str, ...] | None:
        stated = self.vocabulary.ports.get(port)
        return parse_type(stated).shape if isinstance(stated, str) else None

    def _scalar_span(self, name: str) -> Span:
        port = self.vocabulary.inputs[name]
        return value_set(port.type, port.domain).integers or _ANY_INTEGER
