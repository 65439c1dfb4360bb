"""Look at a data set's first rows and at the model's answer to them, and decide how to measure it."""

import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from assay.errors import InvalidModelError
from assay.fidelity.evaluation.feeding import MASKS, Batch, Feeder, alike_rows, has_default
from assay.formats.data_sets.files import LABELS, DataFile
from assay.formats.data_sets.rows import Layout
from assay.formats.values import Array, Example, is_float
from assay.protocol.hashing import digest_file
from assay.runtime.models.onnx import OnnxFile
from assay.settings import ModelSettings, Task
from assay.text import some, suggestion

IGNORED = -100
"""The label of a position that does not count, as in PyTorch."""

_IDS = ("id", "ids", "row_id", "idx")
_SCORES = re.compile(r"logit|prob|score|pred|class", re.IGNORECASE)
_POOLED = re.compile(r"embed", re.IGNORECASE)
FIRST_ROWS, _SAMPLE_ROWS, _LABELS_SEEN = 32, 8, 4096
_CHUNK_BYTES, _CHUNK_ROWS = 4 * 2**20, 2048
_VOCABULARY = 1000


@dataclass(frozen=True, kw_only=True)
class Plan:
    """It goes by the names of the model that it was made with, the owner."""

    digest: str
    rows: int
    inputs: Mapping[str, str]
    """The column for each input that has one."""
    labels: str | None
    id: str | None
    slices: tuple[str, ...]
    task: Task | None = None
    """None where the user's function measures it."""
    scores: str | None = None
    """The output that is measured."""
    answer: str | None = None
    """A classifier's output that holds the class itself."""
    outputs: tuple[str, ...] = ()
    """Those two, or all that the user's function gets."""
    is_distribution: bool = False
    names_classes: bool = False
    """Its answer is not just the place of its greatest score."""
    class_axis: int | None = -1
    """Among positions. None where each score is a yes or a no of its own."""
    next_tokens: str | None = None
    """The column in which each position's label is that of the position after it."""
    metric: str | None = None
    """The one that judges it by default."""
    function: str | None = None
    lower_is_better: bool = False
    chunk: int = 1
    seconds_per_row: float = 0.0

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(filter(None, [*self.inputs.values(), self.labels, self.id, *self.slices])))


