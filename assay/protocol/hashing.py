"""SHA-256 digests of exact bytes, spelled as the protocol spells them."""

import hashlib
import re
from collections.abc import Callable, Iterable
from pathlib import Path

PREFIX = "sha256:"
_DIGEST = re.compile(PREFIX + "[0-9a-f]{64}")


def digest_bytes(data: bytes | memoryview) -> str:
    return PREFIX + hashlib.sha256(data).hexdigest()


def digest_chunks(chunks: Iterable[bytes], on_chunk: Callable[[bytes], object] = lambda _: None) -> str:
    """`on_chunk` sees each chunk in turn, for a caller that wants more from the same reading."""
    hasher = hashlib.sha256()
    for chunk in chunks:
        hasher.update(chunk)
        on_chunk(chunk)
    return PREFIX + hasher.hexdigest()


def digest_file(path: Path, on_chunk: Callable[[bytes], object] = lambda _: None) -> str:
    # hashlib.file_digest clears a whole buffer for the smallest file.
    with path.open("rb", buffering=0) as file:
        return digest_chunks(iter(lambda: file.read(1 << 18), b""), on_chunk)


def is_digest(text: object) -> bool:
    return isinstance(text, str) and _DIGEST.fullmatch(text) is not None


def digests_in(data: bytes) -> set[str]:
    """Every digest that is spelled out in them, whatever their format."""
    return set(_DIGEST.findall(data.decode("latin-1")))
