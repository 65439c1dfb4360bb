"""Go through the members of an archive of any form that the standard library reads, whatever its name."""

import bz2
import gzip
import lzma
import os
import tarfile
from collections.abc import Callable, Generator
from io import BufferedIOBase
from pathlib import Path
from typing import IO, cast

from assay.formats.archives import Member, tar_members, zip_members

HEAD_BYTES = tarfile.BLOCKSIZE

_ZIP = b"PK\x03\x04"
_DECOMPRESSORS: dict[bytes, Callable[[Path], BufferedIOBase]] = {
    b"\x1f\x8b": gzip.GzipFile,
    b"BZh": bz2.BZ2File,
    b"\xfd7zXZ\x00": lzma.LZMAFile,
    b"\x5d\x00\x00": lzma.LZMAFile,
}


def may_be_archive(head: bytes) -> bool:
    """By the first `HEAD_BYTES` of a file."""
    return head.startswith((_ZIP, *_DECOMPRESSORS)) or _is_tar(head)


def is_zip(path: Path) -> bool:
    return head_of(path).startswith(_ZIP)


def head_of(path: Path) -> bytes:
    with path.open("rb", buffering=0) as file:
        return file.read(HEAD_BYTES)


def members_of(path: Path) -> Generator[Member, None, None]:
    """A compressed file that is no tar file has one member, with no name."""
    head = head_of(path)
    decompress = next((one for magic, one in _DECOMPRESSORS.items() if head.startswith(magic)), None)
    if _is_tar(head):
        with path.open("rb") as file:
            yield from tar_members(file, past_end=True)
            # tarfile takes a cut between two members for the end, which is a block of zeros.
            file.seek(-HEAD_BYTES, os.SEEK_END)
            if any(file.read()):
                raise EOFError
    elif decompress:
        with cast(IO[bytes], decompress(path)) as stream:
            is_tar = _is_tar(stream.read(HEAD_BYTES))
            stream.seek(0)
            yield from (
                tar_members(stream, past_end=True) if is_tar else [Member("", HEAD_BYTES, lambda: stream)]
            )
    else:
        with path.open("rb") as file:
            yield from zip_members(file)


def _is_tar(head: bytes) -> bool:
    try:
        tarfile.TarInfo.frombuf(head, "utf-8", "surrogateescape")
    except tarfile.HeaderError:
        return False
    return True
