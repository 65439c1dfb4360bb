"""The one group that each model of a report is counted in. Every form takes its numbers from here."""

from collections import Counter
from collections.abc import Mapping

from assay.fidelity.results import ModelResult, Run, Status
from assay.report.records import Report, unjudged_models

WORSE, REGRESSED, ALREADY_BAD = "worse", "regressed", "already bad"
UNJUDGED, ACCEPTED, UNCOMPARED = "not judged", "accepted", "pass with no reference"
OTHER_BAD = tuple(one.value for one in Status if one.is_bad and one is not Status.REGRESSED)
"""The groups of the models that are bad, and have no open regression."""

_NOT_BAD = (one.value for one in Status if not one.is_bad)
GROUPS = (WORSE, REGRESSED, *OTHER_BAD, ALREADY_BAD, UNJUDGED, ACCEPTED, *_NOT_BAD, UNCOMPARED)
"""Worst first. A model is in the first that fits it."""


def groups_of(run: Run) -> dict[str, str]:
    """By model, worst first. It has the missing models too, of which the run has no result."""
    fitting = [(one.model, _by_status(one)) for one in run.models]
    regressed = [(one.model, REGRESSED) for one in run.regressions]
    if not isinstance(run, Report):
        fitting += [*regressed, *((one.model, UNJUDGED) for one in unjudged_models(run))]
    else:
        fitting += [*regressed, *((note.model, UNJUDGED) for note in run.unjudged)]
        fitting += ((one.regression.model, ACCEPTED) for one in run.accepted)
        if run.gate:  # It asks only whether the change is to blame, so that takes the place of a status.
            already_bad = run.already_bad
            fitting = [pair for pair in fitting if pair[0] not in already_bad]
            fitting += ((model, WORSE) for model in run.gate.worse)
            fitting += ((model, ALREADY_BAD) for model in already_bad)
    groups: dict[str, str] = {}
    for model, group in sorted(fitting, key=lambda pair: GROUPS.index(pair[1])):
        groups.setdefault(model, group)
    return groups


def tally(groups: Mapping[str, str]) -> Counter[str]:
    """How many models each group has, worst first."""
    return Counter(groups.values())


def count_other_bad(groups: Mapping[str, str]) -> int:
    return sum(group in OTHER_BAD for group in groups.values())


def _by_status(result: ModelResult) -> str:
    return UNCOMPARED if result.status is Status.PASS and not result.compared else result.status.value
