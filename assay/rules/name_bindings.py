"""A map that must have an entry for each of some names, and for nothing else."""

from collections.abc import Collection, Iterator

from assay.protocol.findings import Place, Speller, quote, quote_all
from assay.rules.registry import Fault


def binding_faults(
    at: Place, bound: Collection[str], due: Collection[str], what: str, how: str, speller: Speller
) -> Iterator[Fault]:
    """`what` completes "X is not ...", and `how` says how to bind a name. A misspelling is one fault."""
    unbound = {name: None for name in due if name not in bound}
    strays = [name for name in bound if name not in due]
    for name in strays:
        meant = next(iter(unbound)) if len(strays) == len(unbound) == 1 else speller.closest(name, unbound)
        unbound.pop(meant or "", None)
        repair = f"Did you mean {quote(meant)}? Rename the entry." if meant else "Remove the entry."
        yield Fault((*at, name), f"{quote(name)} is not {what}.", repair)
    if unbound:
        each = "each " if len(unbound) > 1 else ""
        yield Fault(at, f"Nothing is bound to {quote_all(unbound)}, {each}{what}.", how)
