"""Tell from a listing, and what its JSON files hold, which files are models and which belong to each."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import IO, NamedTuple

from assay.formats.archives import is_archive
from assay.formats.neataptic.recognition import HEAD_BYTES, Content, is_json_name, recognise
from assay.formats.ort_file import is_ort_name
from assay.formats.samples import polygraphy
from assay.formats.samples.names import is_named_as_sample, may_be_sample, stem_of, words_of
from assay.formats.samples.sets import is_data_set, is_data_set_file, is_sample_npz
from assay.formats.samples.tolerance_file import MAX_TOLERANCE_BYTES, TOLERANCE_FILE
from assay.protocol.bundle_layout import (
    OBJECTS_FOLDER,
    PRIVATE_FOLDER,
    REQUEST_FILE,
    bundle_folders,
    is_private,
    leads_to_private,
    owner_of,
)
from assay.storage.backends.base import Entry, Source
from assay.tasks.ingest.claims import Folder, models_of
from assay.tasks.records import FleetModel
from assay.text import storable

# .no_exist is where a Hugging Face cache notes, as empty files, the models that a repository lacks.
_LITTER_FOLDERS = {".git", ".ipynb_checkpoints", ".no_exist", "__MACOSX"}
_BUNDLE_FOLDERS = (OBJECTS_FOLDER, PRIVATE_FOLDER)
_COMPANION = re.compile(
    r"tokenizer|(config|tokens|tokens_map|vocab|labels|classes|metadata|index|template|^data)\.json$",
    re.IGNORECASE,
)


@dataclass
class Discovery:
    models: list[FleetModel] = field(default_factory=list)
    archives: list[Entry] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


class _Listing(NamedTuple):
    bundles: list[tuple[Entry, ...]]
    """The files that each bundle reads, with its request first."""
    loose: list[Entry]
    """The files of no bundle."""
    linked: list[Entry]
    """Private files under a path that does not show it."""


def is_model_name(key: str) -> bool:
    return (_is_model_file(key) or key.rpartition("/")[2] == REQUEST_FILE) and not _is_litter(key)


def may_be_neataptic(key: str) -> bool:
    return is_json_name(key) and _split(key)[1] != REQUEST_FILE and not _is_litter(key)


def is_companion(key: str) -> bool:
    """Whether a JSON file is named like those that lie beside models, such as tokenizer.json."""
    return _COMPANION.search(_split(key)[1]) is not None


def json_files(entries: Iterable[Entry]) -> list[Entry]:
    """The files whose contents `discover` needs."""
    return [entry for entry in _split_bundles(list(entries)).loose if may_be_neataptic(entry.key)]


def may_hold_parts(folder: str) -> bool:
    """Whether a folder of this name can hold files of a model that lies beside it, external data aside."""
    return folder in _BUNDLE_FOLDERS or is_data_set(folder)


def discover(
    entries: Iterable[Entry], archive: Entry | None = None, contents: Mapping[Entry, Content] | None = None
) -> Discovery:
    """The models in a source, or in the unpacked `archive`."""
    contents = contents or {}
    discovery = Discovery()
    folders: defaultdict[str, Folder] = defaultdict(Folder)
    bundles, loose, linked = _split_bundles(list(entries))
    discovery.warnings += [
        f"{_id(entry.key, archive)} is also a file of a bundle's private/ folder, by a link, "
        "so it is left out. If it is public, replace the link with a copy."
        for entry in linked
        if _would_be_read(entry.key)
    ]
    for files in bundles:
        key = files[0].key
        discovery.models.append(
            FleetModel(id=_id(key, archive), kind="bundle", key=key, archive=archive, files=files)
        )
    for entry in loose:
        folder, name = _split(entry.key)
        above, parent = _split(folder.removesuffix("/"))
        if _is_model_file(name) or contents.get(entry) is Content.MODEL:
            folders[folder].models.append(entry)
        elif contents.get(entry) is Content.SAMPLES:
            folders[above if parent and polygraphy.is_iteration_file(name) else folder].others.append(entry)
        elif contents.get(entry) is Content.UNREADABLE and not is_companion(name):
            folders[folder].unreadable.append(entry)
        elif is_data_set_file(parent, name):
            folders[above].samples.append(entry)
        elif is_sample_npz(name):
            folders[folder].samples.append(entry)
        elif name.lower() == TOLERANCE_FILE and entry.size <= MAX_TOLERANCE_BYTES:
            folders[folder].tolerances = entry
        elif is_archive(name):
            discovery.archives.append(entry)
        elif not is_json_name(name):
            folders[above if is_data_set(parent) else folder].others.append(entry)
    for path, content in folders.items():
        discovery.warnings += [
            f"{_id(entry.key, archive)} is empty, cut short or not readable as JSON. "
            "If it is a NeatapticTS model, upload it again."
            for entry in _settle_unreadable(content)
        ]
        discovery.models += (
            replace(one, id=_id(one.key, archive), archive=archive) for one in models_of(path, content)
        )
        if content.samples and not content.models:
            sample = _id(content.samples[0].key, archive)
            discovery.warnings.append(f"{sample} has no model in its folder, so it judges nothing.")
    return discovery


def _settle_unreadable(folder: Folder) -> list[Entry]:
    """Count as models those that stand where one is expected, and return those that remain in doubt."""
    named = [entry for entry in folder.unreadable if _split(entry.key)[1].lower() == "model.json"]
    if folder.has_onnx:
        return named
    expected = named or (folder.unreadable if folder.samples and not folder.models else [])
    folder.models += expected
    return [entry for entry in folder.unreadable if entry not in expected]


def _split_bundles(entries: list[Entry]) -> _Listing:
    folders = bundle_folders(entry.key for entry in entries)
    links = _PrivateLinks(entries, folders)
    listing = _Listing([], [], [])
    parts: defaultdict[str, list[Entry]] = defaultdict(list)
    requests = []
    for entry in (entry for entry in entries if not _is_litter(entry.key)):
        if folders and (owner := owner_of(entry.key, folders)) is not None:
            # A bundle reads nothing from deeper folders, and what lies there is no model of the fleet.
            if _split(entry.key.removeprefix(owner))[0].removesuffix("/") in _BUNDLE_FOLDERS:
                parts[owner].append(entry)
        elif links.is_private(entry):
            listing.linked.append(entry)
        elif _split(entry.key)[1] == REQUEST_FILE:
            requests.append(entry)
        else:
            listing.loose.append(entry)
    for request in requests:
        folder = _split(request.key)[0]
        if taken := [part for part in parts[folder] if links.is_taken(part, folder)]:
            listing.linked.extend(taken)
        else:
            listing.bundles.append((request, *parts[folder]))
    return listing


class _PrivateLinks:
    """Equal versions are one file where a link is involved. On S3 they are only equal bytes."""

    def __init__(self, entries: list[Entry], bundles: set[str]) -> None:
        self._bundles = bundles
        self._private: defaultdict[str, list[Entry]] = defaultdict(list)
        for entry in entries if bundles else ():
            if entry.size and is_private(entry.key, bundles):
                self._private[entry.version].append(entry)

    def _names_in_private(self, entry: Entry) -> list[str]:
        same = self._private.get(entry.version, ())
        return [other.key for other in same if other.linked_path or entry.linked_path]

    def is_taken(self, part: Entry, bundle: str) -> bool:
        """Whether another bundle's `private/` links to this object, which `read_bundle` cannot see."""
        owners = {owner_of(key, self._bundles) for key in self._names_in_private(part)} - {bundle}
        return bool(owners) and not (is_private(part.key, self._bundles) or _leads_to_private(part))

    def is_private(self, entry: Entry) -> bool:
        return bool(self._names_in_private(entry)) or _leads_to_private(entry)


