"""SHA-256 digests of exact bytes, spelled as the protocol spells them."""

import hashlib
from pathlib import Path

PREFIX = "sha256:"


def digest_bytes(data: bytes | memoryview) -> str:
    return PREFIX + hashlib.sha256(data).hexdigest()


def digest_file(path: Path) -> str:
    with path.open("rb") as file:
        return PREFIX + hashlib.file_digest(file, "sha256").hexdigest()
