"""Whether a model that is bad after a change was as bad before it."""

import math
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

from assay.fidelity.cost.growth import growth, is_comparable
from assay.fidelity.results import Measurement, ModelResult, Regression, Status
from assay.settings import ModelSettings

# An error that is large already moves by far less than this on other threads or another processor.
_MARGIN_DB = 1.0


class Standing(NamedTuple):
    """A model in one run, with its own status."""

    result: ModelResult
    regression: Regression | None
    rows: Sequence[Measurement]

    @property
    def is_bad(self) -> bool:
        return self.regression is not None or self.result.status.is_bad


def is_worse(before: Standing | None, after: Standing, settings: ModelSettings) -> bool:
    """A fault that was there excuses no other, and no greater one."""
    if not after.is_bad or before is None or not before.is_bad:
        return after.is_bad
    old, new = dict(_statuses(before.result)), dict(_statuses(after.result))
    if old[""] is Status.INVALID or (old[""] is Status.ERROR and not before.result.examples):
        return new[""].rank < old[""].rank  # It did not run, so there is nothing else to compare.
    if any(status.rank < old.get(part, Status.UNSUPPORTED).rank for part, status in new.items()):
        return True
    if after.regression and not (before.regression and _is_no_greater(before, after, settings)):
        return True
    broken = _of_broken_outputs(before.rows)
    return any(_has_worsened(broken.get(key), row) for key, row in _of_broken_outputs(after.rows).items())


def _statuses(result: ModelResult) -> Iterator[tuple[str, Status]]:
    yield "", result.status
    yield from ((f"example {one.name}", one.status) for one in result.examples if one.status.is_bad)
    yield from ((f"target {one.name}", one.status) for one in result.targets if one.status.is_bad)
    if result.baseline and result.baseline.fault:
        yield "baseline", result.baseline.fault.status


def _is_no_greater(before: Standing, after: Standing, settings: ModelSettings) -> bool:
    """For a regression on both sides, in what the measurements do not show."""
    old, new = before.result, after.result
    if (new.properties or {}).keys() - (old.properties or {}).keys() and old.properties is not None:
        return False
    if new.cost and new.cost.increase:
        was_costly = old.cost and old.cost.increase and is_comparable(old.cost, new.cost)
        if not (old.cost and was_costly) or any(growth(old.cost, new.cost, settings)):
            return False
    has_figures = any(row.comparison == "history" and row.passed is False for row in after.rows)
    is_same = (old.provenance.model, old.provenance.runtime) == (new.provenance.model, new.provenance.runtime)
    return not new.drift or (bool(old.drift) and (has_figures or is_same))


def _has_worsened(old: Measurement | None, new: Measurement) -> bool:
    """For a figure of an output that breaks a limit. `old` is None unless it broke one before."""
    if old is None or (new.passed is False and old.passed is not False):
        return new.passed is False
    if math.isnan(old.value) or math.isnan(new.value):
        return not math.isnan(old.value)
    if new.metric == "sqnr_db":
        return new.value < old.value - _MARGIN_DB
    if new.passed is not False or new.limit is None:
        return False
    beyond, was_beyond = abs(new.value - new.limit), abs(old.value - new.limit)
    if new.metric.endswith("_db"):
        return beyond > was_beyond + _MARGIN_DB
    return beyond > was_beyond * (1 if new.comparison == "labels" else 10 ** (_MARGIN_DB / 20))


def _of_broken_outputs(rows: Sequence[Measurement]) -> dict[tuple[object, ...], Measurement]:
    """Every figure of the outputs that break a limit."""
    place = attrgetter("comparison", "target", "example", "output")
    broken = {place(row) for row in rows if row.passed is False}
    return {(*place(row), row.metric): row for row in rows if place(row) in broken}
