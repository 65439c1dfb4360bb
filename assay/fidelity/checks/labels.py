"""A candidate against its baseline on data sets, beside what their outputs and layers have shown."""

from collections.abc import Sequence
from dataclasses import replace

from assay.fidelity.checks.variant import Judged
from assay.fidelity.evaluation.verdicts import covers, judged_outputs, verdicts_on
from assay.fidelity.results import Evaluation, Status, Verdict, worst
from assay.protocol.tolerances import Limit


def judged_on_data(
    judged: Judged, evaluations: Sequence[Evaluation], limits: Sequence[Limit], *, has_output_limits: bool
) -> Judged:
    """What the rows say replaces the verdicts on distance, where the candidate differs everywhere."""
    is_vouched_for = worst([Verdict(Status.PASS), *judged.verdicts]).status is Status.PASS
    if (
        not (is_vouched_for or has_output_limits)
        and judged.is_retrained
        and covers(judged_outputs(evaluations, limits), judged.moved)
    ):
        judged = replace(
            judged, outputs=[(diff, Verdict(Status.PASS)) for diff, _ in judged.outputs], overall=[]
        )
    return replace(judged, on_data=list(verdicts_on(evaluations, limits, is_vouched_for=is_vouched_for)))
