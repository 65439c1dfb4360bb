"""SHA-256 digests of exact bytes, spelled as the protocol spells them."""

import hashlib
import re
from pathlib import Path

PREFIX = "sha256:"


def digest_bytes(data: bytes | memoryview) -> str:
    return PREFIX + hashlib.sha256(data).hexdigest()


def digest_file(path: Path) -> str:
    with path.open("rb") as file:
        return PREFIX + hashlib.file_digest(file, "sha256").hexdigest()


def is_digest(text: object) -> bool:
    return isinstance(text, str) and re.fullmatch(PREFIX + "[0-9a-f]{64}", text) is not None