def plan_for(model: OnnxFile, data: DataFile, settings: ModelSettings) -> tuple[Plan, Example]:
    """With the first rows as a private example."""
    layout = data.layout()
    plan = _columns_for(model, data, layout, settings)
    feeder = Feeder(model, plan.inputs, data.name)
    chunk = next(data.chunks(plan.columns, range(min(layout.rows, FIRST_ROWS)), FIRST_ROWS))
    groups = alike_rows(chunk, plan.inputs.values())
    batch = max(groups, key=lambda one: sum(np.size(one.columns[name][0]) for name in plan.inputs.values()))
    batch = batch.part(slice(1 if settings.metric else min(_SAMPLE_ROWS, feeder.suitable_rows(batch))))
    model.load()
    started = time.perf_counter()
    outputs, _ = feeder.run(batch)
    seconds = (time.perf_counter() - started) / len(batch.rows)
    row_bytes = sum(np.asarray(column[0]).nbytes for column in batch.columns.values())
    plan = replace(
        plan, chunk=max(1, min(_CHUNK_ROWS, _CHUNK_BYTES // max(1, row_bytes))), seconds_per_row=seconds
    )
    if settings.metric:
        lower = bool(settings.lower_is_better)
        plan = replace(
            plan, function=settings.metric, metric="score", outputs=tuple(outputs), lower_is_better=lower
        )
    else:
        offered = _offered(outputs, settings.output)
        plan = _with_task(plan, batch, offered, settings.task, data)
    return plan, model.described(feeder.example(batch))


def _columns_for(model: OnnxFile, data: DataFile, layout: Layout, settings: ModelSettings) -> Plan:
    ports, labels = list(model.input_types()), settings.labels or LABELS
    outputs = {port.name for port in model.structure.proto.graph.output}
    labels = labels if settings.labels or labels in layout.columns or "label" in outputs else "label"
    if settings.labels and labels not in layout.columns:
        advice = suggestion(labels, layout.columns) or f" It has {some(map(repr, layout.columns), 8)}."
        raise InvalidModelError(f"{data.name} has no column {labels!r} to take the labels from.{advice}")
    others = [name for name in layout.columns if name not in {*ports, labels}]
    for name in (one for one in others if layout.columns[one] == "array" and one not in outputs):
        if not (has_default(name) or settings.metric):
            advice = suggestion(name, [*ports, labels]) or f" The model takes {some(map(repr, ports), 8)}."
            raise InvalidModelError(
                f"{data.name}: the column {name!r}, from row 0 on, fits no input.{advice}"
            )
    inputs = {port: port for port in ports if port in layout.columns}
    for port in (one for one in ports if one not in inputs and not (inputs and has_default(one))):
        has = some(map(repr, layout.columns), 8)
        raise InvalidModelError(f"{data.name} has no column for the input {port!r}. It has {has}.")
    if not (layout.rows and inputs):
        raise InvalidModelError(f"{data.name} has no rows." if inputs else "The model takes no inputs.")
    categories = [one for one in others if layout.columns[one] == "category" and one not in outputs]
    identifier = next((one for one in categories if one.lower() in _IDS), None)
    return Plan(
        digest=digest_file(data.path),
        rows=layout.rows,
        inputs=inputs,
        labels=labels if labels in layout.columns and (labels not in ports or settings.labels) else None,
        id=identifier,
        slices=tuple(one for one in categories if one != identifier),
    )


def _offered(outputs: Mapping[str, Array], stated: str | None) -> dict[str, Array]:
    """Those whose names suggest scores or embeddings come first."""
    if stated and stated not in outputs:
        has = some(map(repr, outputs), 8) or "none"
        raise InvalidModelError(f"The model has no output {stated!r} with a row for each row. It has {has}.")
    names = (
        [stated]
        if stated
        else sorted(outputs, key=lambda one: not (_SCORES.search(one) or _POOLED.search(one)))
    )
    return {name: outputs[name] for name in names}


def _with_task(
    plan: Plan, batch: Batch, outputs: Mapping[str, Array], task: Task | None, data: DataFile
) -> Plan:
    labels = np.asarray(batch.columns[plan.labels][0]) if plan.labels else None
    floats = [name for name, one in outputs.items() if is_float(one.dtype)]
    answers = [name for name, one in outputs.items() if name not in floats and one[:1].size == 1]
    if labels is not None and labels.size > 1:  # An output that has the labels' shape, or one axis more.
        floats.sort(key=lambda name: outputs[name][0].ndim not in (labels.ndim, labels.ndim + 1))
    elif labels is not None:
        floats.sort(key=lambda name: sum(extent > 1 for extent in outputs[name].shape[1:]) > 1)
    scores = outputs[floats[0]] if floats else None
    task = task or _inferred(
        _labels_in(plan, batch, data), floats[0] if floats else "", scores, bool(answers)
    )
    answer = answers[0] if answers and task == "classification" else None
    if scores is None and not answer:
        raise InvalidModelError(
            f"No output of the model suits {task} on {data.name}. Name a function with `metric`."
        )
    is_elementwise = (
        task == "tokens" and scores is not None and labels is not None and labels.size == scores[0].size
    )
    if scores is not None and task == "tokens" and scores.ndim < 3 and not is_elementwise:
        raise InvalidModelError(f"The output {floats[0]!r} has no axis of positions, which tokens need.")
    plan = replace(plan, task=task, scores=floats[0] if floats else None, answer=answer)
    plan = replace(plan, outputs=tuple(filter(None, (answer, plan.scores))))
    if task == "embedding" or scores is None:
        return replace(plan, metric="accuracy" if answer and plan.labels else None, names_classes=True)
    if task == "regression":
        return replace(plan, metric="rmse" if plan.labels else None, lower_is_better=True)
    is_first = scores.ndim > 3 and (labels is None or labels.shape != scores.shape[1:-1])
    plan = replace(plan, class_axis=None if is_elementwise else 1 if is_first else -1)
    plan = replace(
        plan,
        is_distribution=_is_distribution(
            by_position(scores, plan.class_axis) if task == "tokens" else scores
        ),
    )
    if task == "classification":
        places = scores.reshape(len(scores), -1).argmax(axis=1)
        names_classes = bool(answer) and not (
            scores[0].size > 1 and np.array_equal(outputs[answer or ""].ravel(), places)
        )
        return replace(plan, metric="accuracy" if plan.labels else None, names_classes=names_classes)
    plan = replace(plan, next_tokens=_next_tokens(plan, batch, scores))
    if plan.next_tokens or (plan.labels and scores.ndim == 3 and scores.shape[-1] >= _VOCABULARY):
        return replace(plan, metric="perplexity", lower_is_better=True)
    return replace(plan, metric="accuracy" if plan.labels else None)


def by_position(scores: Array, class_axis: int | None) -> Array:
    """With the axes rows, positions and classes."""
    scores = scores[..., None] if class_axis is None else np.moveaxis(scores, class_axis, -1)
    return scores.reshape(len(scores), -1, scores.shape[-1])


def _labels_in(plan: Plan, batch: Batch, data: DataFile) -> Array | None:
    """Of the batch, or of many more rows if each has one: the first few counts may all be 0 or 1."""
    if plan.labels is None:
        return None
    own = batch.columns[plan.labels]
    if isinstance(own, list):
        return np.asarray(own[0])[None]
    if own[:1].size * _LABELS_SEEN > _CHUNK_BYTES:
        return own
    more = next(data.chunks([plan.labels], range(min(plan.rows, _LABELS_SEEN)), _LABELS_SEEN))
    return own if isinstance(column := more.columns[plan.labels], list) else column


def _inferred(labels: Array | None, name: str, scores: Array | None, has_answer: bool) -> Task:
    if scores is None:
        return "classification"
    if labels is None:
        if not (_SCORES.search(name) or _is_distribution(scores)):
            return "embedding"
        return "tokens" if sum(extent > 1 for extent in scores.shape[1:]) > 1 else "classification"
    is_binary = labels.dtype.kind in "biuf" and bool(np.isin(labels, (0, 1)).all())
    if labels[:1].size == 1:
        return "classification" if has_answer or scores[0].size > 1 or is_binary else "regression"
    if labels[0].size != scores[0].size:
        return "tokens"
    if (
        labels.ndim == 2
        and labels.dtype.kind in "biuf"
        and labels.min() >= 0
        and np.allclose(labels.sum(axis=1), 1)
    ):
        return "classification"
    return "tokens" if is_binary else "regression"


def _is_distribution(scores: Array) -> bool:
    """A quantized softmax adds up only roughly. A single score stands for two classes."""
    rows = (
        scores.astype(np.float64).reshape(len(scores), -1) if scores.ndim < 3 else scores.astype(np.float64)
    )
    is_whole = rows.shape[-1] == 1 or np.allclose(rows.sum(axis=-1), 1, atol=0.1)
    return bool(rows.min() >= 0 and rows.max() <= 1 and is_whole)


def _next_tokens(plan: Plan, batch: Batch, logits: Array) -> str | None:
    """A language model's labels are its own input. A masked one repeats its input, and predicts no next."""
    columns = (np.asarray(batch.columns[name]) for name in plan.inputs.values() if name not in MASKS)
    names = [name for name in plan.inputs.values() if name not in MASKS]
    for name, ids in zip(names, columns, strict=True):
        if (
            ids.dtype.kind not in "iu"
            or ids.ndim != 2
            or plan.class_axis != -1
            or logits.ndim != 3
            or ids.max() >= logits.shape[-1]
        ):
            continue
        if plan.labels is None:
            repeats = (
                logits.argmax(axis=-1)[:, : ids.shape[1]] == ids if ids.shape[1] <= logits.shape[1] else True
            )
            return None if np.mean(repeats) > 0.5 else name
        labels = np.asarray(batch.columns[plan.labels])
        is_own = labels.shape == ids.shape and ((labels == ids) | (labels == IGNORED)).all()
        return plan.labels if is_own else None
    return None
