"""Values on their way between the store and the sandbox, which has no credentials for it."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from assay.fidelity.metrics.sketches import sealing_key
from assay.fidelity.metrics.tolerances import sketch_of
from assay.fidelity.results import ExampleResult, StoredValue
from assay.formats.tensor_files import Encoded, decode_value, encode_value
from assay.formats.values import Example, Value, tensors_of
from assay.protocol.hashing import digest_bytes
from assay.runtime.models.base import Privacy

Stored = dict[str, StoredValue]

_MOST_IN_MEMORY = 8 * 2**20
# A larger output of a probe is kept as a private one is, by its sketch.
_LARGEST_OF_A_PROBE = 2**20


@dataclass(frozen=True)
class Blobs:
    """Values that were fetched from the store, by digest."""

    contents: Mapping[str, bytes | Path]

    def has(self, values: Mapping[str, StoredValue]) -> bool:
        return all(value.digest in self.contents for value in values.values())

    def read_all(self, values: Mapping[str, StoredValue]) -> dict[str, Value] | None:
        """None unless every one is at hand."""
        return {name: self._read(value) for name, value in values.items()} if self.has(values) else None

    def _read(self, value: StoredValue) -> Value:
        content = self.contents[value.digest]
        data = content.read_bytes() if isinstance(content, Path) else content
        return decode_value(Encoded(value.format, data))


@dataclass
class Outbox:
    """Values that are to be stored."""

    folder: Path | None
    """Where large blobs wait. None when there is no store, and only digests are wanted."""
    withheld: frozenset[str] = frozenset()
    """The digests of values that are known to be private, whatever this model makes of them."""
    blobs: dict[str, bytes | Path] = field(default_factory=dict)
    _in_memory: int = 0

    def add(self, data: bytes) -> str:
        digest = digest_bytes(data)
        if self.folder is None or digest in self.blobs:
            return digest
        if self._in_memory + len(data) <= _MOST_IN_MEMORY:
            self._in_memory += len(data)
            self.blobs[digest] = data
        else:
            self.folder.mkdir(exist_ok=True)
            path = self.blobs[digest] = self.folder / str(len(self.blobs))
            path.write_bytes(data)
        return digest

    def add_example(
        self, example: Example, outputs: Mapping[str, Value], privacy: Privacy
    ) -> tuple[Stored, Stored, Stored]:
        """Its inputs, references and outputs. Only digests and sketches of private ones leave the sandbox."""
        sizes = {name: sum(one.nbytes for one in tensors_of(value)) for name, value in outputs.items()}
        most = -1 if privacy.sketched else _LARGEST_OF_A_PROBE
        sketched = {name for name, size in sizes.items() if example.probe and size > most}
        inputs, references, stored = (
            self._add_values(side, side if privacy.everything else private)
            for side, private in (
                (example.inputs, privacy.inputs),
                (example.references, privacy.outputs),
                (outputs, privacy.outputs | sketched),
            )
        )
        if self.folder and (private := [name for name, value in stored.items() if value.private]):
            key = key_of(example)
            for name in private:
                holds_weights = name in privacy.outputs or stored[name].digest in self.withheld
                shown = example.visible(name, outputs[name])
                sealed = sketch_of(shown, privacy.stated, holds_weights=holds_weights).sealed(
                    key, stored[name].digest
                )
                stored[name] = replace(stored[name], sketch=sealed, masked=shown is not outputs[name])
        return inputs, references, stored

    def _add_values(self, values: Mapping[str, Value], names: Container[str]) -> Stored:
        stored = {}
        for name, value in values.items():
            encoded, private = encode_value(value), name in names
            private = private or (bool(self.withheld) and digest_bytes(encoded.data) in self.withheld)
            digest = digest_bytes(encoded.data) if private else self.add(encoded.data)
            stored[name] = StoredValue(digest=digest, format=encoded.format, private=private)
        return stored


def replayed(result: ExampleResult, inputs: Mapping[str, Value]) -> Example:
    """A stored example, with its inputs read back."""
    return Example(result.name, inputs, probe=result.probe, padding=result.padding, order=result.order)


def key_of(example: Example) -> bytes:
    return sealing_key(encode_value(example.inputs[name]).data for name in sorted(example.inputs))
