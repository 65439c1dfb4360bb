"""Which example of one result stands for an example of another result of the same model."""

from assay.fidelity.results import ExampleResult, ModelResult, inputs_key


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


def identity_of(example: ExampleResult, result: ModelResult) -> str:
    """Equal for twins. `result` is either one's, and tells whether the model is a bundle."""
    return inputs_key(example.inputs) + (f" {example.name}" if is_bundle(result) else "")


def is_bundle(result: ModelResult) -> bool:
    return result.model.endswith("workload.json") and result.model_digest == result.contract_digest


def has_private_inputs(example: ExampleResult) -> bool:
    """Then only a twin can stand for it, since the store cannot give its inputs again."""
    return any(value.private for value in example.inputs.values())
