"""Tell from a listing alone which files are models, and which files belong to each."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from assay.formats.archives import is_archive
from assay.formats.samples import TOLERANCE_FILE, is_data_set_file, is_sample_npz, sample_sets
from assay.storage.backend import Entry
from assay.tasks.records import Claim, Found
from assay.text import storable

WORKLOAD_FILE = "workload.json"

# .no_exist is where a Hugging Face cache notes, as empty files, the models that a repository lacks.
_LITTER_FOLDERS = {".git", ".ipynb_checkpoints", ".no_exist", "__MACOSX"}
_BUNDLE_FOLDERS = ("objects", "private")


@dataclass
class Discovery:
    models: list[Found] = field(default_factory=list)
    archives: list[Entry] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass
class _Folder:
    models: list[Entry] = field(default_factory=list)
    samples: list[Entry] = field(default_factory=list)
    tolerances: Entry | None = None


def is_model_name(key: str) -> bool:
    return (key.lower().endswith(".onnx") or key.rpartition("/")[2] == WORKLOAD_FILE) and not _is_litter(key)


def may_hold_parts(folder: str) -> bool:
    """Whether a folder of this name can hold files of a model that lies beside it, external data aside."""
    return folder in _BUNDLE_FOLDERS or is_data_set_file(folder, ".pb")


def discover(entries: Iterable[Entry], archive: Entry | None = None) -> Discovery:
    """The models in a source, or in the unpacked `archive`."""
    discovery = Discovery()
    folders: defaultdict[str, _Folder] = defaultdict(_Folder)
    bundles, loose = _split_bundles([entry for entry in entries if not _is_litter(entry.key)])
    for files in bundles:
        key = files[0].key
        discovery.models.append(
            Found(id=_id(key, archive), kind="bundle", key=key, archive=archive, files=files)
        )
    for entry in loose:
        folder, name = _split(entry.key)
        above, parent = _split(folder.removesuffix("/"))
        if name.lower().endswith(".onnx"):
            folders[folder].models.append(entry)
        elif is_data_set_file(parent, name):
            folders[above].samples.append(entry)
        elif is_sample_npz(name):
            folders[folder].samples.append(entry)
        elif name.lower() == TOLERANCE_FILE:
            folders[folder].tolerances = entry
        elif is_archive(name):
            discovery.archives.append(entry)
    for path, content in folders.items():
        discovery.models.extend(_models_of(path, content, archive))
        if content.samples and not content.models:
            sample = _id(content.samples[0].key, archive)
            discovery.warnings.append(f"{sample} has no model in its folder, so it judges nothing.")
    return discovery


def _models_of(path: str, folder: _Folder, archive: Entry | None) -> Iterator[Found]:
    samples = sample_sets(entry.key.removeprefix(path) for entry in folder.samples)
    tolerances = folder.tolerances if samples else None
    owners = [entry for entry in folder.models if entry.key.removeprefix(path).lower() == "model.onnx"]
    for entry in folder.models:
        others = Claim.BORROWER if owners else Claim.PEER
        yield Found(
            id=_id(entry.key, archive),
            kind="onnx",
            key=entry.key,
            archive=archive,
            files=(entry, *folder.samples, *filter(None, [tolerances])),
            samples=samples,
            tolerance_file=tolerances.key.removeprefix(path) if tolerances else None,
            claim=Claim.OWNER if entry in owners or len(folder.models) == 1 else others,
        )


def _split_bundles(entries: list[Entry]) -> tuple[list[tuple[Entry, ...]], list[Entry]]:
    """The files of each bundle with its request first, and the files of no bundle."""
    requests = {
        folder: entry for entry in entries for folder, name in [_split(entry.key)] if name == WORKLOAD_FILE
    }
    parts: defaultdict[str, list[Entry]] = defaultdict(list)
    loose = []
    for entry in entries:
        folder, name = _split(entry.key)
        above, parent = _split(folder.removesuffix("/"))
        if parent in _BUNDLE_FOLDERS and above in requests:
            parts[above].append(entry)
            if name == WORKLOAD_FILE:
                del requests[folder]
        elif name != WORKLOAD_FILE:
            loose.append(entry)
    return [(request, *parts[folder]) for folder, request in requests.items()], loose


def _split(key: str) -> tuple[str, str]:
    """The folder, with its slash, and the name."""
    cut = key.rfind("/") + 1
    return key[:cut], key[cut:]


def _is_litter(key: str) -> bool:
    *folders, name = key.split("/")
    return name.startswith("._") or not _LITTER_FOLDERS.isdisjoint(folders)


def _id(key: str, archive: Entry | None) -> str:
    return storable(f"{archive.key}/{key}" if archive else key)
