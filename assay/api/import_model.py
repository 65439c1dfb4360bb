"""Convert one model to a bundle on disk."""

import os
from dataclasses import dataclass
from pathlib import Path

from assay.api.one_model import one_model
from assay.errors import InvalidModelError, MissingValueError, UsageError
from assay.formats.onnx_file import open_model
from assay.formats.onnx_import import convert_onnx
from assay.protocol.findings import Finding
from assay.rules.check import check
from assay.runtime.inputs.examples import made_up_example
from assay.settings import Settings
from assay.tasks.convert.equivalence import with_source_evidence
from assay.tasks.convert.workloads import digest_with_data, find_data_files
from assay.tasks.worker.checkout import require_unchanged
from assay.tasks.worker.local_model import LocalModel


@dataclass(frozen=True, kw_only=True)
class Imported:
    bundle: Path
    valid: bool
    contract_digest: str | None
    findings: tuple[Finding, ...]
    """The rules that the model itself breaks."""
    warnings: tuple[str, ...]


def import_model(
    model: str | os.PathLike[str], out: str | os.PathLike[str], *, settings: Settings | None = None
) -> Imported:
    """Write a model and the samples beside it as a bundle, in the new or empty folder `out`."""
    folder = Path(out)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"{folder} is in use. Name a new or empty folder, or remove that one first.")
    with one_model(os.fspath(model), settings or Settings()) as one:
        local = LocalModel(one.job, one.model, one.stack)
        if one.model.problem:
            raise InvalidModelError(one.model.problem.verdict.message)
        if one.model.kind == "bundle":
            raise UsageError(
                f"{model} is no ONNX or NeatapticTS model. If it is a workload, `assay export` takes it."
            )
        digest = digest_with_data(local, find_data_files(local))
        with require_unchanged(one.job, local.model):
            found, settings, opened = local.model, local.settings, open_model(local.onnx.path)
            uses = found.samples.uses_by(opened)
            warnings = [
                *local.onnx.warnings,
                *found.samples.notes,
                *(use.misfit for use in uses if use.misfit),
            ]
            examples = list(found.samples.examples(opened, uses, local.own_settings))
            try:
                examples = examples or [made_up_example(opened, found.id, settings)]
            except MissingValueError as error:
                warnings.append(str(error))
            conversion = convert_onnx(opened, name=found.id, examples=examples, **settings.publishing)
            conversion = with_source_evidence(
                conversion, examples, digest, settings, local.own_work, found.kind
            )
            conversion.named_for_content().write(folder)
    report = check(folder)
    return Imported(
        bundle=folder,
        valid=report.valid,
        contract_digest=report.contract_digest,
        findings=tuple(report.findings),
        warnings=(*warnings, *conversion.warnings),
    )
