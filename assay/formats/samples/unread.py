"""For a model that is left with no samples, name the files that may have been meant as some."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from assay.errors import InvalidModelError, OutsideFaultError
from assay.formats.fitting import fits
from assay.formats.onnx_file import OnnxModel
from assay.formats.samples import names
from assay.formats.samples.matching import port_names
from assay.formats.samples.npz import is_position
from assay.formats.samples.search import Beside, Note
from assay.formats.tensor_files import npz_sizes, read_npy, read_npz
from assay.text import some

_MOST_FILES, _MOST_BYTES = 8, 4 * 2**20
# An array of more rows, or with such a name, is a table that the model's user looks things up in.
_MOST_ROWS = 16
_OF_TABLES = {"mean", "means", "std", "scale", "embedding", "embeddings", "table", "centroids", "anchors"}


def notes_on_unread(model: OnnxModel, beside: Beside, paths: Iterable[str]) -> Iterator[Note]:
    """A shape alone never makes a sample: weights have shapes too, and a sample is stored."""
    ports, small = some(map(repr, sorted(port_names(model))), 8), []
    for path in paths:
        words, suffix = beside.words_of(path), names.suffix_of(path)
        if suffix in names.PICKLES:
            yield Note((path,), f"{path} is pickled, and so is never read. Save it with numpy.savez.")
        elif suffix == ".npz" and names.is_named_as_sample(words):
            yield Note((path,), f"{path} holds no array that is named for a port. The model has {ports}.")
        elif (
            suffix in (".npy", ".npz") and beside.sizes[path] <= _MOST_BYTES and _OF_TABLES.isdisjoint(words)
        ):
            small += [path] if names.side_in(words) != "output" else []
    for path in small[:_MOST_FILES]:
        with suppress(InvalidModelError, OutsideFaultError):
            if _fits_by_shape(model, beside, path):
                advice = "input.npy" if names.suffix_of(path) == ".npy" else "samples.npz"
                cause = "fits the model, but no name shows that it is a sample"
                yield Note((path,), f"{path} {cause}. If it is one, name it {advice}.")


def _fits_by_shape(model: OnnxModel, beside: Beside, path: str) -> bool:
    with beside.open(path) as file:
        if names.suffix_of(path) == ".npy":
            ports, arrays = model.required_inputs, [read_npy(file, beside.sizes[path])]
        else:
            ports, sizes = [*model.required_inputs, *model.proto.graph.output], npz_sizes(file)
            is_plausible = all(map(is_position, sizes)) and sum(sizes.values()) <= _MOST_BYTES
            arrays = list(read_npz(file).values()) if is_plausible else []
    return len(arrays) == len(ports) and all(
        fits(array, port.type) and port.type.tensor_type.shape.dim and len(array) <= _MOST_ROWS
        for array, port in zip(arrays, ports, strict=True)
    )
