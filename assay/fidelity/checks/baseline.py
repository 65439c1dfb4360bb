"""A variant against its baseline, in the nightly. It reuses the outputs that the store has of both."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial

from assay.errors import MissingValueError
from assay.fidelity.blobs import Blobs, replayed
from assay.fidelity.checks.variant import Judged, Pair, judge_pair
from assay.fidelity.history.twins import has_private_inputs, private_outputs
from assay.fidelity.probe_limits import Chosen
from assay.fidelity.results import ExampleResult, ModelResult, inputs_key
from assay.fidelity.side_by_side import Call, Role
from assay.formats.values import Example, Outputs
from assay.runtime.models.base import Model

_MOST_LENT = 8


def labelled_examples(variant: ModelResult) -> dict[str, ExampleResult]:
    """Those that gave outputs, by their name in rows. A replay may have the name of one of tonight's own."""
    examples = {one.name: one for one in variant.examples}
    examples |= {f"{one.name} (accepted)": one for one in variant.replays}
    return {label: example for label, example in examples.items() if example.outputs}


def probes_of_baseline(baseline: ModelResult, variant: ModelResult) -> dict[str, ExampleResult]:
    """Those that the variant lacks, by their name in rows. A fault can remove the probe that shows it."""
    own = {inputs_key(one.inputs) for one in labelled_examples(variant).values()}
    probes = (one for one in baseline.examples if one.probe and not has_private_inputs(one))
    lacking = (one for one in probes if variant.properties is not None and inputs_key(one.inputs) not in own)
    return {f"{one.name} of the baseline": one for one in lacking}


def lent_examples(baseline: ModelResult) -> dict[str, ExampleResult]:
    """Its samples or its made-up inputs, by their name in a variant's rows."""
    lent = [one for one in baseline.examples if one.outputs and not one.probe]
    return {f"{one.name} of the baseline": one for one in lent[:_MOST_LENT]}


def check_baseline(
    pair: Pair, results: tuple[ModelResult, ModelResult], blobs: Blobs, chosen: Chosen, rows: Example | None
) -> Judged:
    """`results` are the baseline's and the variant's. `blobs` has what the store holds of them.

    `rows` are the first of a data set, which stand in for samples.
    """
    baseline, variant = pair.baseline, pair.variant
    theirs, examples = map(labelled_examples, results)
    known = {inputs_key(one.inputs): one for one in theirs.values()}
    own = {one.name: one for one in variant.examples()} if examples else {}
    lent = partial(_lent_calls, baseline, results[0], blobs)
    has_samples, lends_samples = (
        any(not (one.made_up or one.probe) for one in side.values()) for side in (examples, theirs)
    )
    calls = list(lent()) if not examples or (lends_samples and not has_samples) else []
    calls += [Call(rows.name, rows)] if rows and baseline and not (has_samples or lends_samples) else []
    # Each probe would cost a random model and its baseline two more loads.
    has_probes = baseline is not None and baseline.is_steady and variant.is_steady
    for label, ours in examples.items():
        inputs = blobs.read_all(ours.inputs) if label != ours.name else None
        if ours.probe and not (has_probes and ours.name in chosen):
            continue
        if (example := own.get(label) if inputs is None else replayed(ours, inputs)) is None:
            raise MissingValueError(f"The inputs of {label} could not be read again.")
        sides = {"baseline": known.get(inputs_key(ours.inputs)), "candidate": ours}
        calls.append(Call(label, example, stored=partial(_stored_outputs, blobs, sides)))
    for label, probe in probes_of_baseline(*results).items():
        if has_probes and probe.name in chosen and (inputs := blobs.read_all(probe.inputs)) is not None:
            stored = partial(_stored_outputs, blobs, {"baseline": probe, "candidate": None})
            calls.append(Call(label, replayed(probe, inputs), "baseline", stored))
    private = private_outputs([*examples.values(), *theirs.values()])
    judged = judge_pair(pair := replace(pair, private=private, unsearched=["baseline"]), calls)
    if "baseline" in judged.compared.problems.values() and (instead := list(lent())):
        # It refuses the variant's inputs, so the variant has to take its own.
        return judge_pair(pair, [*instead, *(call for call in calls if call.example.probe)])
    return judged


def _lent_calls(baseline: Model | None, result: ModelResult, blobs: Blobs) -> Iterator[Call]:
    """Private inputs are not in the store, and are read from beside the baseline."""
    if baseline is None:
        return
    at_hand = cache(lambda: {one.name: one for one in baseline.samples([]) or baseline.examples()})
    for label, theirs in lent_examples(result).items():
        inputs = blobs.read_all(theirs.inputs)
        if example := at_hand().get(theirs.name) if inputs is None else replayed(theirs, inputs):
            stored = partial(_stored_outputs, blobs, {"baseline": theirs, "candidate": None})
            yield Call(label, example, "baseline", stored)


def _stored_outputs(blobs: Blobs, sides: dict[str, ExampleResult | None], role: Role) -> Outputs | None:
    return blobs.read_all(result.outputs) if (result := sides[role]) else None
