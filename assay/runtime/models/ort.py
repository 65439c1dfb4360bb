"""A file in ONNX Runtime's own format as a `Model`. It has ports, and no graph to study."""

from functools import cached_property
from pathlib import Path

import onnx

from assay.errors import ConversionError
from assay.formats.onnx_file import OnnxModel
from assay.formats.ort_file import OrtModel, read_ort
from assay.formats.values import Example, Outputs
from assay.runtime.models.base import Model, Privacy
from assay.runtime.models.onnx import OnnxFile


class OrtFile(OnnxFile):
    @cached_property
    def structure(self) -> OnnxModel:
        return self._contents.ports

    @property
    def operators(self) -> onnx.ModelProto:
        return self._contents.operators

    def seeded_alike(self, other: Model) -> None:
        return None

    def privacy(self, example: Example, outputs: Outputs) -> Privacy:
        """Nothing can show that an output holds no weights, so every one is as private as they are."""
        withheld = () if self.settings.publish_weights else (*outputs, *example.references)
        stated = self.settings.for_model(self.model_id).stated_closeness
        return Privacy(self._is_private(example), outputs=frozenset(withheld), stated=stated)

    def banned_share(self, example: Example, output: str) -> float:
        return 0.0

    def as_onnx(self, example: Example, scratch: Path) -> tuple[Path, Example]:
        raise ConversionError(f"{self.path.name} has no ONNX graph. Use the file that it was made from.")

    @cached_property
    def _contents(self) -> OrtModel:
        return read_ort(self.path)
