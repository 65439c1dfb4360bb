"""The VALUES family: every value domain leaves some tensor possible."""

from collections.abc import Iterator, Mapping
from typing import Any

from assay.protocol.findings import Place
from assay.protocol.model.values import TypeFact, ValueDomain, WeightPort
from assay.protocol.spans import Span
from assay.rules.context import Context
from assay.rules.functions.state import slot_uses
from assay.rules.proofs.signatures import signatures
from assay.rules.registry import Fault, rule
from assay.rules.value_sets import domain_flaw


@rule("VALUES.DOMAIN_INVALID")
def domains_can_be_met(context: Context) -> Iterator[Fault]:
    """Some tensor of the declared type lies within the bounds, and has as many distinct values as stated."""
    for name, signature in signatures(context).items():
        function, at = signature.function, ("functions", name)
        for key, port in function.inputs.items():
            yield from _judged((*at, "inputs", key), port.type, port.domain, signature.spans)
        written = context.written["functions"][name].get("weights", {})
        yield from _weight_faults((*at, "weights"), function.weights, written, signature.spans)
    yield from _weight_faults(("weights",), context.request.weights, context.written.get("weights", {}), {})
    for name, slot in context.request.state.items():
        # A slot has no type but that of the ports that read and write it.
        at, ports = ("state", name), slot_uses(context).get(name, ())
        faults = (_judged(at, port.type, slot.domain, port.signature.spans) for port in ports)
        yield from _judged(at, None, slot.domain, {}) or next(filter(None, faults), [])


def _weight_faults(
    at: Place, weights: Mapping[str, WeightPort], written: dict[str, Any], spans: Mapping[str, Span]
) -> Iterator[Fault]:
    # A lifted port is a copy of the callee's, which has been judged.
    for key in (key for key in weights if key in written):
        holder = key if "domain" in written[key] else "*"
        yield from _judged((*at, holder), weights[key].type, weights[key].domain, spans)


def _judged(
    at: Place, stated: TypeFact | None, domain: ValueDomain, spans: Mapping[str, Span]
) -> list[Fault]:
    flaw = domain_flaw(stated, domain, spans)
    return [Fault((*at, "domain"), *flaw)] if flaw else []
