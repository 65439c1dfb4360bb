"""Tell a model's data sets from its samples, by the names of their columns."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import IO

from assay.errors import InvalidModelError, OutsideFaultError
from assay.fidelity.evaluation.feeding import has_default
from assay.formats.data_sets.files import LABELS, column_names, is_parquet
from assay.formats.onnx_file import OnnxModel
from assay.formats.samples.matching import port_names
from assay.formats.samples.names import suffix_of
from assay.runtime.inputs.examples import Claim
from assay.storage.backends.base import Entry
from assay.tasks.records import DataSource, FleetModel
from assay.text import some

_MOST_OPENED = 200


def with_data_sets(
    model: FleetModel,
    labels: str | None,
    open_entry: Callable[[Entry], IO[bytes]],
    ports: Callable[[], OnnxModel],
) -> FleetModel:
    """A file with labels is a sample too only if it also has references, since samples are stored."""
    labels, notes = labels or LABELS, list(model.samples.notes)
    declared = {
        model.folder + one.files[0]
        for one in model.samples.sets
        if one.files[0] == one.name and not one.is_found
    }
    entries = [*(one for one in model.files if one.key in declared), *model.candidates]
    found, only_data = list[DataSource](), {one.key for one in model.candidates if is_parquet(one.key)}
    for entry, columns in _columns_of(entries, labels, open_entry, notes):
        inputs = {port.name for port in ports().required_inputs}
        has_labels = labels in columns and (labels != LABELS or labels not in port_names(ports()))
        needed = {name for name in inputs if not has_default(name)}
        is_own = model.samples.claim is Claim.OWNER and (entry.key in declared or inputs & columns)
        if (has_labels and is_own) or (
            inputs & columns and needed <= columns and (has_labels or is_parquet(entry.key))
        ):
            found.append(DataSource(entry, model.archive, is_meant=has_labels))
        elif has_labels and len(columns) > 1 and model.samples.claim is Claim.OWNER:
            name = entry.key.removeprefix(model.folder)
            notes.append(
                f"{name} has labels, and no column named for an input: {some(map(repr, sorted(inputs)))}."
            )
        if has_labels and (columns - {labels}).isdisjoint(port.name for port in ports().proto.graph.output):
            only_data.add(entry.key)
    if not (found or only_data) and len(notes) == len(model.samples.notes):
        return model
    both = {one.entry.key for one in found}
    sets = (
        replace(one, is_found=True) if model.folder + one.name in both else one
        for one in model.samples.sets
        if model.folder + one.name not in only_data
    )
    return replace(
        model,
        data_sets=tuple(found),
        samples=replace(model.samples, sets=tuple(sets), notes=tuple(notes)),
        candidates=tuple(one for one in model.candidates if one.key not in only_data),
    )


def _columns_of(
    entries: list[Entry], labels: str, open_entry: Callable[[Entry], IO[bytes]], notes: list[str]
) -> Iterator[tuple[Entry, set[str]]]:
    """Of the Parquet files, and the npz files with labels. A bad npz file is reported as a sample."""
    tables = (one for one in entries if is_parquet(one.key) or suffix_of(one.key) == ".npz")
    for entry in sorted(tables, key=lambda one: -one.size)[:_MOST_OPENED]:
        try:
            with open_entry(entry) as file:
                columns = column_names(entry.key.rpartition("/")[2], file)
        except (InvalidModelError, OutsideFaultError, OSError) as error:
            if is_parquet(entry.key) and not isinstance(error, InvalidModelError):
                raise
            notes += [str(error)] if is_parquet(entry.key) else []
        else:
            if is_parquet(entry.key) or labels in columns:
                yield entry, columns
