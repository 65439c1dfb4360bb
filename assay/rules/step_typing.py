"""Follow types through each steps body, binding every callee's symbols to the caller's extents."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from assay.errors import InvalidModelError
from assay.protocol.dimensions import symbols_of
from assay.protocol.findings import Place, quote
from assay.protocol.model.bodies import ConstantRef, InputRef, ParentWeight, ValueRef
from assay.protocol.model.values import TypeFact
from assay.protocol.spans import ANY_EXTENT, Span
from assay.protocol.steps import ordered_steps
from assay.protocol.tensor_types import parse_type
from assay.rules.compositions import Call, Composition, compositions
from assay.rules.constraints.reading import function_constraints
from assay.rules.context import Context, derived
from assay.rules.proofs.fitting import Extent, Misfit, Receiver, Typed, own_symbol, standalone, typed
from assay.rules.proofs.polynomials import Polynomial, TooLargeError
from assay.rules.proofs.signatures import Signature, signatures


@dataclass
class StepTyping:
    values: list[tuple[Place, str, Misfit]] = field(default_factory=list)
    """Each value that does not fit, with its destination in words."""
    weights: dict[Place, Misfit] = field(default_factory=dict)
    extents: list[tuple[Call, dict[str, Span]]] = field(default_factory=list)
    """For each call whose sums can hold, what the step leaves of the callee's ranges."""


@derived
def step_typing(context: Context) -> StepTyping:
    found = StepTyping()
    for owner in compositions(context):
        _Body(context, owner, found).follow()
    return found


