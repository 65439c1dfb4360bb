"""From the sums over a data set to its metrics, their intervals, and what got worst."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from assay.fidelity.evaluation.intervals import interval_of, replicates_of
from assay.fidelity.evaluation.plans import Plan
from assay.fidelity.evaluation.tallies import GROUPS, MOST_LISTED, Tally
from assay.fidelity.results import Evaluation, Subset, WorstRow
from assay.fidelity.side_by_side import Role
from assay.formats.values import Array
from assay.protocol.data_metrics import loss_name

_NEIGHBOURS = 10
_NEARLY_ALL = 0.95
_MOST_NATS = 700.0


def evaluation_of(
    name: str, plan: Plan, tally: Tally, *, baseline: str | None, is_private: bool
) -> Evaluation:
    """With `is_private`, rows go by their numbers alone, and no class or slice is named."""
    with np.errstate(all="ignore"):
        sums = _Sums(tally)
        sides = {role: dict(_of_side(role, sums, tally)) for role in ("candidate", "baseline")}
        own, metrics = sides["candidate"], dict[str, float]()
        for metric, replicates in own.items():
            metrics[metric] = float(replicates[0])
            if (theirs := sides["baseline"].get(metric)) is not None:
                metrics[f"baseline_{metric}"] = float(theirs[0])
                loss = loss_name(metric, plan.lower_is_better)
                difference = replicates - theirs if loss.endswith("rise") else theirs - replicates
                metrics |= _with_interval(loss, difference, metric, plan.rows)
        for metric, (replicates, rows) in _of_both(plan, sums, tally):
            metrics |= _with_interval(metric, replicates, metric, rows, is_bounded=True)
    if "cosine" in tally.sums:
        metrics["worst_pooled_cosine"] = float(tally.worst[0][1].candidate or 0) if tally.worst else 1.0
    deciding = own.get(plan.metric or "", np.array([math.nan]))
    is_figure_an_error = plan.task == "regression" or (plan.task == "tokens" and plan.metric != "accuracy")
    return Evaluation(
        data=name,
        digest=plan.digest,
        rows=plan.rows,
        task=plan.task or plan.function or "",
        outputs=plan.outputs,
        labels=plan.labels,
        metric=plan.metric,
        baseline=baseline,
        lower_is_better=plan.lower_is_better,
        metrics={key: value for key, value in metrics.items() if math.isfinite(value)},
        replicates=tuple(float(f"{one:.9g}") for one in deciding) if np.isfinite(deciding).all() else (),
        form=_form_of("candidate", tally),
        baseline_form=_form_of("baseline", tally),
        is_telling=_is_telling(metrics, tally),
        nonfinite_row=tally.nonfinite_row,
        worst_rows=tuple(WorstRow(row=one.row) if is_private else one for _, one in tally.worst),
        worst_classes=() if is_private else _worst(_classes(tally, plan.labels or ""), False),
        worst_slices=() if is_private else _worst(_slices(tally, bool(baseline)), is_figure_an_error),
    )


def _form_of(role: Role, tally: Tally) -> str:
    """Accuracy cannot see a lost softmax, nor scores that contradict the model's own label."""
    shares = {
        name: np.sum(tally.sums.get(f"{role} {name}", 0)) / tally.sums["rows"].sum()
        for name in ("bounded", "consistent")
    }
    return " and ".join(name for name, share in shares.items() if share >= _NEARLY_ALL)


def _is_telling(metrics: Mapping[str, float], tally: Tally) -> bool:
    """Labels on which the trusted side does worse than a constant answer are not for this output."""
    if "truth" in tally.sums:
        mean, square = (
            tally.sums[name].sum() / tally.sums["rows"].sum() for name in ("truth", "truth squared")
        )
        spread = math.sqrt(max(0.0, square - mean**2))
        return not spread or not metrics.get("baseline_rmse", metrics["rmse"]) > 1.1 * spread
    if "perplexity" in metrics and not tally.classes:
        classes = tally.sums["classes"].sum() / tally.sums["positions"].sum()
        is_guessed = metrics.get("baseline_accuracy", metrics["accuracy"]) < 1.5 / classes
        return not (is_guessed and metrics.get("baseline_perplexity", metrics["perplexity"]) > classes)
    return not tally.classes or metrics.get("baseline_accuracy", metrics["accuracy"]) >= 0.5 / len(
        tally.classes
    )


class _Sums:
    def __init__(self, tally: Tally) -> None:
        self._sums, self.is_used = tally.sums, tally.sums["rows"] > 0

    def __contains__(self, name: str) -> bool:
        return name in self._sums

    def mean(self, name: str) -> Array:
        """Over the real positions, or else over the rows."""
        count = self._sums.get("positions", self._sums["rows"])
        return replicates_of(self._sums[name], self.is_used) / replicates_of(count, self.is_used)


