"""Find a model's samples among the files beside it, and fetch only those whose names fit its ports."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import IO

import onnx

from assay.errors import RunError
from assay.formats.onnx_file import OnnxModel, read_structure
from assay.formats.ort_file import read_ort
from assay.formats.samples.search import MAX_FOUND_EXAMPLES, Beside, Note, search
from assay.formats.samples.sets import SampleSet
from assay.formats.samples.trial import try_proposals
from assay.formats.samples.unread import notes_on_unread
from assay.runtime.inputs.examples import Claim
from assay.runtime.sandbox.parent import SandboxError
from assay.storage.backends.base import Entry
from assay.tasks.convert.data_sets import with_data_sets
from assay.tasks.ingest.claims import is_named_for, model_stem
from assay.tasks.worker.local_model import LocalModel
from assay.tasks.worker.source_file import open_in_source
from assay.text import counted

_MOST_NOTES = 3


def find_samples(local: LocalModel) -> list[Note]:
    """Move the candidates that fit to its samples or data sets. Returns what there is to say of the rest."""
    described = cache(lambda: local.own_work(_ports_and_data_files, local.onnx.path, local.model.kind))
    try:
        labels = local.own_settings.labels
        local.model = with_data_sets(local.model, labels, partial(_opened, local), lambda: described()[0])
        if not local.model.candidates:
            return []
        found, notes = _found(local, *described())
    except SandboxError as fault:
        raise RunError(f"Reading the model and its samples {fault}.") from None
    model = local.model
    sets = (*model.samples.sets, *found)
    texts = [*dict.fromkeys(note.text for note in notes if model.taken_files.isdisjoint(note.files))]
    if (more := len(texts) - _MOST_NOTES) > 1:
        texts[_MOST_NOTES:] = [f"There is such a fault in {counted(more, 'more file')}."]
    tolerances = model.samples.tolerance_file if sets else None
    samples = replace(
        model.samples, sets=sets, tolerance_file=tolerances, notes=(*model.samples.notes, *texts)
    )
    local.model = replace(model, samples=samples, candidates=())
    return notes


def _found(
    local: LocalModel, ports: OnnxModel, data_files: Sequence[str]
) -> tuple[list[SampleSet], list[Note]]:
    model = local.model
    listed = ((entry.key.removeprefix(model.folder), entry) for entry in model.candidates)
    entries = {path: entry for path, entry in listed if path not in data_files}
    sizes = {path: entry.size for path, entry in entries.items()}
    beside = Beside(model_stem(model.key), sizes, lambda path: _opened(local, entries[path]))
    # Beside model.onnx, the references and the notes are that model's.
    is_borrower = model.samples.claim is Claim.BORROWER
    own = [path for path in entries if not is_borrower or is_named_for(model.key, path)]

    proposals, notes = search(ports, beside)
    mentioned = {path for note in notes for path in note.files}
    mentioned |= {path for one in proposals for path in one.files}
    found: list[SampleSet] = []
    if proposals := proposals[: MAX_FOUND_EXAMPLES + 1]:
        wanted = (entries[path] for one in proposals for path in one.files)
        local.add_files(replace(model, files=(*model.files, *wanted)))
        found, misfits = local.own_work(try_proposals, ports, proposals, set(own))
        notes += misfits
    if not any(one.has_references for one in (*model.samples.sets, *found)):
        unread = [path for path in own if path not in mentioned]
        notes += notes_on_unread(ports, beside, unread, "output" if found else "input")
    return found, [note for note in notes if note.files[-1] in own]


def _opened(local: LocalModel, entry: Entry) -> IO[bytes]:
    if local.model.archive or entry in local.model.files:
        return (local.path.parent / entry.key.removeprefix(local.model.folder)).open("rb")
    return open_in_source(local.job, entry)


def _ports_and_data_files(path: Path, kind: str) -> tuple[OnnxModel, Sequence[str]]:
    """The model without its nodes and weights, which is small enough to leave the sandbox."""
    model = read_ort(path).ports if kind == "ort" else read_structure(path)
    graph, required = model.proto.graph, {port.name for port in model.required_inputs}
    defaults = [onnx.TensorProto(name=port.name) for port in graph.input if port.name not in required]
    bare = onnx.GraphProto(input=graph.input, output=graph.output, initializer=defaults)
    return OnnxModel(path, onnx.ModelProto(graph=bare)), list(model.data_files)
