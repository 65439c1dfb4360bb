"""Get a variant's and its baseline's outputs on the same inputs, and compare. This happens in the sandbox."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from assay.errors import MissingValueError
from assay.fidelity.history.agreements import Compared, compare_outputs
from assay.fidelity.judge import Outputs
from assay.fidelity.metrics.tensors import is_float
from assay.fidelity.privacy import without_exact_sizes
from assay.fidelity.results import ExampleResult, inputs_key
from assay.formats.values import Example, Value
from assay.runtime.models.onnx import Subject
from assay.tasks.worker.blobs import Blobs
from assay.text import some


@dataclass(frozen=True)
class Pair:
    """One of the variant's examples, and the baseline's result on the same inputs if it has one."""

    ours: ExampleResult
    theirs: ExampleResult | None
    is_replay: bool = False

    def is_stored(self, blobs: Blobs) -> bool:
        return self.theirs is not None and blobs.has(
            [*self.ours.outputs.values(), *self.theirs.outputs.values()]
        )


def compare_pairs(
    pairs: Sequence[Pair], blobs: Blobs, variant: Subject | None, baseline: Subject | None, limits: str | None
) -> list[Compared]:
    """A model is loaded only for outputs that the store lacks."""
    compared = []
    for pair, example in _with_inputs(pairs, blobs, variant):
        ours = _outputs(pair.ours, blobs) or _run(variant, example)
        theirs = _outputs(pair.theirs, blobs) or _run(baseline, example, foreign=True)
        name = f"{pair.ours.name} (accepted)" if pair.is_replay else pair.ours.name
        one = compare_outputs(name, inputs_key(pair.ours.inputs), ours, theirs, limits)
        sides = [*pair.ours.outputs.values(), *(pair.theirs.outputs.values() if pair.theirs else ())]
        is_private = any(value.private for value in sides)
        if pair.theirs is None and baseline and example:
            is_private |= bool(baseline.privacy(fitted(example, baseline), theirs).outputs)
        if is_private:
            rows = without_exact_sizes(one.judgement.measurements, ours)
            one = replace(one, judgement=replace(one.judgement, measurements=tuple(rows)))
        compared.append(one)
    return compared


def fitted(example: Example, model: Subject) -> Example:
    """Another model's example for this one: inputs by name, or else by position, with floats converted."""
    types, inputs = model.input_types(example), dict(example.inputs)
    if types.keys().isdisjoint(inputs) and len(types) == len(inputs):
        inputs = dict(zip(types, inputs.values(), strict=True))
    if lacking := types.keys() - inputs.keys():
        raise MissingValueError(f"Only one of the two has the input {some(map(repr, sorted(lacking)))}.")
    values = {name: _converted(inputs[name], dtype) for name, dtype in types.items()}
    return Example(example.name, values, made_up=example.made_up, private=example.private)


def _converted(value: Value, dtype: np.dtype[Any] | None) -> Value:
    if dtype is None or not isinstance(value, np.ndarray):
        return value
    alike = is_float(value.dtype) and is_float(dtype)
    return value.astype(dtype, copy=False) if alike or value.dtype.kind == dtype.kind == "i" else value


def _with_inputs(
    pairs: Sequence[Pair], blobs: Blobs, variant: Subject | None
) -> Iterator[tuple[Pair, Example | None]]:
    own: dict[str, Pair] = {}
    for pair in pairs:
        if pair.is_stored(blobs):
            yield pair, None
        elif not pair.is_replay:
            own[pair.ours.name] = pair
        elif blobs.has(pair.ours.inputs.values()):
            yield pair, Example(pair.ours.name, blobs.read_all(pair.ours.inputs))
    for example in variant.examples() if variant and own else ():
        if example.name in own:
            yield own[example.name], example


def _outputs(result: ExampleResult | None, blobs: Blobs) -> Mapping[str, Value] | None:
    return blobs.read_all(result.outputs) if result and blobs.has(result.outputs.values()) else None


def _run(model: Subject | None, example: Example | None, *, foreign: bool = False) -> Outputs:
    if model is None or example is None:
        raise MissingValueError(
            "It is not in this fleet, and the store has no outputs of it for these inputs."
        )
    return model.run(fitted(example, model) if foreign else example)
