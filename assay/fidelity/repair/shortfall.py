"""How far figures are from their limits, as a ratio of error powers. It only guides a search."""

import math
from collections.abc import Iterable, Mapping

from assay.protocol.data_metrics import OF_ONE_MODEL
from assay.protocol.tolerances import Limit

_SIZES = ("max_abs", "max_rel", "rmse")
# Flipped answers grow with an error's size, and lost accuracy with its power.
_EXPONENT_OF_COUNTS = 1.5
_MOST = 1e12


def shortfall_of(metrics: Mapping[str, float], limits: Iterable[Limit]) -> float | None:
    """Above 1 if a limit is broken. None if the figures do not tell."""
    ratios = [_ratio(metrics, one) for one in limits if one.metric in metrics]
    return max((one for one in ratios if one is not None), default=None)


def _ratio(metrics: Mapping[str, float], limit: Limit) -> float | None:
    name, value = limit.metric, metrics[limit.metric]
    if name == "sqnr_db":
        return float(10 ** (min(120.0, limit.bound - (value if value > 0 else 0.0)) / 10))
    is_own = name in OF_ONE_MODEL and f"baseline_{name}" in metrics
    ideal = metrics[f"baseline_{name}"] if is_own else 0.0 if limit.at_most else 1.0
    loss, allowed = ((one - ideal) * (1 if limit.at_most else -1) for one in (value, limit.bound))
    if "cosine" in name:
        loss = loss if loss < 1 else 1.0
    if allowed <= 0 or not math.isfinite(loss):
        return None
    is_power = "cosine" in name or name.startswith("kl")
    exponent = 1.0 if is_power else 2.0 if name in _SIZES and not is_own else _EXPONENT_OF_COUNTS
    return float(min(_MOST, max(0.0, loss) / allowed) ** exponent)
