"""The error of a variant's layers, beside the error that their precision predicts."""

from collections.abc import Sequence
from typing import Any

from assay.fidelity.judge import EXCESS_DB
from assay.fidelity.results import Measurement
from assay.report.page_data.figures import figure, present

OF_EACH_LAYER = _ERROR, _PREDICTED = ("layer_error_db", "layer_predicted_db")
"""Both are relative to the layer's signal. A run may have only the excess of its worst layers."""

_JUDGED = {"layer_excess_db": "layer", "weight_excess_db": "weight"}
_MOST_LAYERS = 200


def layers_of(rows: Sequence[Measurement]) -> dict[str, Any] | None:
    """In the order in which they run. Of a deep graph, those that are furthest above their prediction."""
    layers: dict[tuple[str, str], dict[str, Any]] = {}
    for row in (one for one in rows if one.metric in OF_EACH_LAYER):
        layers.setdefault((row.output, "layer"), {})[row.metric] = row.value
    for layer in layers.values():
        layer["excess"] = layer[_ERROR] - layer[_PREDICTED]
    for row in (one for one in rows if one.metric in _JUDGED):
        layer = layers.setdefault((row.output, _JUDGED[row.metric]), {"excess": row.value})
        layer["is_fault"] = layer.get("is_fault") or row.passed is False
    ranked = sorted(layers, key=lambda key: (not layers[key].get("is_fault"), -layers[key]["excess"]))
    kept = set(ranked[:_MOST_LAYERS])
    listed = [
        present(
            {
                "node": node,
                "part": part,
                "excess": figure(layer["excess"], 3),
                "error": figure(layer.get(_ERROR), 3),
                "predicted": figure(layer.get(_PREDICTED), 3),
                "fault": layer.get("is_fault") or None,
            }
        )
        for (node, part), layer in layers.items()
        if (node, part) in kept
    ]
    return {"limit": EXCESS_DB, "listed": listed} if listed else None
