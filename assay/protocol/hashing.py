"""SHA-256 digests of exact bytes, spelled as the protocol spells them."""

import hashlib
import re
from pathlib import Path

PREFIX = "sha256:"
_DIGEST = re.compile(PREFIX + "[0-9a-f]{64}")


def digest_bytes(data: bytes | memoryview) -> str:
    return PREFIX + hashlib.sha256(data).hexdigest()


def digest_file(path: Path) -> str:
    with path.open("rb", buffering=0) as file:
        hasher = hashlib.sha256()
        while chunk := file.read(1 << 18):  # hashlib.file_digest clears a whole buffer for the smallest file.
            hasher.update(chunk)
        return PREFIX + hasher.hexdigest()


def is_digest(text: object) -> bool:
    return isinstance(text, str) and _DIGEST.fullmatch(text) is not None


def digests_in(data: bytes) -> set[str]:
    """Every digest that is spelled out in them, whatever their format."""
    return set(_DIGEST.findall(data.decode("latin-1")))
