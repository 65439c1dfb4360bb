"""Run a model on its accepted inputs, and measure how far it has moved. This happens in the sandbox."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from assay.errors import AssayError
from assay.fidelity.judge import Outputs
from assay.fidelity.metrics.format1_sketches import Format1Sketch
from assay.fidelity.metrics.sketches import Sketch, is_format_1
from assay.fidelity.metrics.tolerances import (
    Gap,
    gap_from,
    gap_from_format_1_sketch,
    gap_from_sketch,
    is_loud,
    noise_explains,
    sketched_noise_explains,
)
from assay.fidelity.outbox import Outbox, key_of
from assay.fidelity.privacy import without_exact_sizes
from assay.fidelity.results import ExampleResult, StoredValue
from assay.fidelity.verdicts import Status
from assay.formats.values import Example, Value
from assay.runtime.models.onnx import Subject
from assay.runtime.sandbox.child import checkpoint
from assay.runtime.target import Target
from assay.tasks.worker.blobs import Blobs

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
        privacy = subject.privacy(example, outputs)
        if plan.twin is None:
            stored = outbox.add_example(example, outputs, privacy)[2]
            look.replays.append(
                ExampleResult(
                    name=accepted.name,
                    status=Status.MEASURED,
                    made_up=accepted.made_up,
                    inputs=accepted.inputs,
                    outputs=stored,
                )
            )
        private = outputs.keys() if privacy.everything else privacy.outputs
        for name in accepted.outputs:
            gap = gap_from_accepted(example, accepted, name, outputs, blobs, terms.stated)
            rows = without_exact_sizes(gap.measurements(accepted.name, name), private)
            look.gaps[accepted.name, name] = replace(gap, metrics={row.metric: row.value for row in rows})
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


def gap_from_accepted(
    example: Example,
    accepted: ExampleResult,
    name: str,
    outputs: Outputs,
    blobs: Blobs,
    stated: Mapping[str, float],
) -> Gap:
    old = accepted.outputs[name]
    if name not in outputs:
        return Gap({"mismatch_fraction": 1.0}, "is gone")
    if old.sketch and is_format_1(old.sketch):
        first_kind = Format1Sketch.unsealed(old.sketch, key_of(example), old.digest)
        return gap_from_format_1_sketch(outputs[name], first_kind, stated)
    if sketch := _sketch(example, old):
        return gap_from_sketch(outputs[name], sketch, stated, may_mend=may_mend(accepted, name))
    if not blobs.has([old]):
        return Gap({}, f"cannot be compared, since the store has lost the accepted one ({old.digest})")
    return gap_from(outputs[name], blobs.read(old), stated, may_mend=may_mend(accepted, name))


def may_mend(accepted: ExampleResult, output: str) -> bool:
    """Whether NaN and infinity in that output were a fault. A reference or a pass says they are meant."""
    return accepted.status in (Status.INCONCLUSIVE, Status.FAIL) and output not in accepted.references


def _sketch(example: Example, old: StoredValue) -> Sketch | None:
    if old.sketch is None or is_format_1(old.sketch):
        return None
    return Sketch.unsealed(old.sketch, key_of(example), old.digest)


def _weigh_noise(subject: Subject, suspects: list[_Suspect], look: Look, blobs: Blobs, terms: Terms) -> None:
    """Run the model in ways that should not matter, and see how much they do."""
    target = terms.target
    for probe in (
        target,
        replace(target, threads=2 if target.threads == 1 else 1),
        replace(target, optimizer="off"),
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
                then = gap_from_accepted(
                    suspect.example, suspect.accepted, key[1], again, blobs, terms.stated
                )
                # Once that run agrees with the accepted one, the noise is the difference itself.
                sqnr_db = noise.sqnr_db if gap.distance else gap.sqnr_db
                if not then.breach and probe.optimizer == "off" and sqnr_db < _ROUNDING_DB:
                    # A faulty optimization looks just like noise, except that switching it off mends it.
                    breach = f"{gap.breach}, but agrees with it when ONNX Runtime's optimizer is off"
                    look.gaps[key] = replace(gap, breach=breach)
                elif excuse := _excuse(suspect, gap, noise, again[suspect.output], terms):
                    look.excuses[key] = excuse
                elif is_loud(noise) and probe.optimizer == "off":
                    breach = f"{gap.breach}, though it is so sensitive that a harmless change could do that"
                    look.gaps[key] = replace(gap, breach=breach)


def _excuse(suspect: _Suspect, gap: Gap, noise: Gap, again: Value, terms: Terms) -> Excuse | None:
    sketch = _sketch(suspect.example, suspect.accepted.outputs[suspect.output])
    if sketch and gap.distance and noise.sqnr_db > -math.inf:
        seen = sketch.between(again, suspect.value)
        explains = sketched_noise_explains(
            gap.distance, seen, same_model=terms.same_model, is_quiet=not is_loud(noise)
        )
    else:
        explains = noise_explains(gap, noise, same_model=terms.same_model)
    if not explains:
        return None
    is_unmeasured = gap.distance is not None and gap.distance.is_beyond_reach
    return Excuse.LOUD_NOISE if is_loud(noise) or is_unmeasured else Excuse.SLIGHT_NOISE
