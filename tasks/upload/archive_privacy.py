"""Find what keeps an archive out of the store: a bundle in it, at any depth, with private values."""

import errno
import mmap
import posixpath
import re
import shutil
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from assay.formats.archive_members import HEAD_BYTES, head_of, is_zip, may_be_archive, members_of
from assay.formats.archives import DAMAGE, LOCKED, Member
from assay.formats.relative_paths import leaves_folder
from assay.protocol.bundle_layout import (
    OBJECTS_FOLDER,
    PRIVATE_FOLDER,
    REQUEST_FILE,
    bundle_folders,
    folders_above_private,
)
from assay.scratch import ScratchFolder
from assay.settings import Settings

_MAX_DEPTH = 8
_MOST_LINKS = 8
# These are zip files of tensors. They are large, and hold no bundle.
_TENSOR_FILES = (".npz", ".pt", ".pth", ".ckpt", ".keras")
_PRIVATE_NAME = re.compile(rb"(?i)%s[/\\]" % PRIVATE_FOLDER.encode())
_DAMAGED = "It is truncated or corrupt, and has a private/ folder that may be a bundle's. Pack it again."


class _PrivateError(Exception):
    """Ends the search, with the cause and the cure."""


@dataclass
class _Listing:
    files: dict[str, int] = field(default_factory=dict)
    """Sizes by name."""
    links: dict[str, str] = field(default_factory=dict)
    is_whole: bool = False

    def holders(self) -> Iterator[str]:
        """The paths through which some bytes of the archive can be read. A link may be a folder."""
        yield from (name for name, size in self.files.items() if size)
        yield from (f"{name}/" for name, target in self.links.items() if not leaves_folder(target))

    def followed(self, path: str) -> str:
        for _ in range(_MOST_LINKS):
            parts = path.split("/")
            starts = ("/".join(parts[:depth]) for depth in range(1, len(parts) + 1))
            if (link := next((start for start in starts if start in self.links), None)) is None:
                break
            path = posixpath.normpath(self.links[link] + path.removeprefix(link))
        return path


def archive_refusal(path: Path, settings: Settings) -> str | None:
    """Why this file must not be stored, with the cure. None for all but an archive with private values."""
    try:
        if may_be_archive(head_of(path)):
            _search(path, "", settings, 1)
    except _PrivateError as refusal:
        return str(refusal)
    return None


def _search(archive: Path, place: str, settings: Settings, depth: int) -> None:
    """`place` is its path within the outermost archive."""
    if depth > _MAX_DEPTH:
        raise _PrivateError(f"It nests archives over {_MAX_DEPTH} deep, too deep to check. Unpack them.")
    listing = _Listing()
    with closing(_readable_members(archive, listing)) as members:
        for member in members:
            name = _plain(member.name)
            if member.link is not None:
                listing.links[name] = posixpath.normpath(member.link)
                continue
            listing.files[name] = max(member.size, listing.files.get(name, 0))
            if not name.lower().endswith(_TENSOR_FILES):
                _search_member(member, f"{place}{name}/" if member.name else place, settings, depth)
    bundles = bundle_folders([*listing.files, *listing.links])
    holders = {above for name in listing.holders() for above in folders_above_private(name)}
    if private := sorted(holders & bundles):
        raise _PrivateError(
            f"The archive holds {place}{private[0]}{PRIVATE_FOLDER}/, a bundle's private folder. "
            "Pack it again without that folder, or upload the bundle unpacked, which leaves it behind."
        )
    # The request is often packed last, and so is the first thing that a cut takes.
    if not listing.is_whole and (holders or (is_zip(archive) and _names_private_folder(archive))):
        raise _PrivateError(_DAMAGED)
    if bundles:
        _search_bundles(archive, listing, sorted(bundles), place, settings)


def _readable_members(archive: Path, listing: _Listing) -> Generator[Member, None, None]:
    with _while_readable():
        yield from members_of(archive)
        listing.is_whole = True


def _search_member(member: Member, place: str, settings: Settings, depth: int) -> None:
    """Only a member that starts like an archive is read further."""
    with ExitStack() as stack:
        inner = None
        with _while_readable():
            if member.size and member.open and (source := member.open()):
                head = stack.enter_context(source).read(HEAD_BYTES)
                if may_be_archive(head):
                    inner = stack.enter_context(ScratchFolder("upload")) / "inner"
                    _save(head, source, inner)
        if inner:
            _search(inner, place, settings, depth + 1)


def _search_bundles(
    archive: Path, listing: _Listing, bundles: list[str], place: str, settings: Settings
) -> None:
    from assay.tasks.publish.withheld_files import unchecked_bundle_refusal  # It imports onnx.

    requests = {listing.followed(folder + REQUEST_FILE) for folder in bundles}
    objects = tuple(f"{listing.followed(folder + OBJECTS_FOLDER)}/" for folder in bundles)
    linked = {listing.followed(name) for name in listing.links if name.startswith(objects)}
    with ScratchFolder("upload") as scratch:
        saved = _extract(
            archive, Path(scratch), lambda name: name.startswith(objects) or name in requests | linked
        )
        for folder in bundles:
            start = f"{listing.followed(folder + OBJECTS_FOLDER)}/"
            names = (name for name in (*listing.files, *listing.links) if name.startswith(start))
            files = {name.removeprefix(start): saved.get(listing.followed(name)) for name in names}
            request = saved.get(listing.followed(folder + REQUEST_FILE))
            at_hand = {name: path for name, path in files.items() if path}
            if refusal := unchecked_bundle_refusal(request, at_hand, settings):
                raise _PrivateError(f"The archive holds the bundle {place}{folder}{REQUEST_FILE}. {refusal}")


def _extract(archive: Path, folder: Path, wanted: Callable[[str], bool]) -> dict[str, Path]:
    """Under numbers, since a member's name could lead anywhere."""
    saved: dict[str, Path] = {}
    with _while_readable(), closing(members_of(archive)) as members:
        for number, member in enumerate(members):
            with _while_readable():
                if wanted(name := _plain(member.name)) and member.open and (source := member.open()):
                    with source:
                        _save(b"", source, saved.setdefault(name, folder / str(number)))
    return saved


def _save(head: bytes, rest: IO[bytes], target: Path) -> None:
    """As much as can be read."""
    with target.open("wb") as file, _while_readable():
        file.write(head)
        shutil.copyfileobj(rest, file, 1 << 16)


def _names_private_folder(archive: Path) -> bool:
    """A zip file that has lost its end cannot be listed, but each name still stands before its bytes."""
    with archive.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return _PRIVATE_NAME.search(data) is not None


def _plain(name: str) -> str:
    return posixpath.normpath(f"/{name}").lstrip("/")


@contextmanager
def _while_readable() -> Iterator[None]:
    """Damage ends the block. A fault of this machine, which has an error number, is raised."""
    try:
        with suppress(*DAMAGE, *LOCKED, ValueError):
            yield
    except OSError as error:
        if error.errno not in (None, errno.EINVAL):
            raise
