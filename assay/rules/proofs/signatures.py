"""Each function's dimensions, made ready for proofs."""

from collections.abc import Mapping
from functools import cached_property
from graphlib import TopologicalSorter

from assay.protocol.constraints import Vocabulary, function_vocabulary
from assay.protocol.dimensions import addends, declared_span, given_types, symbols_of
from assay.protocol.model.functions import Function
from assay.protocol.spans import Span
from assay.rules.context import Context, derived
from assay.rules.cycles import knots
from assay.rules.proofs.facts import Facts
from assay.rules.proofs.search import Effort


class Signature:
    """A dimension or a sum that is at fault is left out, so that nothing else is judged by it."""

    def __init__(self, function: Function, effort: Effort) -> None:
        self.function = function
        self._effort = effort
        declared = {name: declared_span(dimension) for name, dimension in function.dimensions.items()}
        self.spans: dict[str, Span] = {name: span for name, span in declared.items() if span}
        self.addends = {name: addends(dimension) for name, dimension in function.dimensions.items()}
        self._sums = self._sound_sums()
        self.conflicts = self._apply_sums(Facts(self.vocabulary, self.spans, effort))
        """Each dimension that cannot equal its sum, with what the sum can be."""
        self._sums = [name for name in self._sums if name not in self.conflicts]

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return function_vocabulary(self.function)

    @cached_property
    def given_symbols(self) -> set[str]:
        """Those that an input or a weight has, and so a caller binds."""
        return {symbol for stated in given_types(self.function).values() for symbol in symbols_of(stated)}

    def is_faulty(self, symbol: str) -> bool:
        return symbol in self.function.dimensions and symbol not in self.spans

    def facts(
        self, narrowed: Mapping[str, Span] | None = None, vocabulary: Vocabulary | None = None
    ) -> tuple[Facts, dict[str, Span]]:
        """Fresh facts for the calls that have these narrower extents, and the sums that they break."""
        facts = Facts(vocabulary or self.vocabulary, {**self.spans, **(narrowed or {})}, self._effort)
        return facts, self._apply_sums(facts)

    def spell_sum(self, name: str) -> str:
        return " + ".join(self.addends[name])

    def _sound_sums(self) -> list[str]:
        cyclic = {name for knot in knots(self.addends) for name in knot}
        sums = {
            name: terms
            for name, terms in sorted(self.addends.items())
            if terms and name not in cyclic and self.spans.keys() >= {name, *terms}
        }
        return [name for name in TopologicalSorter(sums).static_order() if name in sums]

    def _apply_sums(self, facts: Facts) -> dict[str, Span]:
        broken = (name for name in self._sums if not facts.add_sum(name, self.addends[name]))
        return {name: facts.sum_reach(self.addends[name]) for name in broken}


@derived
def effort(context: Context) -> Effort:
    return Effort()


@derived
def signatures(context: Context) -> dict[str, Signature]:
    functions = context.request.functions
    return {name: Signature(function, effort(context)) for name, function in functions.items()}
