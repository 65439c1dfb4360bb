"""Read back the outputs of the models that most need looking at, to plot their errors element by element."""

from collections.abc import Iterator
from contextlib import suppress

from assay.errors import MissingValueError
from assay.fidelity.history.twins import twin_of
from assay.fidelity.metrics.pairs import FormMismatchError, pair_tensors
from assay.fidelity.metrics.profiles import profile_of
from assay.fidelity.results import ModelResult, StoredValue
from assay.report.page_data.outputs import ErrorPlot, worst_outputs
from assay.storage.store import blob_key
from assay.tasks.report.rejudge import Judged
from assay.tasks.report.stored_run import StoredRun

_MOST_MODELS = 100
_LARGEST_OUTPUT = 32 << 20
_MOST_BYTES = 256 << 20


def error_plots(stored: StoredRun, judged: Judged) -> dict[str, ErrorPlot]:
    """Of each model's worst output that is stored. Regressions come first, then the worst statuses."""
    regressed = {regression.model for regression in judged.run.regressions}
    plots, budget, tried = {}, _MOST_BYTES, 0
    for result in sorted(judged.run.models, key=lambda one: (one.model not in regressed, one.status.rank)):
        for place, ours, theirs in _pairs(stored, judged, result):
            tried += 1
            entry = stored.store.backend.stat(blob_key(ours.digest))
            if entry and entry.size <= min(_LARGEST_OUTPUT, budget):
                budget -= 2 * entry.size
                with suppress(MissingValueError, FormMismatchError):
                    if profile := profile_of(pair_tensors(stored.read(ours), stored.read(theirs))):
                        plots[result.model] = ErrorPlot(*place, profile)
            break
        if tried == _MOST_MODELS:
            break
    return plots


def _pairs(
    stored: StoredRun, judged: Judged, result: ModelResult
) -> Iterator[tuple[tuple[str, str, str], StoredValue, StoredValue]]:
    own = {example.name: example for example in result.examples}
    accepted = judged.history.get(result.model)
    past = {example.name: example for example in accepted.result.examples} if accepted else {}
    baseline = stored.results.get(result.baseline.model) if result.baseline else None
    for place in worst_outputs(judged.rows.get(result.model, ())):
        name, output, comparison = place
        if comparison == "history":
            example = twin_of(past[name], result) if name in past else None
            others = past[name].outputs if example else {}
        elif (example := own.get(name)) and comparison == "baseline":
            others = twin.outputs if (twin := twin_of(example, baseline)) else {}
        else:
            others = example.references if example and comparison == "reference" else {}
        ours, theirs = example.outputs.get(output) if example else None, others.get(output)
        if ours and theirs and ours.digest != theirs.digest and not (ours.private or theirs.private):
            yield place, ours, theirs
