"""What each result rests on, so that a regression can say which of those changed."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from pathlib import Path

from assay.errors import InvalidModelError
from assay.fidelity.results import ModelResult, Provenance, Status
from assay.outside_faults import raise_if_machine_fault
from assay.protocol.bundle import read_bundle
from assay.protocol.canonical import canonical_json
from assay.protocol.hashing import digest_bytes, digest_file
from assay.protocol.workload import stated_digests
from assay.tasks.records import FleetModel, Job, Outcome
from assay.tasks.worker.libraries import described_libraries
from assay.text import storable

_LARGEST_SEARCHED = 16 << 20


def first_outcome(job: Job, model: FleetModel) -> Outcome:
    """Before any stage has run."""
    result = ModelResult(
        model=model.id,
        status=Status.ERROR,
        message="No stage reached a verdict. Please report this.",
        warnings=tuple(map(storable, model.samples.notes)),
        provenance=Provenance(settings=_settings_of(job, model)),
    )
    return Outcome(model, result).ended_by(model.problem) if model.problem else Outcome(model, result)


@dataclass(frozen=True)
class BundleTraits:
    model: str
    samples: str
    baseline: tuple[str, str | None] | None


def bundle_traits(request_file: Path) -> BundleTraits:
    """Of a valid bundle. Its weights count as the model, though the protocol puts them in the examples."""
    bundle = read_bundle(request_file)
    request, digests = bundle.request, stated_digests(bundle.request)
    sources = [
        one["source"]
        for example in request["examples"].values()
        for one in example.get("weights", {}).values()
    ]
    weights = {
        canonical_json([source, request["files"].get(source.get("file"))]).decode() for source in sources
    }
    stems = {source["binding"].partition(".")[0] for source in sources if source["kind"] == "local"}
    folder = bundle.private or request_file.parent
    private = {path.name for path in folder.iterdir()} if bundle.private else set()
    own = {name for name in private if name.partition(".")[0] in stems}
    link = request.get("baseline")
    return BundleTraits(
        files_digest(folder, own, digests.contract if digests else None, *sorted(weights)),
        files_digest(folder, private - own, *sorted(digests.examples.values() if digests else ())),
        (link["contract"], link["revision"]) if link else None,
    )


def samples_digest(model: FleetModel, folder: Path) -> str:
    names = [name for samples in model.samples.sets for name in samples.files]
    return files_digest(folder, filter(None, [*names, model.samples.tolerance_file]))


def files_digest(folder: Path, names: Iterable[str], *also: str | None) -> str:
    """A file that is not there is reported by whoever needs it."""
    digests = {storable(name): _digest_if_readable(folder / name) for name in names}
    return digest_bytes(canonical_json([digests, *also]))


def scanned(path: Path, mark: bytes = b"") -> tuple[str, bool]:
    """The file's digest, and whether it may hold `mark`, from one reading. A large one is not searched."""
    is_marked, tail = not mark, b""

    def search(chunk: bytes) -> None:
        nonlocal is_marked, tail
        is_marked, tail = is_marked or mark in chunk or mark in tail + chunk[: len(mark)], chunk[-len(mark) :]

    try:
        is_marked = is_marked or path.stat().st_size > _LARGEST_SEARCHED
        return digest_file(path, search), is_marked
    except OSError as error:
        raise_if_machine_fault(error)
        cause = (
            "it is a link that leads nowhere" if path.is_symlink() and not path.exists() else error.strerror
        )
        raise InvalidModelError(f"{path.name} cannot be read: {cause}.") from None


def _digest_if_readable(path: Path) -> str | None:
    try:
        return digest_file(path)
    except OSError as error:
        raise_if_machine_fault(error)
        return None


def _settings_of(job: Job, model: FleetModel) -> dict[str, str]:
    own = job.settings.for_model(model.id)
    stated = {key.name: getattr(own, key.name) for key in fields(own)}
    if model.kind == "bundle":
        stated |= {key: getattr(job.settings, key) for key in ("allow_inline_source", "fetch_urls")}
    if libraries := described_libraries(job.run_id, job.settings.operator_libraries):
        stated["operator_libraries"] = ", ".join(libraries)
    if job.target.device == "cuda":
        stated |= {key: getattr(job.settings, key) for key in ("tf32", "repeatable")}
    return {
        key: f"{value:g}" if isinstance(value, float) else str(value)
        for key, value in stated.items()
        if value not in (None, {})
    }
