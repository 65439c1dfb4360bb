"""Look at the start of JSON files, where a name does not say whether one is a model."""

from collections.abc import Callable
from typing import IO

from assay.formats.neataptic.recognition import HEAD_BYTES, Content, recognise
from assay.storage.backends.base import Entry, Source
from assay.tasks.ingest.discovery import is_companion, may_be_neataptic


def content_of(source: Source, entry: Entry) -> Content:
    return recognise(source.read_start(entry.key, HEAD_BYTES) if entry.size else b"")


def is_model_member(name: str, open_member: Callable[[], IO[bytes] | None]) -> bool:
    """Whether an archive is worth unpacking for this member. One that holds only other JSON is not."""
    if not may_be_neataptic(name) or (file := open_member()) is None:
        return False
    with file:
        content = recognise(file.read(HEAD_BYTES))
    return content is Content.MODEL or (content is Content.UNREADABLE and not is_companion(name))
