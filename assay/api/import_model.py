"""Convert one model to a bundle on disk."""

import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from assay.api.run import one_model
from assay.errors import InvalidModelError, MissingValueError, UsageError
from assay.formats.onnx_file import open_model
from assay.formats.onnx_import import convert_onnx
from assay.protocol.findings import Finding
from assay.rules.check import check
from assay.runtime.inputs.examples import choose_samples, made_up_example, sample_examples
from assay.settings import Settings
from assay.tasks.convert.equivalence import with_source_evidence
from assay.tasks.convert.onnx_form import onnx_checkout, repair_warnings
from assay.tasks.convert.workloads import with_data_files
from assay.tasks.worker.checkout import checkout
from assay.tasks.worker.workspace import workspace_of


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
    with one_model(os.fspath(model), settings or Settings()) as (job, cases, index):
        case, settings = cases[index], job.settings
        if case.verdict:
            raise InvalidModelError(case.verdict.message)
        if case.found.kind == "bundle":
            raise UsageError(
                f"{model} is no ONNX or NeatapticTS model. If it is a workload, `assay export` takes it."
            )
        with checkout(job, case.found) as path, onnx_checkout(job, case.found) as onnx_path:
            case = with_data_files(job, case, path)
            found, opened = case.found, open_model(onnx_path)
            uses = choose_samples(opened, found)
            warnings = [*repair_warnings(found, onnx_path), *(use.misfit for use in uses if use.misfit)]
            examples = list(sample_examples(opened, found, uses, settings.for_model(found.id)))
            try:
                examples = examples or [made_up_example(opened, found.id, settings)]
            except MissingValueError as error:
                warnings.append(str(error))
            conversion = convert_onnx(
                opened,
                name=found.id,
                examples=examples,
                publish_weights=settings.publish_weights,
                publish_samples=settings.publish_samples,
            )
            contain = partial(workspace_of(job.run_id).own_work, settings.for_model(found.id))
            conversion = with_source_evidence(conversion, examples, case.model_digest, contain, found.kind)
            conversion.named_for_content().write(folder)
    report = check(folder)
    return Imported(
        bundle=folder,
        valid=report.valid,
        contract_digest=report.contract_digest,
        findings=tuple(report.findings),
        warnings=(*warnings, *conversion.warnings),
    )
