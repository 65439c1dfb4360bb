"""For each task, what each row of a batch adds to its metrics."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from assay.errors import InvalidModelError, RunError
from assay.fidelity.evaluation.feeding import Batch
from assay.fidelity.evaluation.plans import IGNORED, Plan, by_position
from assay.fidelity.side_by_side import Role
from assay.formats.values import Array, is_float
from assay.settings import Task

_LEAST_PROBABILITY = 1e-12
_TOP = 5
# Segmentation marks a pixel that does not count so.
_VOID = 255


@dataclass(frozen=True)
class Answered:
    """A batch with each side's outputs, by the owner's names."""

    file: str
    batch: Batch
    outputs: Mapping[Role, Mapping[str, Array]]
    mask: Array | None

    def of(self, output: str | None) -> dict[Role, Array]:
        sides = {role: one[output] for role, one in self.outputs.items() if output}
        if len({one.shape for one in sides.values()}) > 1:
            raise RunError(f"{self.file}: the two models give {output!r} other shapes.")
        return sides

    def bad_label(self, column: str | None, place: int, what: str) -> InvalidModelError:
        return InvalidModelError(
            f"{self.file}: in the column {column!r}, row {self.batch.rows[place]:,} {what}."
        )


@dataclass
class Scores:
    """Each array has one element a row."""

    is_spoiled: Array
    loss: Array
    """How much worse the candidate is than the baseline, or else than the truth."""
    terms: dict[str, Array] = field(default_factory=dict)
    figures: dict[Role, Array] = field(default_factory=dict)
    """The task's main figure, by which slices are compared."""
    labels: Array | None = None
    answers: dict[Role, Array] = field(default_factory=dict)
    kept: dict[str, Sequence[Any] | Array] = field(default_factory=dict)


def scores_of(plan: Plan, answered: Answered) -> Scores:
    count = len(answered.batch.rows)
    scores = Scores(np.zeros(count, bool), np.zeros(count), {"rows": np.ones(count)})
    with np.errstate(all="ignore"):
        _BY_TASK[plan.task](plan, answered, scores)
    return scores


def _classification(plan: Plan, answered: Answered, scores: Scores) -> None:
    sides = {role: one.reshape(len(one), -1) for role, one in answered.of(plan.scores).items()}
    logs = {role: _log_probabilities(one, plan.is_distribution) for role, one in sides.items()}
    scores.is_spoiled = _spoiled(logs, np.isnan) if logs else scores.is_spoiled
    answers = {role: one.reshape(-1) for role, one in answered.of(plan.answer).items()} or {
        role: (one if one.shape[1] > 1 else logs[role]).argmax(axis=1) for role, one in sides.items()
    }
    if "baseline" in answers:
        same = answers["baseline"] == answers["candidate"]
        scores.terms["same"], scores.loss = same, 1.0 - same
        scores.terms |= {"kl": _divergence(logs)} if logs else {}
    scores.answers = answers
    for role, one in sides.items():
        scores.terms[f"{role} bounded"] = _is_bounded(one)
        if plan.answer:
            scores.terms[f"{role} consistent"] = answers[role] == one.argmax(axis=1)
    if plan.labels is None:
        scores.figures = (
            {"baseline": scores.terms["rows"], "candidate": 1 - scores.loss} if len(answers) > 1 else {}
        )
        return
    classes = None if plan.names_classes else logs["candidate"].shape[1]
    scores.labels = labels = _classes_of(plan.labels, answered, classes, answers["candidate"])
    scores.figures = right = {role: one == labels for role, one in answers.items()}
    scores.terms |= {f"{role} right": one for role, one in right.items()}
    scores.loss = right.get("baseline", True) * 1.0 - right["candidate"]
    if "baseline" in right:
        scores.terms |= {"to wrong": scores.loss > 0, "to right": scores.loss < 0}
    if classes:
        true = {role: np.take_along_axis(one, labels[:, None], 1) for role, one in logs.items()}
        # Among the rows that went wrong, those that lost the most probability come first.
        fall = np.exp(true.get("baseline", 0.0)) - np.exp(true["candidate"])
        scores.loss = scores.loss * (1 + np.nan_to_num(fall[:, 0]).clip(0))
        for role, one in logs.items() if classes > _TOP else ():
            scores.terms[f"{role} top5"] = ((one >= true[role]).sum(axis=1) <= _TOP) & ~np.isnan(
                true[role][:, 0]
            )


