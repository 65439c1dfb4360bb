"""Turn the outputs of one example into measurements and a verdict."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from assay.fidelity.metrics.nonfinite import could_be_bans
from assay.fidelity.metrics.pairs import FormMismatchError, pair_tensors
from assay.fidelity.metrics.tensors import ERROR_SIZES, Difference, is_float, measure, nonfinite_fraction
from assay.fidelity.metrics.tolerances import telling_parts
from assay.fidelity.verdicts import Measurement, Status, Verdict, worst
from assay.formats.values import Example, Value, tensors_of
from assay.protocol.tolerances import Limit, Tolerance, parse_tolerance

Outputs = Mapping[str, Value]
BannedShare = Callable[[str], float]
"""By an output's name, the most of it that the model sets to minus infinity on purpose."""

# A coin-flip output repeats itself this many times by chance once in 65,536 examples.
_REPEATS = 16
_OTHER_SIDES = {"device": "CPU reference"}
_ADVICE = {
    "reference": "Find what changed in the model or the runtime; if it is meant, renew the reference.",
    "baseline": "Find what the variant lost, or loosen its fidelity limit.",
    "device": "Find what the target loses, or loosen its fidelity limit.",
}


@dataclass(frozen=True)
class Randomness:
    """A model's random operators, and the means to run an example again."""

    operators: str
    rerun: Callable[[], Outputs]


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    measurements: tuple[Measurement, ...] = ()
    chance_could_explain: bool = False


def judge_example(
    example: Example,
    outputs: Outputs,
    randomness: Randomness | None = None,
    *,
    against: str = "reference",
    banned: BannedShare | None = None,
) -> Judgement:
    """`against` is what the example's references are: "reference", "baseline" or "device"."""
    judged = {
        name: _judge_output(example, name, value, against)
        if name in example.references
        else _judge_alone(example, name, value, banned)
        for name, value in outputs.items()
    }
    verdicts = {name: judgement.verdict for name, judgement in judged.items()}
    for name in example.references.keys() - outputs.keys():
        verdicts[name] = Verdict(Status.FAIL, f"{example.name}: the model gave no output {name!r}.")
    if randomness:
        suspects = [name for name, judgement in judged.items() if judgement.chance_could_explain]
        for name in _varying(example, outputs, suspects, randomness):
            verdicts[name] = Verdict(
                Status.INCONCLUSIVE,
                f"{example.name}: the output {name!r} is random ({randomness.operators}), so its reference "
                "cannot judge it. Give samples that switch the noise off, or pass the noise in as an input.",
            )
    measurements = tuple(row for judgement in judged.values() for row in judgement.measurements)
    return Judgement(worst([Verdict(Status.PASS), *verdicts.values()]), measurements)


def _judge_output(example: Example, name: str, value: Value, against: str) -> Judgement:
    subject = f"{example.name}: the output {name!r}"
    tolerance, advice = _tolerance(example, name), _ADVICE[against]
    other = _OTHER_SIDES.get(against, against)
    try:
        pairs = telling_parts(value, example.references[name], _rtol_of_masks(tolerance))
        difference = measure(pairs, tolerance.closeness)
    except FormMismatchError as mismatch:
        row = Measurement(example.name, name, against, "mismatch_fraction", 1.0, 0.0, False)
        verdict = Verdict(Status.FAIL, f"{subject}{mismatch.text(other)}. {advice}")
        return Judgement(verdict, (row,), chance_could_explain=True)

    metrics = difference.metrics()
    broken = broken_limits(tolerance, metrics)
    rows = tuple(
        judged_measurement(example.name, name, against, tolerance, *item) for item in metrics.items()
    )
    if difference.unexpected_nonfinite:
        cause = (
            f"has NaN or infinity in {difference.unexpected_nonfinite:,} of {difference.count:,} elements "
            f"where its {other} does not"
        )
        return Judgement(Verdict(Status.FAIL, f"{subject} {cause}. {advice}"), rows)
    if broken:
        cause = _breach(value, difference, tolerance, broken[0], other)
        verdict = Verdict(Status.FAIL, f"{subject} {cause}. {advice}")
        return Judgement(verdict, rows, chance_could_explain=True)
    if not tolerance.limits:
        metric, number = next(iter(metrics.items()))
        message = f"{subject} has {metric} {number:.3g}, and no tolerance. State one to have it judged."
        return Judgement(Verdict(Status.MEASURED, message), rows)
    return Judgement(Verdict(Status.PASS), rows)


def has_only_bans(name: str, value: Value, banned: BannedShare | None) -> bool:
    """Whether all that is not finite in an output is a class that the model has banned."""
    if banned is None or not (fraction := nonfinite_fraction(value)):
        return False
    return could_be_bans(value) and fraction <= banned(name) * (1 + 1e-9)


