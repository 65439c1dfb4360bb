"""Read the members of archives, and unpack them within limits and never outside the target folder."""

import gzip
import lzma
import os
import posixpath
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

from assay.errors import InvalidModelError
from assay.formats import impostors
from assay.formats.relative_paths import leaves_folder
from assay.protocol.bundle_layout import bundle_folders, owner_of, private_file_test

MAX_MEMBERS = 100_000
MAX_DEPTH = 3
FREE_BYTES = 2**30
MAX_EXPANSION = 100
"""An archive may unpack to FREE_BYTES plus this many times its own size."""

DAMAGE = (
    tarfile.TarError,
    zipfile.BadZipFile,
    gzip.BadGzipFile,
    lzma.LZMAError,
    zlib.error,
    EOFError,
    UnicodeError,
)
LOCKED = (RuntimeError, NotImplementedError)
"""What zipfile raises for a member that is encrypted, or packed in a way that it does not know."""

_CLASHES = (FileExistsError, NotADirectoryError, IsADirectoryError)


@dataclass(frozen=True)
class Member:
    name: str
    size: int = 0
    open: Callable[[], IO[bytes] | None] | None = None
    link: str | None = None
    """The path that a link leads to, from the archive's root."""


_Wanted = Callable[[Member], bool]


@dataclass
class _Budget:
    bytes: int
    members: int = MAX_MEMBERS

    def spend(self, member: Member) -> None:
        self.bytes -= member.size
        self.members -= 1
        if self.bytes < 0:
            raise InvalidModelError(
                f"It unpacks to more than the limit of 1 GiB plus {MAX_EXPANSION} times its size. "
                "Store its files unpacked."
            )
        if self.members < 0:
            raise InvalidModelError(f"It has more than the limit of {MAX_MEMBERS:,} files. Split it.")


def is_archive(name: str) -> bool:
    return name.lower().endswith((".tar.gz", ".tgz", ".zip")) and not name.rpartition("/")[2].startswith("._")


def unpack(
    archive: Path,
    target: Path,
    by_name: Callable[[str], bool],
    by_content: Callable[[str, Callable[[], IO[bytes] | None]], bool] = lambda *_: False,
) -> None:
    """Unpack an archive that has a member which either test wants. An archive inside it becomes a folder."""

    def wanted(member: Member) -> bool:
        return by_name(member.name) or (member.open is not None and by_content(member.name, member.open))

    try:
        _unpack(archive, target, wanted, _Budget(FREE_BYTES + MAX_EXPANSION * archive.stat().st_size), 1)
    except InvalidModelError as error:
        raise InvalidModelError(f"The archive {archive.name} is not usable. {error}") from None
    except (FileNotFoundError, PermissionError) as error:
        raise InvalidModelError(f"The archive {archive.name} cannot be read: {error.strerror}.") from None


def _unpack(archive: Path, target: Path, wanted: _Wanted, budget: _Budget, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise InvalidModelError(f"It nests archives deeper than the limit of {MAX_DEPTH}. Unpack them.")
    impostors.refuse_placeholder(archive, "It")
    target.mkdir(parents=True, exist_ok=True)
    try:
        written = _extract(archive, target, budget) if _holds(archive, wanted, budget.bytes) else set()
    except DAMAGE:
        raise InvalidModelError("It is truncated or corrupt. Upload it again.") from None
    except _CLASHES:
        raise InvalidModelError("It uses one name for both a file and a folder. Pack it again.") from None
    except LOCKED:
        raise InvalidModelError("It is encrypted, or packed in an unknown way. Pack it again.") from None
    for inner in _inner_archives(written, target):
        packed = inner.rename(inner.with_name(f".{os.urandom(8).hex()}"))
        _unpack(packed, inner, wanted, budget, depth + 1)
        packed.unlink()


def _inner_archives(written: set[Path], target: Path) -> list[Path]:
    """One that is a bundle's own file stays packed. Unpacked, a link to it would no longer show as one."""
    archives = sorted(path for path in written if is_archive(path.name))
    bundles = bundle_folders(path.relative_to(target).as_posix() for path in written) if archives else set()
    is_private = private_file_test(*(target / folder for folder in bundles))
    return [
        path
        for path in archives
        if owner_of(path.relative_to(target).as_posix(), bundles) is None and not is_private(path)
    ]


def _holds(archive: Path, wanted: _Wanted, most_bytes: int) -> bool:
    # Passing a member of a tar file means decompressing it, so looking has a limit too.
    budget = _Budget(most_bytes, members=100 * MAX_MEMBERS)
    with closing(_members(archive)) as members:
        for member in members:
            if wanted(member) or is_archive(member.name):
                return True
            budget.spend(member)
    return False


def _extract(archive: Path, target: Path, budget: _Budget) -> set[Path]:
    written, links = set(), {}
    with closing(_members(archive)) as members:
        for member in members:
            budget.spend(member)
            if leaves_folder(member.name) or (member.link is not None and leaves_folder(member.link)):
                raise InvalidModelError(f"Its member {member.name!r} leads outside it, so it is refused.")
            path = target / posixpath.normpath(member.name)
            path.parent.mkdir(parents=True, exist_ok=True)
            if member.link is not None:
                links[path] = target / posixpath.normpath(member.link)
            elif member.open and (source := member.open()):
                with source, path.open("wb") as file:
                    shutil.copyfileobj(source, file, 1 << 20)
                written.add(path)
    # Links become hard links to plain files, after all the writing: nothing is ever written through one.
    for path, original in links.items():
        for _ in range(8):
            original = links.get(original, original)
        if original not in written:
            name = path.relative_to(target).as_posix()
            raise InvalidModelError(f"Its link {name!r} leads to no file in it. Pack it with links followed.")
        if path not in written:
            path.hardlink_to(original)
    return written | links.keys()


def _members(archive: Path) -> Generator[Member, None, None]:
    with archive.open("rb") as file:
        magic = file.read(2)
        file.seek(0)
        if magic == b"PK":
            yield from zip_members(file)
        elif magic == b"\x1f\x8b":
            with gzip.open(file) as stream:
                yield from tar_members(stream)
                # gzip verifies its checksum only at the very end, which tarfile stops short of.
                stream.read(1 << 24)
        else:  # A browser or a proxy may have undone the compression and kept the name.
            yield from tar_members(file)


def zip_members(file: IO[bytes]) -> Iterator[Member]:
    with zipfile.ZipFile(file) as archive:
        for info in archive.infolist():
            name = info.filename.replace("\\", "/")  # Windows PowerShell writes backslashes.
            if stat.S_ISLNK(info.external_attr >> 16):
                with archive.open(info) as link:
                    yield Member(name, link=posixpath.join(posixpath.dirname(name), link.read(4096).decode()))
            elif not name.endswith("/"):
                yield Member(name, info.file_size, partial(archive.open, info))


def tar_members(file: IO[bytes] | gzip.GzipFile, *, past_end: bool = False) -> Iterator[Member]:
    """`past_end` also finds the members after a damaged header, and those of tar files that were joined."""
    with tarfile.open(fileobj=file, mode="r:", ignore_zeros=past_end) as archive:
        for info in archive:
            if info.issym():
                yield Member(info.name, link=posixpath.join(posixpath.dirname(info.name), info.linkname))
            elif info.islnk():
                yield Member(info.name, link=info.linkname)
            elif info.isfile():
                yield Member(info.name, info.size, partial(archive.extractfile, info))