def _classes_of(column: str, answered: Answered, classes: int | None, like: Array) -> Array:
    """`classes` is None where the model names its classes itself."""
    labels = _stacked(column, answered)
    labels = labels.reshape(len(labels), -1)
    if (
        labels.shape[1] > 1
        and (is_bad := ~np.isclose(labels.astype(np.float64).sum(axis=1), 1, atol=0.01)).any()
    ):
        what = 'is not one class. For a yes or a no in each place, set task = "tokens"'
        raise answered.bad_label(column, int(is_bad.argmax()), what)
    labels = labels.argmax(axis=1) if labels.shape[1] > 1 else labels[:, 0]
    wanted = str if like.dtype.kind == "O" else int | float
    if labels.dtype.kind == "O" or wanted is str:
        for place in (place for place, one in enumerate(labels.tolist()) if not isinstance(one, wanted)):
            kind = "text" if wanted is str else "the number of a class"
            raise answered.bad_label(column, place, f"has no label, or one that is not {kind}")
    if wanted is str:
        return labels
    return _numbers_of_classes(column, answered, labels.astype(np.float64), classes)


def _numbers_of_classes(column: str, answered: Answered, labels: Array, classes: int | None) -> Array:
    is_bad = ~(labels == np.rint(labels))
    if classes:
        is_bad |= ((labels < 0) | (labels >= classes)) & ~((labels == IGNORED) & (labels.ndim > 1))
    if is_bad.any():
        place = tuple(np.argwhere(is_bad)[0])
        has = f"the model has the classes 0 to {classes - 1:,}" if classes else "a class is a whole number"
        raise answered.bad_label(column, place[0], f"has the label {labels[place]:g}, and {has}")
    return labels.astype(np.int64)


def _regression(plan: Plan, answered: Answered, scores: Scores) -> None:
    sides = {
        role: one.reshape(len(one), -1).astype(np.float64) for role, one in answered.of(plan.scores).items()
    }
    scores.is_spoiled = _spoiled(sides, lambda one: ~np.isfinite(one))
    if plan.labels is None:
        return
    labels = _stacked(plan.labels, answered)
    labels = labels.reshape(len(labels), -1)
    if (has := labels.shape[1]) != (wanted := sides["candidate"].shape[1]):
        raise answered.bad_label(
            plan.labels, 0, f"has {has:,} numbers, and the output {plan.scores!r} {wanted:,}"
        )
    for place, row in enumerate(labels.tolist() if labels.dtype.kind == "O" else ()):
        if not all(isinstance(one, int | float) for one in row):
            raise answered.bad_label(plan.labels, place, "has no label, or one that is no number")
    labels = labels.astype(np.float64)
    if (is_bad := ~np.isfinite(labels).all(axis=1)).any():
        raise answered.bad_label(plan.labels, int(is_bad.argmax()), "has NaN or infinity")
    scores.terms |= {"truth": labels.mean(axis=1), "truth squared": (labels**2).mean(axis=1)}
    for role, one in sides.items():
        scores.figures[role] = np.abs(one - labels).mean(axis=1)
        scores.terms |= {
            f"{role} absolute": scores.figures[role],
            f"{role} squared": ((one - labels) ** 2).mean(1),
        }
    scores.loss = scores.figures["candidate"] - scores.figures.get("baseline", 0.0)


def _tokens(plan: Plan, answered: Answered, scores: Scores) -> None:
    sides = {role: by_position(one, plan.class_axis) for role, one in answered.of(plan.scores).items()}
    count, positions, classes = sides["candidate"].shape
    targets, is_real = _targets(plan, answered, (count, positions), max(2, classes))
    scores.terms |= {f"{role} bounded": _is_bounded(one) for role, one in sides.items()}
    rows = np.nonzero(is_real)[0]

    def by_row(values: Array) -> Array:
        return np.bincount(rows, values, count)

    logs = {role: _log_probabilities(one[is_real], plan.is_distribution) for role, one in sides.items()}
    tops, real = {role: one.argmax(axis=1) for role, one in logs.items()}, by_row(np.ones(len(rows)))
    scores.terms["positions"], scores.is_spoiled = real, by_row(_spoiled(logs, np.isnan)) > 0
    if "baseline" in logs:
        scores.terms |= {
            "kl": by_row(_divergence(logs)),
            "same": by_row(tops["baseline"] == tops["candidate"]),
        }
        scores.figures = {"baseline": np.zeros(count), "candidate": scores.terms["kl"] / real.clip(1)}
    for role, one in logs.items() if targets is not None else ():
        true = np.asarray(targets)[is_real]
        surprise, right = by_row(-one[np.arange(len(true)), true]), by_row(tops[role] == true)
        scores.terms |= {f"{role} surprise": surprise, f"{role} right": right}
        scores.figures[role] = (right if plan.metric == "accuracy" else surprise) / real.clip(1)
    scores.terms["classes"] = real * max(2, classes)
    if scores.figures:
        rise = scores.figures["candidate"] - scores.figures.get("baseline", float(plan.metric == "accuracy"))
        scores.loss = -rise if plan.metric == "accuracy" else rise


