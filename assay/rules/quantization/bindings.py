"""The names under which stored tensors are found, and the example sources that hold the private ones."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from assay.protocol.example_values import weight_supplies
from assay.protocol.findings import Place, pointer, quote
from assay.protocol.model.examples import PORT_GROUP, SLOT_GROUP, Example
from assay.protocol.model.quantization import FileTensor, LocalTensor
from assay.protocol.model.sources import LocalSource, NoSource, ValueSource
from assay.protocol.overlays import Stored
from assay.protocol.steps import reached_functions
from assay.protocol.structure import UncheckableError
from assay.protocol.weight_names import Weight
from assay.rules.context import Context, derived
from assay.rules.quantization.entries import Entry, entries
from assay.rules.quantization.suppliers import ports_behind
from assay.rules.registry import Fault, rule


class Need(NamedTuple):
    """An entry with private tensors, and the source that one example gives it."""

    entry: Entry
    source: ValueSource
    at: Place


def _private_tensors(entry: Entry) -> list[tuple[str, Stored]]:
    stored = entry.stored.values()
    return [(each.tensor.binding, each) for each in stored if isinstance(each.tensor, LocalTensor)]


@derived
def _needs(context: Context) -> dict[str, list[Need]]:
    """By example."""
    private = [entry for entry in entries(context) if _private_tensors(entry)]
    found = {}
    for name, example in context.request.examples.items() if private else ():
        with suppress(UncheckableError):
            found[name] = list(_needs_of(name, example, private, context))
    return found


def _needs_of(name: str, example: Example, private: list[Entry], context: Context) -> Iterator[Need]:
    request = context.request
    weights = {Weight(entry.function_name, entry.name): entry for entry in private if entry.is_weight}
    behind = ports_behind(context, example.entrypoint)
    for weight, supply in weight_supplies(request, example).items():
        at = ("examples", name, *(supply.at or ()), "source")
        yield from (
            Need(weights[port], supply.binding.source, at) for port in behind[weight] if port in weights
        )
    # A value is no weight and has no source of its own, so only a group can hold its tensors.
    groups = [key for key in (PORT_GROUP, SLOT_GROUP) if key in example.weights]
    local = [key for key in groups if isinstance(example.weights[key].source, LocalSource)]
    for key in (local or groups)[:1]:
        reached = set(
            reached_functions(request.functions, [request.entrypoints[example.entrypoint].function])
        )
        for entry in private:
            if not entry.is_weight and entry.function_name in reached:
                yield Need(entry, example.weights[key].source, ("examples", name, "weights", key, "source"))


@rule("QUANTIZATION.SOURCE_INVALID")
def private_tensors_have_a_local_source(context: Context) -> Iterator[Fault]:
    """Where an overlay has local tensors, an example gives their weight a local source, or none."""
    for needs in _needs(context).values():
        unmet = {need.at: need for need in needs[::-1] if not isinstance(need.source, LocalSource | NoSource)}
        for entry, source, at in reversed(unmet.values()):
            subject = f"{quote(entry.name)} in {quote(entry.function_name)}"
            message = f"A {source.kind} source cannot supply the local quantization tensors of {subject}."
            yield Fault(at, message, "Use a local source that holds them, or publish them in a tensor file.")


@rule("QUANTIZATION.BINDING_CONFLICT")
def each_tensor_has_one_role_and_type(context: Context) -> Iterator[Fault]:
    """Entries that name one stored tensor agree on its role and its type.

    Local tensors of two entries are one when an example gives them the same full binding.
    """
    clashes: dict[Place, Fault] = {}
    for uses in _namespaces(context):
        first: dict[str, Stored] = {}
        for name, use in uses:
            earlier = first.setdefault(name, use)
            if (earlier.role, earlier.tensor.type) != (use.role, use.tensor.type):
                clashes.setdefault(max(earlier.at, use.at), _clash(name, earlier, use))
    yield from clashes.values()


def _namespaces(context: Context) -> Iterator[Iterable[tuple[str, Stored]]]:
    """Groups of uses within which one name means one tensor."""
    stored = [use for entry in entries(context) for use in entry.stored.values()]
    yield [
        (f"{use.tensor.file}/{use.tensor.tensor}", use)
        for use in stored
        if isinstance(use.tensor, FileTensor)
    ]
    yield from map(_private_tensors, entries(context))
    with suppress(UncheckableError):
        for needs in _needs(context).values():
            yield [
                (f"{source.binding}.{binding}", use)
                for entry, source, _ in needs
                if isinstance(source, LocalSource)
                for binding, use in _private_tensors(entry)
            ]


def _clash(name: str, earlier: Stored, use: Stored) -> Fault:
    here, there = (f"the {each.role} {quote(each.tensor.type)}" for each in (use, earlier))
    message = f"The tensor {quote(name)} is {here} here, and {there} at {pointer(earlier.at)}."
    key = "binding" if isinstance(use.tensor, LocalTensor) else "tensor"
    return Fault((*use.at, key), message, "Store two tensors, each under a name of its own.")
