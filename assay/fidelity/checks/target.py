"""Run a model on the CPU and on one target, and measure how they differ. This happens in the sandbox."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from assay.errors import AssayError, RunError
from assay.fidelity.history.agreements import Compared, compare_outputs
from assay.fidelity.judge import Outputs
from assay.fidelity.metrics.tolerances import Gap, gap_from, is_loud, noise_explains
from assay.fidelity.verdicts import Status, Verdict
from assay.formats.values import Example, Value
from assay.runtime.models.onnx import Subject
from assay.runtime.sandbox.child import checkpoint
from assay.runtime.target import Target
from assay.tasks.contenders import Contender, contender_of, moved


@dataclass(frozen=True)
class Terms:
    reference: Target
    target: Target
    inputs: Mapping[str, str]
    """The key of each example's inputs, for those that gave outputs tonight."""
    limits: str | None
    stated: Mapping[str, float]


@dataclass
class Sides:
    """One example on both."""

    name: str
    made_up: bool
    compared: Compared
    gaps: dict[str, Gap] = field(default_factory=dict)
    """The outputs that are beyond their tolerance, and beyond the model's noise."""
    loud_noise: list[str] = field(default_factory=list)
    """The outputs that only loud noise excuses."""


@dataclass
class _Open:
    example: Example
    expected: Outputs
    sides: Sides


def try_target(subject: Subject, terms: Terms) -> list[Sides]:
    reference = moved(contender_of(subject), terms.reference)
    examples = [example for example in reference.subject.examples() if example.name in terms.inputs]
    try:
        expected = [next(reference.draws(example)) for example in examples]
    except AssayError as error:
        raise type(error)(f"The CPU, its reference, did not run it. {error}") from None
    chance, target = reference.randomness(), moved(reference, terms.target)
    held = [
        _Open(example, theirs, _sides(example, next(target.draws(example)), theirs, terms))
        for example, theirs in zip(examples, expected, strict=True)
    ]
    if not held:
        raise RunError("None of its examples could be loaded again.")
    measured = [one.sides for one in held]
    checkpoint(measured)  # Should a probe crash, the differences stand unexcused.
    draws_differ = chance != target.randomness()
    if terms.limits and draws_differ:
        _excuse_chance(moved(target, terms.reference), held, terms.limits)
    elif not terms.limits:
        _excuse_noise(target, held, terms, draws_differ=draws_differ)
    return measured


def _sides(example: Example, outputs: Outputs, expected: Outputs, terms: Terms) -> Sides:
    key = terms.inputs[example.name]
    compared = compare_outputs(example.name, key, outputs, expected, terms.limits, against="device")
    gaps = {} if terms.limits else {n: gap_from(outputs[n], expected[n], terms.stated) for n in expected}
    return Sides(example.name, example.made_up, compared, {n: gap for n, gap in gaps.items() if gap.breach})


def _excuse_chance(reference: Contender, held: Sequence[_Open], limits: str) -> None:
    """Two devices draw other numbers from one seed. A limit that the CPU breaks by itself cannot judge."""
    for one in held:
        judgement = one.sides.compared.judgement
        if judgement.verdict.status is not Status.FAIL:
            continue
        again = compare_outputs(
            one.sides.name, "", _second_draw(reference, one.example), one.expected, limits
        )
        if again.judgement.verdict.status is Status.FAIL:
            message = f"{one.sides.name}: the outputs are random, so the limits cannot judge them."
            verdict = Verdict(Status.INCONCLUSIVE, f"{message} Give samples that switch the noise off.")
            one.sides.compared = replace(one.sides.compared, judgement=replace(judgement, verdict=verdict))


def _excuse_noise(model: Contender, held: Sequence[_Open], terms: Terms, *, draws_differ: bool) -> None:
    for one, again in _harmless_runs(model, held, terms, draws_differ=draws_differ):
        for name, gap in list(one.sides.gaps.items()):
            noise = gap_from(again[name], one.expected[name], terms.stated)
            is_as_bad = noise.has_new_nonfinite or not gap.has_new_nonfinite
            if is_as_bad and noise_explains(gap, noise, same_model=True):
                del one.sides.gaps[name]
                one.sides.loud_noise += [name] if is_loud(noise) else []


def _harmless_runs(
    model: Contender, held: Sequence[_Open], terms: Terms, *, draws_differ: bool
) -> Iterator[tuple[_Open, Outputs]]:
    """The CPU again, in ways that should not matter, for the examples that still need an excuse."""
    reference = terms.reference
    probes = [
        (replace(reference, threads=2 if reference.threads == 1 else 1), _first_draw),
        (reference, _nudged_draw),
    ]
    if draws_differ:
        probes.append((reference, _second_draw))
    if terms.target.optimizer == "all":
        probes.append((replace(reference, optimizer="off"), _first_draw))
    for probe, run in probes:
        model = moved(model, probe)
        for one in held:
            with suppress(AssayError):
                if one.sides.gaps:
                    yield one, run(model, one.example)


def _first_draw(model: Contender, example: Example) -> Outputs:
    return next(model.draws(example))


def _second_draw(model: Contender, example: Example) -> Outputs:
    draws = model.draws(example)
    next(draws)
    return next(draws)


def _nudged_draw(model: Contender, example: Example) -> Outputs:
    return _first_draw(model, replace(example, inputs={n: _nudged(v) for n, v in example.inputs.items()}))


def _nudged(value: Value) -> Value:
    """By one rounding step. Whole numbers stay, since they may be masks, counts or codes."""
    if not isinstance(value, np.ndarray) or value.dtype.kind != "f":
        return value
    return np.where(value == np.round(value), value, np.nextafter(value, value.dtype.type(0)))