def _targets(
    plan: Plan, answered: Answered, shape: tuple[int, int], classes: int
) -> tuple[Array | None, Array]:
    """The label of each position, if there are any, and whether the position counts."""
    mask = answered.mask
    is_real = mask if mask is not None and mask.shape == shape else np.ones(shape, bool)
    if (column := plan.next_tokens or plan.labels) is None:
        return None, is_real
    labels = _stacked(column, answered).reshape(shape[0], -1)
    if labels.dtype.kind == "O" or not (
        labels.shape[1] == shape[1] or is_real[:, labels.shape[1] :].sum() == 0 < shape[1] - labels.shape[1]
    ):
        raise answered.bad_label(
            column, 0, f"does not have a class number for each of {shape[1]:,} positions"
        )
    labels = np.pad(labels, [(0, 0), (0, shape[1] - labels.shape[1])]).astype(np.float64)
    is_void = (labels == _VOID) & (classes <= _VOID)
    targets = _numbers_of_classes(column, answered, np.where(is_real & ~is_void, labels, IGNORED), classes)
    if plan.next_tokens:
        targets = np.pad(targets[:, 1:], [(0, 0), (0, 1)], constant_values=IGNORED)
    return targets, is_real & (targets != IGNORED)


def _embedding(plan: Plan, answered: Answered, scores: Scores) -> None:
    pooled = {role: mean_pooled(one, answered.mask) for role, one in answered.of(plan.scores).items()}
    scores.is_spoiled = _spoiled(pooled, lambda one: ~np.isfinite(one))
    if "baseline" not in pooled:
        return
    ours, theirs = (
        np.nan_to_num(one / np.linalg.norm(one, axis=1, keepdims=True)) for one in pooled.values()
    )
    cosines = np.where(ours.any(axis=1) | theirs.any(axis=1), np.einsum("ij,ij->i", ours, theirs), 1)
    scores.terms["cosine"], scores.loss = cosines, 1 - cosines - 1e-9
    scores.figures = {"baseline": np.ones(len(cosines)), "candidate": cosines}
    scores.kept = dict(zip(pooled, (np.float32(ours), np.float32(theirs)), strict=True))  # type: ignore[arg-type]


def mean_pooled(values: Array, mask: Array | None) -> Array:
    """The mean over the real positions, or over a picture's pixels."""
    values = values.astype(np.float64)
    if values.ndim == 3 and mask is not None and mask.shape == values.shape[:2]:
        return np.asarray(
            np.where(mask[..., None], values, 0).sum(axis=1) / mask.sum(axis=1, keepdims=True).clip(1)
        )
    axes = (1,) if values.ndim == 3 else tuple(range(2, values.ndim))
    return np.asarray(values.mean(axis=axes).reshape(len(values), -1))


def _for_a_function(plan: Plan, answered: Answered, scores: Scores) -> None:
    places = range(len(answered.batch.rows))
    for role, outputs in answered.outputs.items():
        scores.kept[role] = [{name: np.array(one[at]) for name, one in outputs.items()} for at in places]
    scores.kept["labels"] = answered.batch.columns[plan.labels] if plan.labels else [None] * len(places)


def _stacked(column: str, answered: Answered) -> Array:
    values = answered.batch.columns[column]
    for place in (
        at for at in range(len(values)) if isinstance(values, list) and values[at].shape != values[0].shape
    ):
        raise answered.bad_label(
            column, place, "has another number of labels than rows with inputs like its own"
        )
    return np.asarray(values)


def _log_probabilities(scores: Array, is_distribution: bool) -> Array:
    """Along the second of two axes. A single score is that of the class 1 against the class 0."""
    scores = scores.astype(np.float64 if scores.size < 2**20 or not is_float(scores.dtype) else np.float32)
    if scores.shape[1] == 1:
        scores = np.hstack([1 - scores if is_distribution else 0 * scores, scores])
    logs = np.log(np.maximum(scores, _LEAST_PROBABILITY)) if is_distribution else scores
    logs -= logs.max(axis=1, keepdims=True)
    logs -= np.log(np.exp(logs).sum(axis=1, keepdims=True))
    return np.asarray(logs)


def _is_bounded(scores: Array) -> Array:
    flat = scores.reshape(len(scores), -1)
    return np.asarray((flat.min(axis=1) >= 0) & (flat.max(axis=1) <= 1))


def _divergence(logs: Mapping[Role, Array]) -> Array:
    """KL(baseline ‖ candidate). A class that both ban adds nothing."""
    theirs, ours = (np.maximum(logs[role], -1e30) for role in ("baseline", "candidate"))
    return np.asarray(np.einsum("ij,ij->i", np.exp(theirs), theirs - ours))


def _spoiled(sides: Mapping[Role, Array], is_bad: Callable[[Array], Array]) -> Array:
    bad = {role: is_bad(one).any(axis=1) for role, one in sides.items()}
    return np.asarray(bad["candidate"] & ~bad.get("baseline", np.False_))


_BY_TASK: dict[Task | None, Callable[[Plan, Answered, Scores], None]] = {
    "classification": _classification,
    "regression": _regression,
    "tokens": _tokens,
    "embedding": _embedding,
    None: _for_a_function,
}