class _Body:
    def __init__(self, context: Context, owner: Composition, found: StepTyping) -> None:
        self._request, self._owner, self._found = context.request, owner, found
        self._signatures = signatures(context)
        self._own = self._signatures[owner.name]
        self._facts, _ = self._own.facts()
        for statement in function_constraints(context)[owner.name].sound:
            self._facts.admit(statement.condition)
        self._results: dict[tuple[str, str], Typed] = {}

    def follow(self) -> None:
        order = list(self._owner.calls)
        # Within a cycle some sources are not typed yet, and those go unjudged.
        with suppress(InvalidModelError):
            order = ordered_steps(self._owner.body)
        for name in filter(self._owner.calls.__contains__, order):
            self._call(name, self._owner.calls[name])
        self._outputs()

    def _call(self, name: str, call: Call) -> None:
        callee = self._signatures[call.step.call]
        receiver = Receiver(callee.spans, self._facts.proves_equal)
        for port, declared in sorted(call.callee.inputs.items()):
            value = self._value(call.step.inputs.get(port))
            if value and (misfit := receiver.receive(value, declared.type)):
                words = f"the input {quote(port)} of {quote(call.step.call)}"
                self._found.values.append(((*call.at, "inputs", port), words, misfit))
        for port, slot in sorted(call.callee.weights.items()):
            value = self._weight(call.step.weights.get(port))
            if value and (misfit := receiver.receive(value, slot.type)):
                self._found.weights[*call.at, "weights", port] = misfit
        self._check_sums(call, callee, receiver.bound)
        result = partial(_result_extent, name, callee, receiver.bound)
        for port, stated in call.callee.outputs.items():
            self._results[name, port] = typed(stated, result, f"step {name} output {port}")

    def _check_sums(self, call: Call, callee: Signature, bound: dict[str, Extent]) -> None:
        """The caller need not restate a sum of the callee, but may not rule it out."""
        narrowed = {
            symbol: span
            for symbol, extent in bound.items()
            if extent.span and (span := extent.span & callee.spans.get(symbol, extent.span))
        }
        _, conflicts = callee.facts(narrowed)
        for symbol, reach in conflicts.items():
            due = narrowed.get(symbol, callee.spans[symbol])
            cause = f"{callee.spell_sum(symbol)} is {reach} here, and must equal {symbol}, which is {due}"
            misfit = Misfit(cause, "Pass extents that add up, or correct the callee's sum.")
            self._found.values.append(((*call.at, "inputs"), f"the sums of {quote(call.step.call)}", misfit))
        if not conflicts:
            self._found.extents.append((call, narrowed))

    def _outputs(self) -> None:
        """A symbol of an input or a weight is bound already. Any other takes the extent that reaches it."""
        function = self._owner.function
        receiver = Receiver(self._own.spans, self._facts.proves_equal)
        for symbol in self._own.given_symbols:
            if extent := self._symbol(symbol):
                receiver.bound[symbol] = extent
        for port, declared in sorted(function.outputs.items()):
            value = self._value(self._owner.body.outputs.get(port))
            if value is None:
                continue
            misfit = receiver.receive(value, declared) or self._shared_symbol(value, declared, receiver)
            if misfit := misfit or self._unmet_sum(declared, receiver):
                at = (*self._owner.at, "outputs", port)
                self._found.values.append((at, f"the output {quote(port)}", misfit))

    def _shared_symbol(self, value: Typed, declared: TypeFact, receiver: Receiver) -> Misfit | None:
        """A new symbol stands for one step, even where the sums show that two steps agree."""
        shape = parse_type(declared).shape if isinstance(declared, str) else ()
        for extent, symbol in zip(value.extents, shape, strict=False):
            first = receiver.bound.get(str(symbol))
            if first and first.step and extent and extent.step not in (None, first.step):
                if first.span and first.span.fixed is not None:
                    continue
                cause = f"{symbol} already stands for {first.label}"
                return Misfit(cause, f"Declare another symbol for {extent.label}.")
        return None

    def _unmet_sum(self, declared: TypeFact, receiver: Receiver) -> Misfit | None:
        """A sum that the function declares for a new symbol is a promise, which its steps must keep."""
        for symbol in symbols_of(declared):
            extent, total = receiver.bound.get(symbol), _added(self._own, symbol, receiver.bound)
            if extent and total and symbol not in self._own.given_symbols:
                if self._facts.proves_equal(extent.value, total):
                    continue
                cause = f"nothing shows that {extent.label} equals {self._own.spell_sum(symbol)}"
                return Misfit(cause, "Declare the same sum in the called function.", certain=False)
        return None

    def _symbol(self, name: str) -> Extent | None:
        return own_symbol(self._own, name, self._facts.symbol(name))

    def _value(self, source: ValueRef | None) -> Typed | None:
        if isinstance(source, InputRef):
            port = self._owner.function.inputs.get(source.input)
            return typed(port.type, self._symbol, f"input {source.input}") if port else None
        if isinstance(source, ConstantRef):
            constant = self._request.constants.get(source.constant)
            return standalone(constant.type) if constant else None
        return self._results.get((source.step, source.output)) if source else None

    def _weight(self, source: str | ParentWeight | None) -> Typed | None:
        if isinstance(source, ParentWeight):
            port = self._owner.function.weights.get(source.port)
            return typed(port.type, self._symbol, f"weight {source.port}") if port else None
        slot = self._request.weights.get(source) if source else None
        return standalone(slot.type) if slot else None


def _result_extent(step: str, callee: Signature, bound: dict[str, Extent], symbol: str) -> Extent | None:
    """What a symbol in a callee's output is to the caller."""
    if symbol in callee.given_symbols:
        return bound.get(symbol)
    label = f"{symbol} of the step {quote(step)}"
    extent = own_symbol(callee, symbol, _added(callee, symbol, bound) or Polynomial.variable(label))
    return extent and replace(extent, label=label, step=step)


def _added(signature: Signature, symbol: str, bound: dict[str, Extent]) -> Polynomial | None:
    """The symbol's sum in the caller's terms, if it has one whose members are all bound or fixed."""
    parts = []
    for term in signature.addends.get(symbol, ()):
        if term in bound:
            parts.append(bound[term].value)
        elif (fixed := signature.spans.get(term, ANY_EXTENT).fixed) is not None:
            parts.append(Polynomial.number(fixed))
        else:
            return None
    with suppress(TooLargeError):
        return Polynomial.total(parts) if parts else None
    return None
