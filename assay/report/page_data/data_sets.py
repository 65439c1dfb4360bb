"""A model on its data sets: the metrics, the worst rows, classes and slices."""

from typing import Any

from assay.fidelity.evaluation.intervals import COUNTED
from assay.fidelity.evaluation.messages import summary
from assay.fidelity.results import Evaluation, WorstRow
from assay.report.page_data.figures import figure, present


def evaluated(one: Evaluation) -> dict[str, Any]:
    return present(
        {
            "data": one.data,
            "digest": one.digest,
            "rows": one.rows,
            "task": one.task,
            "summary": summary(one),
            "metric": one.metric,
            "metrics": {name: figure(value, 6) for name, value in one.metrics.items()},
            "shares": [name for name in COUNTED if name in one.metrics],
            "worstRows": list(map(_cells, one.worst_rows)),
            "classes": one.worst_classes,
            "slices": one.worst_slices,
        }
    )


def _cells(row: WorstRow) -> list[str | None]:
    """As text, since JavaScript would round an id of more than 53 bits."""
    measured = (row.label, row.baseline, row.candidate)
    cells = (row.row, row.id, *(f"{one:.4g}" if isinstance(one, float) else one for one in measured))
    return [None if cell is None else str(cell) for cell in cells]
