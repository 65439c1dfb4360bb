"""Write a bundle, or a model file, as ONNX or as NeatapticTS JSON."""

import os
from pathlib import Path
from typing import Literal

from assay.errors import UsageError
from assay.formats.neataptic.exporter import write_neataptic
from assay.formats.neataptic.importer import read_neataptic
from assay.formats.neataptic.recognition import HEAD_BYTES, Content, recognise
from assay.formats.onnx_export import export_onnx
from assay.formats.onnx_file import OnnxModel, open_model
from assay.formats.onnx_import import convert_onnx
from assay.protocol.bundle import read_bundle
from assay.runtime.inputs.generators import generate
from assay.scratch import ScratchFolder
from assay.storage.backends.disk import explained, replacing
from assay.tasks.ingest.discovery import may_be_neataptic


def export_model(
    source: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    format: Literal["onnx", "neataptic"] = "onnx",
    float16: bool = False,
) -> tuple[str, ...]:
    """Write a bundle of one ONNX graph, a NeatapticTS file or an ONNX file in `format`, with its weights.

    Returns each repair and each change to the model's interface. The same source gives the same bytes.
    """
    path, target = Path(source), Path(out)
    if format not in ("onnx", "neataptic"):
        raise UsageError(f"Assay writes the formats onnx and neataptic, not {format!r}.")
    if float16 and format != "neataptic":
        raise UsageError("float16 storage is an option of NeatapticTS JSON. Add --format neataptic.")
    if format == "onnx" and target.suffix.lower() == ".json":
        raise UsageError(f"{target} would hold binary ONNX. Name it .onnx, or add --format neataptic.")
    if path.exists() and target.exists() and path.samefile(target):
        raise UsageError(f"{target} is the source itself. Name another file to write.")
    kind = kind_of(path)
    if kind == "neataptic":
        repaired = read_neataptic(path)
        if format == "neataptic":
            return (*repaired.repairs, *_write_json(OnnxModel(path, repaired.model), target, float16))
        with replacing(target) as file:
            file.write(repaired.data())
        return repaired.repairs
    with ScratchFolder("export") as scratch:
        if format == "neataptic":
            if kind == "bundle":
                bundle, path = read_bundle(path), scratch / "model.onnx"
                export_onnx(bundle, path, generate=generate)
            return _write_json(open_model(path), target, float16)
        if kind == "onnx":  # By way of a bundle, which gathers its external data.
            conversion = convert_onnx(open_model(path), name=path.name)
            conversion.write(path := scratch)
        export_onnx(read_bundle(path), target, generate=generate)
    return conversion.restatements if kind == "onnx" else ()


def kind_of(path: Path) -> Literal["bundle", "neataptic", "onnx"]:
    if not path.is_file():
        return "bundle"
    if path.suffix.lower() != ".json":
        return "onnx"
    with explained("read", path), path.open("rb") as file:
        is_model = may_be_neataptic(path.name) and recognise(file.read(HEAD_BYTES)) is not Content.OTHER
    return "neataptic" if is_model else "bundle"


def _write_json(model: OnnxModel, target: Path, float16: bool) -> tuple[str, ...]:
    written = write_neataptic(model, float16=float16)
    with replacing(target) as file:
        file.write(written.data)
    return written.changes
