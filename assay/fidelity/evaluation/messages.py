"""The sentences about a model on a data set. No code reads one back."""

from collections.abc import Iterator, Sequence

from assay.fidelity.evaluation.intervals import COUNTED, Interval
from assay.fidelity.results import Evaluation, Subset, WorstRow
from assay.protocol.data_metrics import loss_name
from assay.protocol.tolerances import Limit
from assay.text import counted, some

_WITHOUT_LABELS = ("pooled_cosine", "neighbours_kept", "same_top", "kl")


def summary(one: Evaluation) -> str:
    lead, metric = f"On {one.data} ({counted(one.rows, 'row')})", one.metric
    if metric is None or metric not in one.metrics:
        figures = [f"{name} is {one.metrics[name]:.4g}" for name in _WITHOUT_LABELS if name in one.metrics]
        return f"{lead}, {' and '.join(figures) or 'it runs, and nothing is there to compare'}."
    own = f"{lead}, its {metric} is {_shown(metric, one.metrics[metric])}"
    if (loss := loss_name(metric, one.lower_is_better)) not in one.metrics:
        return f"{own}."
    ends = [one.metrics[name] for name in (f"{loss}_low", f"{loss}_high") if name in one.metrics]
    interval = f" ({_interval(metric, loss, *ends)})" if len(ends) == 2 else ""
    return f"{own}, against its baseline's {_shown(metric, one.metrics[f'baseline_{metric}'])}{interval}."


def of_breach(one: Evaluation, limit: Limit | None) -> str:
    rule = "That is significantly worse than 99% of its baseline."
    if limit:
        rule = f"Its {limit.metric} of {one.metrics[limit.metric]:.4g} breaks the limit {_limit(limit)}."
    return " ".join([summary(one), rule, *worst_in_brief(one)])


def too_few(one: Evaluation, needed: int | None) -> str:
    more = (
        f"About {needed:,} rows would tell." if needed else "It is so near that no number of rows would tell."
    )
    return f"{summary(one)} These are too few rows to tell whether it keeps 99% of that. {more}"


def of_decline(one: Evaluation, loss: Interval) -> str:
    metric = one.metric or ""
    before = one.metrics[metric] + loss.value * (-1 if one.lower_is_better else 1)
    interval = _interval(metric, loss_name(metric, one.lower_is_better), loss.low, loss.high)
    change = f"went from {_shown(metric, before)} to {_shown(metric, one.metrics[metric])}"
    return f"On {one.data}, its {metric} {change} ({interval})."


def of_nonfinite(one: Evaluation) -> str:
    return f"{one.data}: on row {one.nonfinite_row:,}, the output {one.outputs[-1]!r} has NaN or infinity."


def not_telling(one: Evaluation) -> str:
    cause = f"{'The baseline' if one.baseline else 'It'} does worse than a constant answer would."
    return f"{summary(one)} {cause} Check the labels and the inputs, or set `task`, `output` or `metric`."


def undefined(one: Evaluation) -> str:
    return f"{one.data} gives no {one.metric}: no position counts, or both models answer NaN."


def unapplied(limit: Limit, evaluations: Sequence[Evaluation]) -> str:
    lead = f"Its limit {_limit(limit)} cannot be applied"
    if not evaluations:
        return f"{lead}, since it has no data set. Give it one."
    return f"{lead}: {evaluations[0].data} gives only {some(evaluations[0].metrics, 8) or 'a trial run'}."


def worst_in_brief(one: Evaluation) -> Iterator[str]:
    if one.worst_rows:
        yield f"The worst rows are {', '.join(str(row.row) for row in one.worst_rows[:5])}."
    for noun, subsets in (("class", one.worst_classes), ("slice", one.worst_slices)):
        yield from (f"The worst {noun} is {_subset(subset)}." for subset in subsets[:1])


def in_full(one: Evaluation) -> Iterator[str]:
    """A line for each metric, and for each of the worst rows, classes and slices."""
    yield f"{one.data}: {counted(one.rows, 'row')}, {one.task}, {one.digest[:19]}"
    for name, value in one.metrics.items():
        low, high = (one.metrics.get(f"{name}_{end}") for end in ("low", "high"))
        if not name.endswith(("_low", "_high")):
            yield f"  {name}={value:.6g}" + (
                "" if low is None or high is None else f"  ({low:.4g} to {high:.4g})"
            )
    yield from (f"  worst row: {_row(row)}" for row in one.worst_rows)
    yield from (f"  worst class: {_subset(subset)}" for subset in one.worst_classes[:5])
    yield from (f"  worst slice: {_subset(subset)}" for subset in one.worst_slices[:5])


def _row(row: WorstRow) -> str:
    parts = {"id": row.id, "label": row.label, "baseline": row.baseline, "candidate": row.candidate}
    known = (
        f"{name} {one:.4g}" if isinstance(one, float) else f"{name} {one}"
        for name, one in parts.items()
        if one is not None
    )
    return ", ".join([str(row.row), *known])


def _subset(one: Subset) -> str:
    figure = (
        f"{one.candidate:.3g}" if one.baseline is None else f"from {one.baseline:.3g} to {one.candidate:.3g}"
    )
    return f"{one.column}={one.value} ({counted(one.rows, 'row')}, {figure})"


def _interval(metric: str, loss: str, low: float, high: float) -> str:
    ends = (
        f"{100 * low:z.2f} to {100 * high:z.2f} points" if metric in COUNTED else f"{low:.3g} to {high:.3g}"
    )
    return f"a {loss.rpartition('_')[2]} of {ends}, at 95% confidence"


def _shown(metric: str, value: float) -> str:
    return f"{value:.2%}" if metric in COUNTED else f"{value:.4g}"


def _limit(limit: Limit) -> str:
    return f"{limit.metric} {'<=' if limit.at_most else '>='} {limit.bound:g}"
