"""For a model that is left with no references, name the files that may have been meant as samples."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

import onnx

from assay.errors import InvalidModelError, OutsideFaultError
from assay.formats.fitting import fits
from assay.formats.onnx_file import OnnxModel
from assay.formats.samples import names
from assay.formats.samples.matching import port_names
from assay.formats.samples.names import Side
from assay.formats.samples.npz import is_position
from assay.formats.samples.search import Beside, Note
from assay.formats.tensor_files import npz_sizes, read_npy, read_npz
from assay.formats.values import Array
from assay.text import some

_MOST_FILES, _MOST_BYTES = 8, 4 * 2**20
# An array of more rows, or with such a name, is a table that the model's user looks things up in.
_MOST_ROWS = 16
_OF_TABLES = {"mean", "means", "std", "scale", "embedding", "embeddings", "table", "centroids", "anchors"}


def notes_on_unread(model: OnnxModel, beside: Beside, paths: Iterable[str], lacking: Side) -> Iterator[Note]:
    """A shape alone never makes a sample: weights have shapes too, and a sample is stored."""
    ports, small = some(map(repr, sorted(port_names(model))), 8), []
    for path in paths:
        words, suffix = beside.words_of(path), names.suffix_of(path)
        is_plausible = names.side_in(words) in (None, lacking) and _OF_TABLES.isdisjoint(words)
        if suffix in names.PICKLES:
            yield Note((path,), f"{path} is pickled, and so is never read. Save it with numpy.savez.")
        elif suffix == ".npz" and names.is_named_as_sample(words):
            yield Note((path,), f"{path} holds no array that is named for a port. The model has {ports}.")
        elif suffix in (".npy", ".npz") and is_plausible and beside.sizes[path] <= _MOST_BYTES:
            small.append(path)
    for path in small[:_MOST_FILES]:
        with suppress(InvalidModelError, OutsideFaultError):
            if name := _name_by_shape(model, beside, path, lacking):
                cause = "fits the model, but no name shows that it is a sample"
                yield Note((path,), f"{path} {cause}. If it is one, name it {name}.")


def _name_by_shape(model: OnnxModel, beside: Beside, path: str, lacking: Side) -> str | None:
    """The name under which the file would be read, if it fits."""
    inputs, outputs = model.required_inputs, list(model.proto.graph.output)
    with beside.open(path) as file:
        if names.suffix_of(path) == ".npy":
            arrays, ports = [read_npy(file, beside.sizes[path])], inputs if lacking == "input" else outputs
            return f"{lacking}.npy" if _all_fit(arrays, ports) else None
        sizes = npz_sizes(file)
        if all(map(is_position, sizes)) and sum(sizes.values()) <= _MOST_BYTES:
            return "samples.npz" if _all_fit(list(read_npz(file).values()), inputs + outputs) else None
    return None


def _all_fit(arrays: list[Array], ports: list[onnx.ValueInfoProto]) -> bool:
    return len(arrays) == len(ports) and all(
        fits(array, port.type) and port.type.tensor_type.shape.dim and len(array) <= _MOST_ROWS
        for array, port in zip(arrays, ports, strict=True)
    )
