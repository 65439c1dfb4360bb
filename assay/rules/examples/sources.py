"""The source of each value of an example: whether it may supply its receiver, and fits it."""

from collections.abc import Iterator

from assay.protocol.findings import Place, quote
from assay.protocol.model.examples import OutputBinding, ValueBinding
from assay.protocol.model.sources import ConstantSource, FileSource, LocalSource, NoSource
from assay.rules.context import Context
from assay.rules.examples.receivers import deliveries
from assay.rules.proofs.fitting import Receiver, standalone
from assay.rules.registry import Fault, rule


def _bindings(context: Context) -> Iterator[tuple[Place, ValueBinding | OutputBinding]]:
    for name, example in context.request.examples.items():
        for part in ("inputs", "state", "weights", "outputs"):
            for key, binding in (getattr(example, part) or {}).items():
                yield ("examples", name, part, key), binding


@rule("EXAMPLES.SOURCE_FILE_INVALID")
def values_come_from_sample_files(context: Context) -> Iterator[Fault]:
    """A file that holds an example's input, state, weight or reference has the role sample."""
    for at, binding in _bindings(context):
        if isinstance(source := binding.source, FileSource):
            file = context.request.files.get(source.file)
            if file is not None and file.role != "sample":
                message = f"The file {quote(source.file)} has the role {quote(file.role)}."
                yield Fault((*at, "source", "file"), message, 'Name a file with the role "sample".')


@rule("EXAMPLES.PIN_IDENTITY_REQUIRED")
def pinned_values_are_identified(context: Context) -> Iterator[Fault]:
    """A value that holds for every run has a source, and a digest if that source is local."""
    for at, binding in _bindings(context):
        if not isinstance(binding, ValueBinding) or binding.holds != "every_run":
            continue
        if isinstance(binding.source, NoSource):
            message = "No value is given, so none can hold for every run."
            yield Fault((*at, "holds"), message, 'Give a source, or write "example".')
        elif isinstance(binding.source, LocalSource) and binding.source.digest is None:
            message = "The local value has no digest, so nothing says which value holds for every run."
            yield Fault((*at, "holds"), message, 'Add the "digest" of its bytes, or write "example".')


@rule("EXAMPLES.SOURCE_PRIVATE")
def private_values_stay_local(context: Context) -> Iterator[Fault]:
    """No file or constant supplies a value that its port or its slot leaves private, which is the default."""
    for delivery in deliveries(context):
        source = delivery.binding.source
        private = [destination.private_as for destination in delivery.destinations if destination.private_as]
        if private and isinstance(source, FileSource | ConstantSource):
            others = f" (and {len(private) - 1} more)" if private[1:] else ""
            message = (
                f"A {source.kind} is public, and this one supplies {private[0]}, which is private{others}."
            )
            repair = 'Use a local source. Or write "private": false wherever the value is declared.'
            yield Fault((*delivery.at, "source"), message, repair)


@rule("EXAMPLES.SOURCE_TYPE_MISMATCH")
def constants_have_the_receivers_type(context: Context) -> Iterator[Fault]:
    """A constant has the type of what it supplies, at extents that the rest of the example allows."""
    receivers: dict[str, Receiver] = {}
    for delivery in deliveries(context):
        source, situation = delivery.binding.source, delivery.situation
        constant = (
            context.request.constants.get(source.constant) if isinstance(source, ConstantSource) else None
        )
        if constant is None:
            continue
        receiver = receivers.setdefault(situation.name, Receiver(situation.spans))
        for destination in delivery.destinations:
            misfit = receiver.receive(standalone(constant.type), destination.type)
            if misfit and misfit.certain:
                message = f"The constant does not fit {destination.words}: {misfit.cause}."
                yield Fault((*delivery.at, "source"), message, misfit.repair)
