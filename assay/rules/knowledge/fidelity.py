"""Evidence that compares this request with its baseline."""

from collections.abc import Collection, Iterator, Mapping

from assay.protocol.findings import Place, quote
from assay.protocol.model.extensions import UnknownRef
from assay.protocol.model.knowledge import Fidelity
from assay.protocol.model.values import TypeFact
from assay.rules.context import Context
from assay.rules.knowledge.evidence import evidence
from assay.rules.registry import Fault, rule


def _comparisons(context: Context) -> Iterator[tuple[Place, Fidelity]]:
    for name, entry in evidence(context):
        if entry.fidelity:
            yield ("knowledge", name, "fidelity"), entry.fidelity


@rule("KNOWLEDGE.FIDELITY_REQUIRED")
def fidelity_evidence_has_its_record(context: Context) -> Iterator[Fault]:
    """Evidence with the purpose baseline_fidelity has a fidelity record, which names both contracts."""
    for name, entry in evidence(context):
        if entry.purpose == "baseline_fidelity" and entry.fidelity is None:
            message = f"{quote(name)} is about fidelity to a baseline, and records no comparison."
            repair = 'Add "fidelity" with both contract digests and the metrics, or change the purpose.'
            yield Fault(("knowledge", name, "fidelity"), message, repair)


@rule("KNOWLEDGE.CURRENT_CONTRACT_MISMATCH")
def fidelity_names_this_contract(context: Context) -> Iterator[Fault]:
    """The current contract of a fidelity record is this request's."""
    for at, fidelity in _comparisons(context):
        if fidelity.current_contract != (own := context.digests.contract):
            message = "The comparison was made on another computation than this request's."
            yield Fault(
                (*at, "current_contract"), message, f"Repeat it on this one, then write {quote(own)}."
            )


@rule("KNOWLEDGE.BASELINE_MISMATCH")
def fidelity_names_the_baseline(context: Context) -> Iterator[Fault]:
    """The baseline contract of a fidelity record is the one that the request's baseline names."""
    for at, fidelity in _comparisons(context):
        if (baseline := context.request.baseline) is None:
            message = "The comparison was made against a baseline, and the request names none."
            repair = f'Add "baseline" to the request, with the contract {quote(fidelity.baseline_contract)}.'
            yield Fault((*at, "baseline_contract"), message, repair)
        elif baseline.contract != fidelity.baseline_contract:
            message = f"The comparison was not made against the request's baseline, {quote(baseline.title)}."
            repair = f'Repeat it against {quote(baseline.contract)}, or correct "baseline".'
            yield Fault((*at, "baseline_contract"), message, repair)


@rule("KNOWLEDGE.FIDELITY_INTERFACE_MISMATCH")
def compared_interfaces_are_the_entrypoints(context: Context) -> Iterator[Fault]:
    """A compared interface lists the inputs and outputs of its entrypoint, with their types, and no weight.

    Ports that hold session state, or have no tensor type, may be left out.
    """
    request = context.request
    for at, fidelity in _comparisons(context):
        for position, interface in enumerate(fidelity.interfaces):
            entrypoint = request.entrypoints.get(interface.current_entrypoint)
            if entrypoint is None or (function := request.functions.get(entrypoint.function)) is None:
                continue
            here, pairs = (*at, "interfaces", position), function.state.values()
            inputs = {name: port.type for name, port in function.inputs.items()}
            yield from _differences((*here, "inputs"), interface.inputs, inputs, {p.read for p in pairs})
            writes = {pair.write for pair in pairs}
            yield from _differences((*here, "outputs"), interface.outputs, function.outputs, writes)


def _differences(
    at: Place, listed: Mapping[str, str], ports: Mapping[str, TypeFact], state: Collection[str | None]
) -> Iterator[Fault]:
    side = str(at[-1]).removesuffix("s")
    for name, stated in listed.items():
        if (declared := ports.get(name)) is None:
            message = f"The entrypoint has no {side} {quote(name)}."
            yield Fault(
                (*at, name), message, "List only the entrypoint's own ports, and none of its weights."
            )
        elif isinstance(declared, str) and declared != stated:
            message = f"The entrypoint's {side} {quote(name)} is {quote(declared)}, not {quote(stated)}."
            yield Fault((*at, name), message, f"Write {quote(declared)}, if that is what was compared.")
        elif not isinstance(declared, str | UnknownRef):
            yield Fault((*at, name), f"The entrypoint's {side} {quote(name)} is no tensor.", "Leave it out.")
    for name, declared in ports.items():
        if name not in listed and name not in state and isinstance(declared, str):
            message = f"The compared interface lacks the entrypoint's {side} {quote(name)}."
            yield Fault(at, message, f"Add {quote(name)}: {quote(declared)}.")
