"""The two ways in which a repair runs an ONNX file otherwise than a check does."""

import pickle
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from assay.fidelity.locate.digests import digest_of
from assay.fidelity.rounding.halves import Halves
from assay.formats.onnx_import.conversion import replacing
from assay.formats.values import Example, Outputs, tensors_of
from assay.runtime.models.onnx import OnnxFile
from assay.runtime.models.precision import HALF

_MOST_BYTES_KEPT = 2**31


@dataclass
class Remembered(OnnxFile):
    """A baseline, which answers the same inputs in every evaluation. Its outputs wait in `folder`."""

    folder: Path = Path()

    @classmethod
    def of(cls, model: OnnxFile, folder: Path) -> "Remembered":
        return cls(**_stated(model), folder=folder)

    def forgetful(self) -> OnnxFile:
        """The same model, to be timed."""
        return OnnxFile(**_stated(self))

    def load(self, example: Example | None = None) -> None:
        if not self.is_steady:
            super().load(example)

    def draw(self, example: Example) -> Outputs:
        if not self.is_steady or (key := self._key(example)) is None:
            return super().draw(example)
        if (path := self.folder / key).exists():
            remembered: Outputs = pickle.loads(path.read_bytes())
            return remembered
        outputs = super().draw(example)
        self._bytes += sum(tensor.nbytes for value in outputs.values() for tensor in tensors_of(value))
        if self._bytes <= _MOST_BYTES_KEPT:
            with replacing(path) as file:
                pickle.dump(outputs, file, pickle.HIGHEST_PROTOCOL)
        return outputs

    @cached_property
    def _bytes(self) -> int:
        return sum(path.stat().st_size for path in self.folder.iterdir())

    def _key(self, example: Example) -> str | None:
        parts: list[bytes | str] = [repr(self.target)]
        for name, value in example.inputs.items():
            if not isinstance(value, np.ndarray) or value.dtype.kind == "O":
                return None
            parts += repr((name, value.dtype, value.shape)), value.tobytes()
        return digest_of(parts).hex()


class InHalves(OnnxFile):
    """It rounds each 16-bit result, and overflows, as a GPU does."""

    def load(self, example: Example | None = None) -> None:
        """Each node is loaded when it is first met."""

    def draw(self, example: Example) -> Outputs:
        with np.errstate(all="ignore"):
            return self._halves.run(example.inputs)

    @cached_property
    def _halves(self) -> Halves:
        return Halves(self.seeded or self.structure, self.target)


def as_deployed(model: OnnxFile) -> OnnxFile:
    """ONNX Runtime's CPU provider computes float16 in float32, which would hide what a repair must mend."""
    is_widened = HALF in model.precision and model.target.device == "cpu"
    return InHalves(**_stated(model)) if is_widened else model


def _stated(model: OnnxFile) -> dict[str, Any]:
    return {one.name: getattr(model, one.name) for one in fields(OnnxFile) if one.init}
