"""What points at a knowledge entry, and what an entry points at."""

from collections.abc import Iterator
from typing import Any

from assay.protocol.findings import pointer, quote, quote_all
from assay.protocol.model.knowledge import Unknown
from assay.protocol.pointers import follow, split_pointer
from assay.rules.context import Context
from assay.rules.cycles import cycles, route
from assay.rules.knowledge.gaps import gaps
from assay.rules.registry import Fault, rule
from assay.text import counted


@rule("KNOWLEDGE.REFERENCE_INVALID")
def gaps_name_unknown_facts(context: Context) -> Iterator[Fault]:
    """An inline unknown, a missing body and an incomplete source name unknowns whose purpose is fact."""
    knowledge = context.request.knowledge
    for at, name in gaps(context):
        if (entry := knowledge.get(name)) is None:
            repair = f'{context.speller.hint(name, knowledge)}Add an "unknown" entry with the purpose "fact".'
            yield Fault(at, f'"knowledge" has no entry {quote(name)}.', repair)
        elif not isinstance(entry, Unknown):
            message = f"{quote(name)} is {entry.kind} evidence, and not an open question."
            yield Fault(at, message, 'Name an entry of kind "unknown", or state the fact here.')
        elif entry.purpose != "fact":
            message = f"The unknown {quote(name)} has the purpose {quote(entry.purpose)}."
            yield Fault(at, message, 'Give it the purpose "fact", or name another entry.')


@rule("KNOWLEDGE.DEPENDENCY_CYCLE")
def knowledge_is_acyclic(context: Context) -> Iterator[Fault]:
    """No knowledge entry depends on itself, directly or through others."""
    for cycle in cycles({name: entry.depends_on for name, entry in context.request.knowledge.items()}):
        message = f"These entries rest on each other: {route(cycle)}."
        yield Fault(("knowledge", cycle[0], "depends_on"), message, "Remove one of the dependencies.")


@rule("KNOWLEDGE.SUBJECT_NOT_FOUND")
def subjects_exist(context: Context) -> Iterator[Fault]:
    """Each subject points into the elaborated request, or into a graph document as /objects/FILE/..."""
    for name, entry in context.request.knowledge.items():
        for position, subject in enumerate(entry.subjects):
            steps = split_pointer(subject)
            explain = _missing_in_graph if steps[:1] == ("objects",) else _missing_in_request
            if absence := explain(steps, context):
                cause, repair = absence
                message = f"The subject {quote(subject)} points at nothing: {cause}."
                yield Fault(("knowledge", name, "subjects", position), message, repair)


def _missing_in_request(steps: tuple[str, ...], context: Context) -> tuple[str, str] | None:
    if steps[:1] == ("graph",):
        return "it is not a place in the request", 'Point at a node as "/objects/FILE/graph/nodes/INDEX".'
    return _missing_step(context.elaborated, steps, context)


def _missing_in_graph(steps: tuple[str, ...], context: Context) -> tuple[str, str] | None:
    graphs = dict.fromkeys(use.body.graph for use in context.graph_functions)
    if len(steps) < 2 or steps[1] not in graphs:
        known = f"Name one of {quote_all(graphs, 6)} after /objects. " if graphs else ""
        return "it names no graph of this request", f'{known}Point at any other file as "/files/NAME".'
    # A graph that is stored elsewhere, or is unreadable, cannot be looked into.
    if steps[1] not in context.graphs:
        return None
    return _missing_step({"objects": context.workload.documents}, steps, context)


def _missing_step(document: Any, steps: tuple[str, ...], context: Context) -> tuple[str, str] | None:
    taken, reached = follow(document, steps)
    if taken == len(steps):
        return None
    holder = quote(pointer(steps[:taken])) if taken else "the request"
    if isinstance(reached, dict):
        hint = context.speller.hint(steps[taken], reached)
        return f"{holder} has no key {quote(steps[taken])}", f"{hint}Correct the pointer, or remove it."
    if isinstance(reached, list):
        return f"{holder} has {counted(len(reached), 'item')}", "Give an index, counting from 0."
    return f"{holder} has no parts", "End the pointer there."
