"""Find the candidate's values in whose place the baseline's can stand, as the check of its layers does."""

import numpy as np

from assay.fidelity.rounding.folding import folded_like
from assay.fidelity.rounding.layers import Tracing
from assay.fidelity.rounding.measure import Trial, trace
from assay.fidelity.rounding.records import Known, Record, Recording, is_comparable
from assay.fidelity.rounding.traced import Layer, Traced
from assay.formats.onnx_file import OnnxModel
from assay.formats.values import Value
from assay.runtime.target import Target
from assay.scratch import ScratchFolder


def paired_values(baseline: OnnxModel, candidate: OnnxModel, trial: Trial, target: Target) -> dict[str, str]:
    """The baseline's name for each such float tensor of the main graph.

    A value that a later layer scales back, as after SmoothQuant, is none of them.
    """
    with ScratchFolder("values") as folder, np.errstate(all="ignore"):
        recording = _NamedRecording(folded_like(candidate, baseline), target, folder)
        recording.names = {}
        tracing = _NamedTracing(candidate, target, recording, trial.ours)
        tracing.found = {}
        trace(recording, tracing, trial)
    names = {one: one.name for one in recording.records if one.node is None} | recording.names
    return {
        name: names[record]
        for name, (record, suspect) in tracing.found.items()
        if record in names and not (suspect and suspect.fate == "compensated")
    }


class _NamedRecording(Recording):
    names: dict[Record, str]
    """The first in the main graph. A record itself may have been made inside a branch or a function."""

    def computed(self, name: str, held: Known) -> None:
        if (record := _record_in(held.reads, held.value)) and record.node:
            self.names.setdefault(record, name)


class _NamedTracing(Tracing):
    found: dict[str, tuple[Record, Layer | None]]

    def computed(self, name: str, held: Traced) -> None:
        is_settled = held.node is None and not held.weights and not held.coding
        if is_settled and (record := _record_in(held.reads, held.own)):
            self.found[name] = record, held.suspect


def _record_in(reads: frozenset[Record], value: Value) -> Record | None:
    if len(reads) != 1 or not (isinstance(value, np.ndarray) and is_comparable(value)):
        return None
    (record,) = reads
    return record if record.sample.size and record.shape == value.shape else None
