"""Convert one model, and write the result."""

import io
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO

from assay.errors import ConversionError, InvalidModelError, StorageError
from assay.formats.onnx_file import OnnxModel
from assay.formats.onnx_import.escaped_text import NotTextError, escape_model
from assay.formats.onnx_import.examples import SAMPLES_BINDING, ExampleWriter
from assay.formats.onnx_import.graph_document import WrittenGraph, write_graph
from assay.formats.onnx_import.interface import Interface
from assay.formats.onnx_import.literals import CONSTANTS_FILE, Json
from assay.formats.onnx_import.outline import OUTLINE_FILE, outline_of
from assay.formats.onnx_import.request import GRAPH_FILE, Files, write_request
from assay.formats.onnx_import.tolerated import restated
from assay.formats.onnx_import.weights import Weight
from assay.formats.origins.models import OnnxOrigins
from assay.formats.safetensors_file import SAFETENSORS, StoredValue, write_safetensors
from assay.formats.values import Example, Value
from assay.protocol.bundle import PRIVATE_FOLDER, Bundle, write_bundle
from assay.protocol.bundle import replacing as replacing_path
from assay.protocol.workload import stated_digests
from assay.scratch import ScratchFolder
from assay.text import some

_WEIGHTS_BINDING = "weights"
_WEIGHTS_FILE = f"{_WEIGHTS_BINDING}.safetensors"
_MAX_WEIGHTS_IN_MEMORY = 64 * 2**20


@dataclass(frozen=True)
class Conversion:
    bundle: Bundle
    """The request and its objects. Local values exist only once `write` has made `private/`."""
    withheld: frozenset[str]
    """The objects that hold private values after all, and must never be stored."""
    warnings: tuple[str, ...]
    restatements: tuple[str, ...]
    """Those of the warnings that say how `model` differs from `source`."""
    source: OnnxModel = field(repr=False)
    model: OnnxModel = field(repr=False)
    weights: Mapping[str, Weight] = field(repr=False)
    """Where the model holds the value of each weight port."""
    local_samples: Mapping[str, Value] = field(repr=False)

    def named_for_content(self) -> "Conversion":
        """Most files are called model.onnx, and a store gives a name and version to only one of them."""
        request = self.bundle.request
        if (digests := stated_digests(request)) is None:
            return self
        name = f"{request['name']}-{digests.revision.removeprefix('sha256:')[:12]}"
        return replace(self, bundle=replace(self.bundle, request=request | {"name": name}))

    def write(self, folder: Path) -> None:
        """Write the whole bundle. The model's files must still be there: weights are streamed from them."""
        private = folder / PRIVATE_FOLDER
        try:
            if self.weights and _WEIGHTS_FILE not in self.bundle.objects:
                with replacing(private / _WEIGHTS_FILE) as file:
                    write_safetensors(file, _stored_weights(self.model, self.weights))
            if self.local_samples:
                with replacing(private / f"{SAMPLES_BINDING}.safetensors") as file:
                    write_safetensors(file, {key: StoredValue.of(v) for key, v in self.local_samples.items()})
            with replacing(private / OUTLINE_FILE) as file:
                file.write(outline_of(self.model, self.weights))
        except OSError as error:
            raise StorageError(f"The bundle cannot be written to {folder}: {error.strerror}.") from error
        write_bundle(self.bundle, folder)