def _of_side(role: Role | str, sums: _Sums, tally: Tally) -> Iterator[tuple[str, Array]]:
    for metric, term in {"accuracy": "right", "top5_accuracy": "top5", "mae": "absolute"}.items():
        if f"{role} {term}" in sums:
            yield metric, sums.mean(f"{role} {term}")
    if tally.classes and f"{role} right" in sums:
        rows, given, right = (
            replicates_of(np.stack([one[name] for one in tally.classes.values()]), sums.is_used)
            for name in ("rows", f"{role} given", f"{role} right")
        )
        yield (
            "macro_f1",
            np.nansum(2 * right / (rows + given), axis=0) / np.count_nonzero(rows + given, axis=0),
        )
    if f"{role} squared" in sums:
        yield "rmse", np.sqrt(sums.mean(f"{role} squared").clip(0))
    if f"{role} surprise" in sums:
        yield "perplexity", np.exp(np.minimum(sums.mean(f"{role} surprise"), _MOST_NATS))
    if f"{role} score" in sums:
        yield "score", tally.sums[f"{role} score"]


def _of_both(plan: Plan, sums: _Sums, tally: Tally) -> Iterator[tuple[str, tuple[Array, int]]]:
    """Each with the rows that it rests on."""
    if "to wrong" in sums:
        yield "flips", (sums.mean("to wrong") + sums.mean("to right"), plan.rows)
    terms = {"flips_to_wrong": "to wrong", "flips_to_right": "to right", "kl": "kl", "same_top": "same"}
    for metric, term in (terms | {"pooled_cosine": "cosine"}).items():
        if term in sums:
            yield metric, (sums.mean(term), plan.rows)
    if plan.task == "embedding" and len(tally.kept) > _NEIGHBOURS + 1:
        yield "neighbours_kept", (_neighbours_kept(tally.kept), len(tally.kept))


def _neighbours_kept(kept: Mapping[int, Mapping[str, Array]]) -> Array:
    nearest, count = [], len(kept)
    for role in ("baseline", "candidate"):
        vectors = np.stack([kept[row][role] for row in sorted(kept)])
        np.fill_diagonal(distances := -(vectors @ vectors.T), np.inf)
        nearest.append(np.argsort(distances, axis=1, kind="stable")[:, :_NEIGHBOURS])
    shares = (nearest[0][:, :, None] == nearest[1][:, None]).sum(axis=(1, 2)) / _NEIGHBOURS
    rows, sums = (np.bincount(np.arange(count) % GROUPS, one) for one in (np.ones(count), shares))
    return replicates_of(sums, rows > 0) / replicates_of(rows, rows > 0)


def _with_interval(
    name: str, replicates: Array, metric: str, rows: int, *, is_bounded: bool = False
) -> dict[str, float]:
    value, low, high = interval_of(replicates, metric, rows)
    if is_bounded:
        low, high = (
            max(low, -1.0 if metric == "pooled_cosine" else 0.0),
            high if metric == "kl" else min(high, 1.0),
        )
    return {name: value, f"{name}_low": low, f"{name}_high": high}


def _classes(tally: Tally, column: str) -> Iterator[Subset]:
    """With the share of each class that each side gets right."""
    for label, counts in tally.classes.items():
        if rows := int(counts["rows"].sum()):
            theirs = float(counts["baseline right"].sum() / rows) if "baseline right" in counts else None
            ours = float(counts["candidate right"].sum() / rows)
            yield Subset(column=column, value=str(label), rows=rows, baseline=theirs, candidate=ours)


def _slices(tally: Tally, has_baseline: bool) -> Iterator[Subset]:
    for column, values in tally.usable_slices().items():
        for value, (rows, theirs, ours) in values.items():
            if len(values) > 1 and math.isfinite(theirs + ours):
                baseline = float(theirs / rows) if has_baseline else None
                yield Subset(
                    column=column,
                    value=str(value),
                    rows=int(rows),
                    baseline=baseline,
                    candidate=float(ours / rows),
                )


def _worst(subsets: Iterator[Subset], lower_is_better: bool) -> tuple[Subset, ...]:
    """A loss counts by the root of its rows, so that a tiny subset does not come first by chance."""

    def loss(one: Subset) -> float:
        other = float(not lower_is_better) if one.baseline is None else one.baseline
        weight = 1 if one.baseline is None else math.sqrt(one.rows)
        return (one.candidate - other) * (1 if lower_is_better else -1) * weight

    ranked = sorted(
        (one for one in subsets if loss(one) > 1e-9), key=lambda one: (-loss(one), one.column, one.value)
    )
    return tuple(ranked[:MOST_LISTED])
