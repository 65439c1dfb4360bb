"""Each example together with the function that it calls, and the extents that it leaves possible."""

from dataclasses import dataclass
from functools import cached_property

from assay.protocol.dimensions import stated_bounds
from assay.protocol.findings import Place
from assay.protocol.model.examples import Example
from assay.protocol.model.functions import Entrypoint, Function
from assay.protocol.spans import Span
from assay.rules.context import Context, derived
from assay.rules.proofs.signatures import Signature, signatures


@dataclass(frozen=True)
class Situation:
    name: str
    example: Example
    entrypoint: Entrypoint
    signature: Signature

    @property
    def at(self) -> Place:
        return ("examples", self.name)

    @property
    def function(self) -> Function:
        return self.signature.function

    @cached_property
    def narrowed(self) -> dict[str, Span]:
        """The bindings that select some of a declared range, and nothing beyond its ends."""
        found = {}
        for symbol, stated in self.example.dimensions.items():
            low, high = stated_bounds(stated)
            declared, span = self.function.dimensions.get(symbol), self.signature.spans.get(symbol)
            if (
                declared
                and span
                and declared.min <= low
                and high <= declared.max
                and (part := span.clipped(low, high))
            ):
                found[symbol] = part
        return found

    @cached_property
    def spans(self) -> dict[str, Span]:
        """Of every declared dimension, as far as the bindings and the sums narrow it."""
        facts, _ = self.signature.facts(self.narrowed)
        return {symbol: facts.span(symbol) for symbol in self.signature.spans}


@derived
def situations(context: Context) -> list[Situation]:
    """Without the examples that reach no function."""
    found = []
    for name, example in context.request.examples.items():
        entrypoint = context.request.entrypoints.get(example.entrypoint)
        if entrypoint and (signature := signatures(context).get(entrypoint.function)):
            found.append(Situation(name, example, entrypoint, signature))
    return found
