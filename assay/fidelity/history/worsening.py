"""Whether a model that is bad after a change was as bad before it."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from assay.fidelity.cost.growth import growth, is_comparable
from assay.fidelity.results import Measurement, ModelResult, Regression, Status, inputs_key
from assay.formats.values import PROBE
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


class _Output(NamedTuple):
    comparison: str | None
    target: str | None
    example: str
    output: str


_Figures = dict[str, Measurement]
"""Of one output, by metric."""


def is_worse(before: Standing | None, after: Standing, settings: ModelSettings) -> bool:
    """A fault that was there excuses no other, and no greater one."""
    if not after.is_bad or before is None or not before.is_bad:
        return after.is_bad
    old, new = before.result, after.result
    if new.status.rank < old.status.rank:
        return True
    if not (_has_run(old) and _has_run(new)):  # That it did not run excuses no wrong answer.
        return _has_run(new)
    statuses = dict(_bad_parts(old))
    if any(status.rank < statuses.get(part, Status.PASS).rank for part, status in _bad_parts(new)):
        return True
    if after.regression and (before.regression is None or _has_new_regression(old, new, settings)):
        return True
    broken, still_broken = _broken_outputs(before), _broken_outputs(after)
    if any(_has_worsened(broken.get(output), figures) for output, figures in still_broken.items()):
        return True
    is_same = (old.provenance.model, old.provenance.runtime) == (new.provenance.model, new.provenance.runtime)
    return bool(new.drift) and not (is_same or _measures_its_drift(still_broken))


def _has_run(result: ModelResult) -> bool:
    return any(example.outputs for example in result.examples)


def _bad_parts(result: ModelResult) -> Iterator[tuple[tuple[str, str], Status]]:
    yield from (
        (("example", inputs_key(one.inputs)), one.status) for one in result.examples if one.status.is_bad
    )
    yield from ((("target", one.name), one.status) for one in result.targets if one.status.is_bad)
    if result.baseline and result.baseline.fault and result.baseline.fault.status.is_bad:
        yield ("baseline", result.baseline.model), result.baseline.fault.status


def _has_new_regression(old: ModelResult, new: ModelResult, settings: ModelSettings) -> bool:
    """In what the measurements do not show."""
    if old.properties is not None and (new.properties or {}).keys() - old.properties.keys():
        return True
    if new.cost and new.cost.increase:
        was_costly = old.cost and old.cost.increase and is_comparable(old.cost, new.cost)
        if not (old.cost and was_costly) or any(growth(old.cost, new.cost, settings)):
            return True
    return bool(new.drift and not old.drift)


def _broken_outputs(standing: Standing) -> dict[_Output, _Figures]:
    """Those that break a limit. A sample is known by its inputs, since its file can be renamed."""
    keys = {one.name: inputs_key(one.inputs) for one in standing.result.examples if not one.probe}
    outputs = defaultdict[_Output, _Figures](dict)
    for row in standing.rows:
        example = row.example if row.comparison == "history" else keys.get(row.example, row.example)
        outputs[_Output(row.comparison, row.target, example, row.output)][row.metric] = row
    return {key: own for key, own in outputs.items() if any(row.passed is False for row in own.values())}


def _measures_its_drift(broken: Mapping[_Output, _Figures]) -> bool:
    """On its own examples, if it drifts on any. A sketch does not measure a large difference."""
    drifted = {key: own for key, own in broken.items() if key.comparison == "history"}
    own = [figures for key, figures in drifted.items() if not key.example.startswith(PROBE)]
    return bool(drifted) and not any(map(_has_no_size, own or drifted.values()))


def _has_no_size(figures: _Figures) -> bool:
    if "sqnr_db" in figures:
        return not figures["sqnr_db"].value > -math.inf
    return "mismatch_fraction" in figures and figures["mismatch_fraction"].value == 1


def _has_worsened(old: _Figures | None, new: _Figures) -> bool:
    if old is None or (_has_no_size(new) and not _has_no_size(old)):
        return True
    return any(_is_further_off(old[metric], row) for metric, row in new.items() if metric in old)


def _is_further_off(old: Measurement, new: Measurement) -> bool:
    if math.isnan(old.value) or math.isnan(new.value):
        return not math.isnan(old.value)
    if new.metric == "sqnr_db":
        return new.value < old.value - _MARGIN_DB
    if new.passed is not False or old.passed is not False or new.limit is None:
        return new.passed is False and old.passed is not False
    beyond, was_beyond = abs(new.value - new.limit), abs(old.value - new.limit)
    if new.metric.endswith("_db"):
        return beyond > was_beyond + _MARGIN_DB
    return beyond > was_beyond * (1 if new.comparison == "labels" else 10 ** (_MARGIN_DB / 20))
