"""The user's own metric, such as mAP or a word error rate."""

import math
import pkgutil
import runpy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from assay.errors import RunError
from assay.fidelity.side_by_side import Role
from assay.formats.values import Array

# Each group costs one more call on nearly all the rows.
_GROUPS = 11


def scored_by(name: str, kept: Mapping[int, Mapping[str, Any]], roles: Sequence[Role]) -> dict[str, Array]:
    """For each side: its score on all the rows, and then without each group of them."""
    function, rows = _resolved(name), sorted(kept)
    left_out = [None, *range(min(_GROUPS, len(rows)) if len(rows) > 1 else 0)]
    parts = [[kept[row] for row in rows if row % _GROUPS != group] for group in left_out]
    return {
        f"{role} score": np.array([_called(function, name, part, role) for part in parts]) for role in roles
    }


def _resolved(name: str) -> Callable[..., Any]:
    place, _, attribute = name.rpartition(":")
    try:
        found: Callable[..., Any] = (
            runpy.run_path(place)[attribute] if place.endswith(".py") else pkgutil.resolve_name(name)
        )
    except Exception as error:
        raise RunError(f"The metric {name} cannot be loaded: {type(error).__name__}: {error}") from None
    return found


def _called(function: Callable[..., Any], name: str, rows: Sequence[Mapping[str, Any]], role: Role) -> float:
    try:
        score = float(function([row[role] for row in rows], [row["labels"] for row in rows]))
    except Exception as error:
        # Its text could quote the data.
        raise RunError(f"The metric {name} raised {type(error).__name__} on the {role}'s outputs.") from None
    if not math.isfinite(score):
        raise RunError(f"The metric {name} gave {score} for the {role}.")
    return score