def _judge_alone(example: Example, name: str, value: Value, banned: BannedShare | None) -> Judgement:
    """With no reference, an output only has to be finite, or banned."""
    fraction = nonfinite_fraction(value)
    if not fraction:
        return Judgement(Verdict(Status.PASS))
    if has_only_bans(name, value, banned):
        row = Measurement(example.name, name, None, "nonfinite_fraction", fraction, fraction, True)
        return Judgement(Verdict(Status.PASS), (row,))
    cause = f"the output {name!r} has NaN or infinity in {100 * fraction:.3g}% of its elements"
    if example.made_up:
        verdict = Verdict(
            Status.INCONCLUSIVE,
            f"On made-up inputs {cause}. The inputs may be at fault: add samples, or set their ranges.",
        )
    else:
        verdict = Verdict(Status.FAIL, f"{example.name}: {cause}. If that is meant, add a reference for it.")
    return Judgement(
        verdict, (Measurement(example.name, name, None, "nonfinite_fraction", fraction, 0.0, False),)
    )


def _rtol_of_masks(tolerance: Tolerance) -> float:
    """How far a mask may move and still be left out. Under a limit on single elements, not at all."""
    on_the_whole = all(limit.metric in ("cosine", "sqnr_db", "top1_agreement") for limit in tolerance.limits)
    return 1e-3 if on_the_whole else 0.0


def _tolerance(example: Example, name: str) -> Tolerance:
    return parse_tolerance(example.tolerances[name]) if name in example.tolerances else Tolerance(())


def broken_limits(tolerance: Tolerance, metrics: Mapping[str, float]) -> list[Limit]:
    """A limit on a metric that the output's type lacks is met only by an equal value."""
    return [
        limit
        for limit in tolerance.limits
        if not (
            limit.allows(metrics[limit.metric])
            if limit.metric in metrics
            else metrics["mismatch_fraction"] == 0 and metrics.get("max_abs", 0) == 0
        )
    ]


def judged_measurement(
    example: str, output: str, against: str, tolerance: Tolerance, metric: str, value: float
) -> Measurement:
    limits = [limit for limit in tolerance.limits if limit.metric == metric]
    if not limits:
        return Measurement(example, output, against, metric, value)
    deciding = min(limits, key=lambda limit: limit.allows(value))
    return Measurement(example, output, against, metric, value, deciding.bound, deciding.allows(value))


def _breach(value: Value, difference: Difference, tolerance: Tolerance, limit: Limit, against: str) -> str:
    metrics = difference.metrics()
    if (limit.metric, limit.bound) != ("mismatch_fraction", 0):
        side = "at most" if limit.at_most else "at least"
        measured = metrics.get(limit.metric, math.nan)
        # Where one side is zero, such a size is an element of the other, which may be private.
        is_short = limit.metric in ERROR_SIZES and not limit.allows(float(f"{measured:.3g}"))
        figure = f"{measured:.3g}" if is_short else f"{measured:.6g}"
        return f"has {limit.metric} {figure} against its {against}; the limit is {side} {limit.bound:g}"
    cause = f"differs from its {against} in {difference.mismatches:,} of {difference.count:,} elements"
    if "max_abs" in metrics:
        cause += f", by up to {metrics['max_abs']:.3g}"
    if tolerance.closeness and any(is_float(tensor.dtype) for tensor in tensors_of(value)):
        cause += f" (rtol {tolerance.closeness.rtol:g}, atol {tolerance.closeness.atol:g})"
    return cause


def _varying(example: Example, first: Outputs, suspects: list[str], randomness: Randomness) -> list[str]:
    """The suspects that do not even agree with themselves from run to run.

    A random operator in the graph is no excuse by itself: it may not reach this output, or be switched off.
    """
    steady = list(suspects)
    for _ in range(_REPEATS):
        if not steady:
            break
        again = randomness.rerun()
        steady = [name for name in steady if _repeats(example, name, first[name], again[name])]
    return [name for name in suspects if name not in steady]


def _repeats(example: Example, name: str, first: Value, again: Value) -> bool:
    tolerance = _tolerance(example, name)
    try:
        difference = measure(pair_tensors(again, first), tolerance.closeness)
    except FormMismatchError:
        return False
    # Varying values do not explain a shape that is steadily wrong.
    return not _has_form_of(first, example.references[name]) or not broken_limits(
        tolerance, difference.metrics()
    )


def _has_form_of(value: Value, reference: Value) -> bool:
    try:
        list(pair_tensors(value, reference))
    except FormMismatchError:
        return False
    return True
