"""A variant against its baseline, in the nightly. The user's limits judge it, or else its history does."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from assay.fidelity.blobs import Blobs
from assay.fidelity.history.twins import private_outputs
from assay.fidelity.judge import Policy
from assay.fidelity.results import ExampleResult, ModelResult, inputs_key
from assay.fidelity.side_by_side import Call, Compared, Role, Terms, side_by_side
from assay.formats.values import Example
from assay.runtime.models.base import Model


@dataclass(frozen=True)
class ExamplePair:
    """One of the variant's examples, and the baseline's result on the same inputs if it has one."""

    ours: ExampleResult
    theirs: ExampleResult | None
    is_replay: bool

    @property
    def label(self) -> str:
        return replay_label(self.ours.name) if self.is_replay else self.ours.name


def replay_label(name: str) -> str:
    """Tonight's own examples may have the same names as the accepted ones that are run again."""
    return f"{name} (accepted)"


def example_pairs(variant: ModelResult, baseline: ModelResult) -> list[ExamplePair]:
    known = {inputs_key(one.inputs): one for one in (*baseline.replays, *baseline.examples) if one.outputs}
    return [
        ExamplePair(example, known.get(inputs_key(example.inputs)), is_replay)
        for is_replay, examples in ((False, variant.examples), (True, variant.replays))
        for example in examples
        if example.outputs
    ]


def check_baseline(
    baseline: Model | None, variant: Model, pairs: Sequence[ExamplePair], blobs: Blobs, limits: str | None
) -> Compared:
    private = private_outputs(pair.ours for pair in pairs)
    terms = Terms("baseline", limits, Policy() if limits else None, private=private, unsearched=["baseline"])
    return side_by_side(baseline, variant, list(_calls(variant, pairs, blobs)), terms)


def _calls(variant: Model, pairs: Sequence[ExamplePair], blobs: Blobs) -> Iterator[Call]:
    own = {example.name: example for example in variant.examples()}
    for pair in pairs:
        inputs = blobs.read_all(pair.ours.inputs) if pair.is_replay else None
        example = Example(pair.ours.name, inputs) if inputs is not None else None
        if example := example if pair.is_replay else own.get(pair.ours.name):
            sides: dict[Role, ExampleResult | None] = {"baseline": pair.theirs, "candidate": pair.ours}
            stored = {role: result and blobs.read_all(result.outputs) for role, result in sides.items()}
            yield Call(pair.label, example, outputs={role: one for role, one in stored.items() if one})
