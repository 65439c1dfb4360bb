"""Which example of one result stands for an example of another result of the same model."""

from collections.abc import Iterable, Iterator

from assay.fidelity.results import ExampleResult, ModelResult, Status, inputs_key


def twin_of(example: ExampleResult, result: ModelResult | None) -> ExampleResult | None:
    """What `result` gave for the same inputs. Two examples of a bundle can share those, and not weights."""
    if result is None:
        return None
    key = inputs_key(example.inputs)
    twins = [
        one for one in (*result.examples, *result.replays) if one.outputs and inputs_key(one.inputs) == key
    ]
    namesake = next((one for one in twins if one.name == example.name), None)
    return namesake or (twins[0] if twins and not is_bundle(result) else None)


def twins_tonight(
    accepted: ModelResult, tonight: ModelResult
) -> Iterator[tuple[ExampleResult, ExampleResult | None]]:
    """Each accepted example that still judges the model, and tonight's own with the same inputs."""
    by_name = {(inputs_key(one.inputs), one.name): one for one in tonight.examples}
    # In a bundle, only an example under a new name can be an accepted one that was renamed.
    taken = {one.name for one in accepted.examples} if is_bundle(tonight) else ()
    by_inputs = {key: one for (key, name), one in by_name.items() if name not in taken}
    for example in accepted.examples:
        key = inputs_key(example.inputs)
        is_there = example.name in taken and any(one.name == example.name for one in tonight.examples)
        twin = by_name.get((key, example.name)) or (None if is_there else by_inputs.get(key))
        if not (twin and _is_mended(example, twin)):
            yield example, twin


def identity_of(example: ExampleResult, result: ModelResult) -> str:
    """Equal for twins. `result` is either one's, and tells whether the model is a bundle."""
    return inputs_key(example.inputs) + (f" {example.name}" if is_bundle(result) else "")


def is_bundle(result: ModelResult) -> bool:
    return result.model.endswith("workload.json") and result.model_digest == result.contract_digest


def private_outputs(examples: Iterable[ExampleResult]) -> set[str]:
    own = (example for example in examples if not example.probe)
    return {name for example in own for name, value in example.outputs.items() if value.private}


def has_private_inputs(example: ExampleResult) -> bool:
    """Then only a twin can stand for it, since the store cannot give its inputs again."""
    return any(value.private for value in example.inputs.values())


def _is_mended(accepted: ExampleResult, twin: ExampleResult) -> bool:
    """Outputs that were accepted as wrong are nothing to hold those to that meet the same references."""
    is_better = accepted.status is Status.FAIL and twin.status is Status.PASS
    has_same_references = inputs_key(accepted.references) == inputs_key(twin.references)
    return is_better and bool(twin.references) and has_same_references