def convert_onnx(
    model: OnnxModel,
    *,
    name: str,
    examples: Sequence[Example] = (),
    publish_weights: bool = False,
    publish_samples: bool = True,
    origins_of: Callable[[OnnxModel], OnnxOrigins] = OnnxOrigins,
) -> Conversion:
    """State a model as a workload. Raises `ConversionError` for one that the protocol cannot state.

    Published weights above 64 MiB lie in a temporary file, which lasts as long as `bundle.objects` does.
    """
    # Privacy belongs to a port, so one private example decides for all.
    publish_samples = publish_samples and not any(example.private for example in examples)
    original = model
    model, restatements = restated(original)
    written = _graph_of(model)
    interface = Interface.of(written)
    weights = {interface.weights[weight.graph_input].name: weight for weight in written.weights}
    files = Files(objects=_Objects())
    source: Json = {"kind": "local", "binding": _WEIGHTS_BINDING}
    if publish_weights and weights:
        source = {"kind": "file", "file": _publish(_stored_weights(model, weights), files)}
    samples = ExampleWriter(
        interface,
        files,
        public=publish_samples,
        public_weights=publish_weights,
        escaped=written.form.escaped_text,
        origins=None if publish_weights else origins_of(original),
    )
    request = write_request(
        name,
        written,
        interface,
        files,
        samples.write(examples, source),
        public_weights=publish_weights,
        public_inputs=publish_samples,
    )
    withholds = bool(written.exposed) and not publish_weights
    return Conversion(
        bundle=Bundle(request, files.objects),
        withheld=frozenset(files.objects.keys() & {GRAPH_FILE, CONSTANTS_FILE} if withholds else ()),
        warnings=(*restatements, *_warnings(written, withholds)),
        restatements=restatements,
        source=original,
        model=model,
        weights=weights,
        local_samples=samples.local_values,
    )


def _graph_of(model: OnnxModel) -> WrittenGraph:
    try:
        try:
            return write_graph(model, model.proto)
        except NotTextError:
            written = write_graph(model, escape_model(model.proto))
            written.form.escaped_text = True
            return written
    except InvalidModelError as error:
        raise ConversionError(str(error)) from error


def _warnings(written: WrittenGraph, withholds: bool) -> Iterator[str]:
    if written.reordered:
        yield "The nodes are not in topological order, which ONNX requires. The bundle lists them sorted."
    if hiding := sorted(set(map(repr, written.form.aliases.values()))):
        yield (
            f"A subgraph's initializer has the name of an outer value: {some(hiding, 3)}. The bundle reads "
            "the initializer, and ONNX Runtime may read the outer value. Rename one of them."
        )
    # ONNX Runtime's optimizer and quantizer write com.microsoft operators. Nothing about those needs mending.
    unknown = [
        operator.title
        for operator in written.operators
        if operator.semantics == "unknown" and operator.domain != "com.microsoft"
    ]
    if unknown:
        yield f"ONNX does not define {some(unknown, 3)}, so the bundle marks the meaning as unknown."
    if withholds:
        yield (
            f"The graph is kept out of the store, since {some(written.exposed, 3)} may hold trained values. "
            "Publish the weights to store it."
        )


def _stored_weights(model: OnnxModel, weights: Mapping[str, Weight]) -> dict[str, StoredValue]:
    return {port: weight.stored(model) for port, weight in weights.items()}


class _Objects(dict[str, bytes | Path]):
    """Unlike a plain dict, this can own a temporary file."""


def _publish(values: Mapping[str, StoredValue], files: Files) -> str:
    if sum(value.size for value in values.values()) <= _MAX_WEIGHTS_IN_MEMORY:
        write_safetensors(buffer := io.BytesIO(), values)
        return files.add(_WEIGHTS_FILE, "sample", SAFETENSORS, buffer.getvalue())
    scratch = ScratchFolder("weights")
    weakref.finalize(files.objects, scratch.remove)
    path = scratch.path / _WEIGHTS_FILE
    try:
        with path.open("wb") as file:
            write_safetensors(file, values)
    except OSError as error:
        raise StorageError(
            f"The weights cannot be written to a temporary file: {error.strerror}. Point TMPDIR elsewhere."
        ) from error
    return files.add(_WEIGHTS_FILE, "sample", SAFETENSORS, path)


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that appears whole or not at all."""
    with replacing_path(path) as draft, draft.open("wb") as file:
        yield file