def _leads_to_private(entry: Entry) -> bool:
    return bool(entry.linked_path) and leads_to_private(entry.linked_path)


def _would_be_read(key: str) -> bool:
    folder, name = _split(key)
    parent = _split(folder.removesuffix("/"))[1]
    is_sample = is_sample_npz(name) or is_data_set_file(parent, name)
    is_sample |= may_be_sample(name) and is_named_as_sample(words_of(stem_of(name)))
    return (
        is_sample or is_model_name(key) or is_archive(name) or is_json_name(name) or parent == OBJECTS_FOLDER
    )


def _is_model_file(name: str) -> bool:
    return name.lower().endswith(".onnx") or is_ort_name(name)


def _split(key: str) -> tuple[str, str]:
    """The folder, with its slash, and the name."""
    cut = key.rfind("/") + 1
    return key[:cut], key[cut:]


def _is_litter(key: str) -> bool:
    *folders, name = key.split("/")
    return name.startswith("._") or not _LITTER_FOLDERS.isdisjoint(folders)


def _id(key: str, archive: Entry | None) -> str:
    return storable(f"{archive.key}/{key}" if archive else key)


def content_of(source: Source, entry: Entry) -> Content:
    head = source.read_start(entry.key, HEAD_BYTES) if entry.size else b""
    return Content.SAMPLES if polygraphy.side_of(head) else recognise(head)


def is_model_member(name: str, open_member: Callable[[], IO[bytes] | None]) -> bool:
    """Whether an archive is worth unpacking for this member. One that holds only other JSON is not."""
    if not may_be_neataptic(name) or (file := open_member()) is None:
        return False
    with file:
        content = recognise(file.read(HEAD_BYTES))
    return content is Content.MODEL or (content is Content.UNREADABLE and not is_companion(name))
