"""A NeatapticTS model as a repaired ONNX file, with its samples beside it.

The copy holds private weights, so it stays in the worker's own scratch folder.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from assay.errors import RunError
from assay.formats.neataptic.importer import read_neataptic
from assay.runtime.sandbox.parent import SandboxError
from assay.storage.backends.base import path_under
from assay.tasks.records import FleetModel


@dataclass(frozen=True)
class Repaired:
    path: Path
    repairs: tuple[str, ...] = ()

    @property
    def warnings(self) -> list[str]:
        """One line for all the repairs, so that they do not crowd out a fleet's other warnings."""
        return [f"Repaired for ONNX: {'; '.join(self.repairs)}."] if self.repairs else []


def repaired(model: FleetModel, source: Path, folder: Path, contain: Callable[..., Repaired]) -> Repaired:
    """`contain` calls a function in the sandbox."""
    folder.mkdir()
    for name in (entry.key.removeprefix(model.folder) for entry in model.files[1:]):
        (link := path_under(folder, name)).parent.mkdir(exist_ok=True)
        if (source.parent / name).exists():
            link.symlink_to(source.parent / name)
    try:
        return contain(_repair, source, folder / "repaired.onnx")
    except SandboxError as fault:
        raise RunError(f"Reading the model {fault}.") from None


def _repair(source: Path, target: Path) -> Repaired:
    network = read_neataptic(source)
    target.write_bytes(network.data())
    return Repaired(target, network.repairs)
