"""The verdict on one output of a candidate, against its baseline's on the same inputs."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

from assay.fidelity.history.agreements import compare_outputs
from assay.fidelity.judge import BannedShare, Judgement, has_only_bans
from assay.fidelity.metrics.tensors import nonfinite_fraction
from assay.fidelity.metrics.tolerances import Gap, closeness_for, gap_from, is_loud, noise_explains
from assay.fidelity.verdicts import Status, Verdict
from assay.formats.values import Example, Value
from assay.protocol.tolerances import elementwise

# Only loud noise could explain a greater difference, and that excuses no other model.
_BEYOND_SLIGHT_NOISE_DB = 25.0


@dataclass(frozen=True)
class Terms:
    limits: str | None
    stated: Mapping[str, float]
    """The user's rtol and atol, if any."""
    same_model: bool
    narrower: str
    """How the candidate has less precision than the baseline, if it has."""
    wider: str
    """The same of the baseline."""


@dataclass(frozen=True)
class Probes:
    """More values of one output of the baseline. Each costs a run, so they are asked for one by one."""

    redrawn: Callable[[], Iterable[Value]]
    """With other random numbers. None when both models draw the same."""
    disturbed: Callable[[], Iterable[Value]]
    """Computed in ways that should not matter."""
    banned: BannedShare | None = None


def judge_output(
    example: Example, name: str, value: Value, expected: Value, terms: Terms, probes: Probes
) -> Judgement:
    def against(limits: str | None) -> Judgement:
        return compare_outputs(example.name, "", {name: value}, {name: expected}, limits).judgement

    def ruled(judgement: Judgement, status: Status, text: str) -> Judgement:
        return replace(judgement, verdict=Verdict(status, f"{example.name}: the output {name!r} {text}"))

    judged = against(terms.limits or elementwise(replace(closeness_for(expected), **terms.stated)))
    if judged.verdict.status is Status.PASS:
        if (
            example.made_up
            and nonfinite_fraction(expected)
            and not has_only_bans(name, expected, probes.banned)
        ):
            text = "has NaN or infinity in both models. The inputs may be at fault: add samples."
            return ruled(judged, Status.INCONCLUSIVE, text)
        return judged
    if terms.limits:
        return judged
    if (measured := against(None)).verdict.status is Status.FAIL:  # Another shape, or a new NaN.
        message = measured.verdict.message.rpartition(" Find what")[0] or measured.verdict.message
        return replace(measured, verdict=Verdict(Status.FAIL, message))
    metrics = {row.metric: row.value for row in measured.measurements}
    gap = Gap(metrics, _breach(metrics))
    if any(noise_explains(gap, noise, same_model=True) for noise in _gaps(probes.redrawn(), expected, terms)):
        text = "It is random, and differs as much from itself. Give samples that switch the noise off."
        return ruled(measured, Status.INCONCLUSIVE, f"{gap.breach}. {text}")
    note = ""
    if terms.same_model or gap.sqnr_db > _BEYOND_SLIGHT_NOISE_DB:
        for noise in _gaps(probes.disturbed(), expected, terms):
            if noise_explains(gap, noise, same_model=terms.same_model):
                text = "Rounding alone moves the baseline as much. Give steadier samples, or set a limit."
                return ruled(measured, Status.INCONCLUSIVE, f"{gap.breach}. {text}")
            if is_loud(noise):
                note = " On these inputs the baseline is so sensitive that a harmless change could do that."
    if terms.narrower:
        text = f'The candidate is {terms.narrower}: to judge it, set a limit such as "cosine >= 0.99".'
        return ruled(measured, Status.MEASURED, f"{gap.breach}. {text}")
    if terms.wider:
        note += f" It is the baseline that is {terms.wider}: are the two in the right order?"
    return ruled(judged, Status.FAIL, f"{gap.breach}.{note}")


def _gaps(values: Iterable[Value], expected: Value, terms: Terms) -> Iterable[Gap]:
    return (gap_from(value, expected, terms.stated) for value in values)


def _breach(metrics: Mapping[str, float]) -> str:
    text = f"differs from its baseline in {100 * metrics['mismatch_fraction']:.3g}% of its elements"
    if "max_abs" in metrics:
        text += f", by up to {metrics['max_abs']:.3g} (SQNR {metrics['sqnr_db']:.1f} dB)"
    return text
