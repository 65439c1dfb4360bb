"""Run a model on its accepted inputs, and measure how far it has moved. This happens in the sandbox."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from assay.errors import AssayError
from assay.fidelity.drift import Gap, gap_from, gap_from_sketch, is_loud, noise_explains
from assay.fidelity.judging import Outputs
from assay.fidelity.results import ExampleResult
from assay.fidelity.sketches import Sketch
from assay.fidelity.verdicts import Status
from assay.formats.values import Example, Value
from assay.runtime.sandbox_child import checkpoint
from assay.runtime.session import Target
from assay.tasks.outbox import Outbox, key_of
from assay.tasks.stored_values import Blobs
from assay.tasks.subjects import Subject

_ROUNDING_DB = 60.0


@dataclass(frozen=True)
class Plan:
    """One accepted example to look at again."""

    accepted: ExampleResult
    twin: str | None
    """Tonight's example with the same inputs. With none, they come from the store."""


@dataclass(frozen=True)
class Terms:
    target: Target
    stated: Mapping[str, float]
    same_model: bool
    private: bool


class Excuse(Enum):
    SLIGHT_NOISE = auto()
    LOUD_NOISE = auto()


@dataclass
class Look:
    outbox: Outbox
    gaps: dict[tuple[str, str], Gap] = field(default_factory=dict)
    """By example and output."""
    excuses: dict[tuple[str, str], Excuse] = field(default_factory=dict)
    rejections: dict[str, str] = field(default_factory=dict)
    replays: list[ExampleResult] = field(default_factory=list)


@dataclass(frozen=True)
class _Suspect:
    example: Example
    accepted: ExampleResult
    output: str
    value: Value


def look_again(subject: Subject, plans: Sequence[Plan], blobs: Blobs, terms: Terms, outbox: Outbox) -> Look:
    look, suspects = Look(outbox), []
    for plan, example in _examples(subject, plans, blobs, terms):
        accepted = plan.accepted
        try:
            outputs = subject.run(example)
        except AssayError as error:
            look.rejections[accepted.name] = str(error)
            continue
        if plan.twin is None:
            stored = outbox.add_example(example, outputs, private=terms.private)[2]
            look.replays.append(
                ExampleResult(
                    name=accepted.name,
                    status=Status.MEASURED,
                    made_up=accepted.made_up,
                    inputs=accepted.inputs,
                    outputs=stored,
                )
            )
        for name in accepted.outputs:
            gap = look.gaps[accepted.name, name] = _gap(example, accepted, name, outputs, blobs, terms)
            if gap.breach and name in outputs:
                suspects.append(_Suspect(example, accepted, name, outputs[name]))
    if suspects:
        checkpoint(look)  # Should a probe crash, the differences stand unexcused.
        _weigh_noise(subject, suspects, look, blobs, terms)
    return look


def _examples(
    subject: Subject, plans: Sequence[Plan], blobs: Blobs, terms: Terms
) -> Iterator[tuple[Plan, Example]]:
    if any(plan.twin for plan in plans):
        for example in subject.examples():
            yield from ((plan, example) for plan in plans if plan.twin == example.name)
    for plan in plans:
        if plan.twin is None:
            yield (
                plan,
                Example(plan.accepted.name, blobs.read_all(plan.accepted.inputs), private=terms.private),
            )


def _gap(
    example: Example, accepted: ExampleResult, name: str, outputs: Outputs, blobs: Blobs, terms: Terms
) -> Gap:
    old = accepted.outputs[name]
    if name not in outputs:
        return Gap({"mismatch_fraction": 1.0}, "is gone")
    if old.sketch:
        return gap_from_sketch(
            outputs[name], Sketch.unsealed(old.sketch, key_of(example), old.digest), terms.stated
        )
    if not blobs.has([old]):
        return Gap({}, f"cannot be compared, since the store has lost the accepted one ({old.digest})")
    return gap_from(outputs[name], blobs.read(old), terms.stated)


def _weigh_noise(subject: Subject, suspects: list[_Suspect], look: Look, blobs: Blobs, terms: Terms) -> None:
    """Run the model in ways that should not matter, and see how much they do."""
    target = terms.target
    for probe in (
        target,
        replace(target, threads=2 if target.threads == 1 else 1),
        replace(target, optimize=False),
    ):
        subject = subject.on(probe)
        outputs: dict[str, Outputs] = {}
        for suspect in suspects:
            key = suspect.accepted.name, suspect.output
            if key in look.excuses or not look.gaps[key].metrics:
                continue
            with suppress(AssayError):
                if key[0] not in outputs:
                    outputs = {key[0]: subject.run(suspect.example)}
                gap, again = look.gaps[key], outputs[key[0]]
                noise = gap_from(again[suspect.output], suspect.value, terms.stated)
                restored = not _gap(suspect.example, suspect.accepted, key[1], again, blobs, terms).breach
                if restored and not probe.optimize and gap.sqnr_db < _ROUNDING_DB:
                    # A faulty optimization looks just like noise, except that switching it off mends it.
                    breach = f"{gap.breach}, but agrees with it when ONNX Runtime's optimizer is off"
                    look.gaps[key] = replace(gap, breach=breach)
                elif noise_explains(gap, noise, same_model=terms.same_model):
                    look.excuses[key] = Excuse.LOUD_NOISE if is_loud(noise) else Excuse.SLIGHT_NOISE
                elif is_loud(noise) and not probe.optimize:
                    breach = f"{gap.breach}, though it is so sensitive that a harmless change could do that"
                    look.gaps[key] = replace(gap, breach=breach)
