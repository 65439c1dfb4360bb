"""The keys of an example: each names something that the entrypoint has, and nothing is left out."""

from collections.abc import Iterator

from assay.protocol.example_values import entrypoint_weights, read_slots
from assay.protocol.findings import quote
from assay.protocol.model.examples import GroupBinding
from assay.protocol.model.sources import FileSource
from assay.protocol.weight_names import Weight, parse_weight
from assay.rules.context import Context
from assay.rules.name_bindings import binding_faults
from assay.rules.registry import Fault, rule
from assay.rules.situations import Situation, situations

_HOW_TO_BIND = 'Add an entry. To give no value, write {"source": {"kind": "none"}}.'


def _has_sound_pairs(situation: Situation) -> bool:
    """Without that, nobody can tell which inputs are state."""
    function = situation.function
    reads = [pair.read for pair in function.state.values() if pair.read]
    named = all(pair.read or pair.write for pair in function.state.values())
    return named and len(set(reads)) == len(reads) and function.inputs.keys() >= set(reads)


@rule("EXAMPLES.INPUT_BINDING_INVALID")
def examples_bind_every_input(context: Context) -> Iterator[Fault]:
    """An example binds each input of its function but those that read state, and nothing else."""
    for situation in filter(_has_sound_pairs, situations(context)):
        function, at = situation.function, (*situation.at, "inputs")
        reads = {pair.read for pair in function.state.values()}
        due = {name: None for name in function.inputs if name not in reads}
        bound = dict(situation.example.inputs)
        for name in [
            name for name in bound if name not in due and (name in reads or name in function.weights)
        ]:
            del bound[name]
            if name in reads:
                yield Fault(
                    (*at, name), f"{quote(name)} reads state.", 'Bind its slot under "state" instead.'
                )
            else:
                yield Fault((*at, name), f"{quote(name)} is a weight.", 'Bind it under "weights" instead.')
        what = f"an input of {quote(situation.entrypoint.function)}"
        yield from binding_faults(at, bound, due, what, _HOW_TO_BIND, context.speller)


@rule("EXAMPLES.STATE_BINDING_INVALID")
def examples_bind_every_read_slot(context: Context) -> Iterator[Fault]:
    """An example binds each state slot that its entrypoint reads, by the slot's name, and no other."""
    for situation in filter(_has_sound_pairs, situations(context)):
        entrypoint, example = situation.entrypoint, situation.example
        slots = dict.fromkeys(read_slots(entrypoint, situation.function).values())
        if (
            entrypoint.state.keys() >= situation.function.state.keys()
            and context.request.state.keys() >= slots.keys()
        ):
            at, what = (*situation.at, "state"), f"a slot that {quote(example.entrypoint)} reads"
            yield from binding_faults(at, example.state, slots, what, _HOW_TO_BIND, context.speller)


@rule("EXAMPLES.OUTPUT_BINDING_INVALID")
def references_name_outputs(context: Context) -> Iterator[Fault]:
    """Each reference of an example is for an output of its function."""
    for situation in situations(context):
        outputs = situation.function.outputs
        for name in situation.example.outputs or ():
            if name not in outputs:
                message = f"{quote(situation.entrypoint.function)} has no output {quote(name)}."
                repair = context.speller.name_one_of(name, outputs, "remove the reference")
                yield Fault((*situation.at, "outputs", name), message, repair)


@rule("EXAMPLES.WEIGHT_SOURCE_INVALID")
def weight_sources_have_receivers(context: Context) -> Iterator[Fault]:
    """A weight source is for a port of the entrypoint's function, a slot that its steps bind, or a group."""
    for situation in situations(context):
        example = situation.example
        weights = set(entrypoint_weights(context.request, example.entrypoint)) if example.weights else set()
        for key, binding in example.weights.items():
            at, source = (*situation.at, "weights", key), binding.source
            if not isinstance(binding, GroupBinding):
                if (weight := parse_weight(key, situation.entrypoint.function)) not in weights:
                    yield Fault(at, *_why_unreached(weight, situation, context))
            elif isinstance(source, FileSource) and source.key:
                message = "A group reads each weight under its own name, so it takes no key."
                yield Fault(
                    (*at, "source", "key"), message, "Remove it, or give that weight an entry of its own."
                )


def _why_unreached(weight: Weight, situation: Situation, context: Context) -> tuple[str, str]:
    name, function, slots = weight.name, situation.entrypoint.function, context.request.weights
    if weight.function is None and name in slots:
        return f"No step below {quote(function)} binds the slot {quote(name)}.", "Remove the entry."
    if weight.function is None:
        repair = context.speller.name_one_of(name, slots, "remove the entry")
        return f'"weights" has no slot {quote(name)}.', repair
    if weight.function != function:
        message = f"The entrypoint calls {quote(function)}, not {quote(weight.function)}."
        return message, "Supply the slot or the port that the step binds to this weight."
    repair = context.speller.name_one_of(name, situation.function.weights, "remove the entry")
    return (
        f"{quote(function)} has no weight port {quote(name)}.",
        f'For the slot, write "/weights/{name}".' if name in slots else repair,
    )


@rule("EXAMPLES.WEIGHT_BINDING_DUPLICATE")
def weights_have_one_source(context: Context) -> Iterator[Fault]:
    """An example does not supply one weight under both its short and its full name."""
    for situation in situations(context):
        first: dict[Weight, str] = {}
        for key in situation.example.weights:
            if (earlier := first.setdefault(parse_weight(key, situation.entrypoint.function), key)) != key:
                message = f"{quote(key)} and {quote(earlier)} are the same weight."
                yield Fault((*situation.at, "weights", key), message, "Remove one of the two entries.")
