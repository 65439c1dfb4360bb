"""How a flow's result reads as a Prefect state. Automations can match the names."""

from typing import Any

from prefect.client.schemas.objects import State
from prefect.states import Completed, Failed

from assay.fidelity.results import Run
from assay.report.records import Report, unjudged_models
from assay.report.wording import why_incomplete, why_no_verdict
from assay.tasks.upload.results import Upload
from assay.text import counted, some

COULD_NOT = "Incomplete"


def state_of(result: object) -> State[Any]:
    if isinstance(result, Upload) and result.failures:
        name = "Invalid" if all(failure.invalid for failure in result.failures) else COULD_NOT
        first = result.failures[0].message
        return Failed(name=name, message=f"{counted(len(result.failures), 'file')} failed. {first}")
    if not isinstance(result, Run):
        return Completed()
    if regressed := [regression.model for regression in result.regressions]:
        return Failed(name="Regressed", message=f"{counted(len(regressed), 'regression')}: {some(regressed)}")
    fleets = result.other_fleets if isinstance(result, Report) and result.whole_store else ()
    if others := [other.fleet for other in fleets if other.regressions]:
        return Failed(name="Regressed", message=f"Regressions in other fleets: {some(others)}")
    if isinstance(result, Report) and result.verdict == "unknown":
        return Failed(name="NoVerdict", message=why_no_verdict(result))
    if not isinstance(result, Report) and unjudged_models(result):
        return Failed(name=COULD_NOT, message=why_incomplete(result))
    if bad := [model.model for model in result.models if model.status.is_bad]:
        return Completed(name="BadModels", message=f"{counted(len(bad), 'bad model')}: {some(bad)}")
    if result.is_bad:
        return Completed(name="BadModels", message="Another fleet of the store has a bad model.")
    return Completed(message=f"{counted(len(result.models), 'model')}, no regression")
