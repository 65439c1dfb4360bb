"""JSON documents that have one line for each model, so that no reader or writer need hold them whole.

{"run_id":"...","models":[
{"model":"a.onnx",...},
{"model":"b.onnx",...}
]}
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, Literal

import msgspec

from assay.scratch import ScratchFolder
from assay.storage.backends.disk import CHUNK_SIZE, explained

Brackets = Literal[b"[]", b"{}"]


@contextmanager
def document_of(fields: Mapping[str, Any], brackets: Brackets, models: Iterable[bytes]) -> Iterator[Path]:
    """A temporary file that has the fields, and last `models`, a list or an object with those members."""
    head = msgspec.json.encode({**fields, "models": msgspec.Raw(brackets[:1])}).removesuffix(b"}")
    with ScratchFolder("record") as scratch:
        with explained("write", path := scratch / "document.json"), path.open("wb", CHUNK_SIZE) as file:
            file.write(head)
            file.writelines((b",\n" if place else b"\n") + model for place, model in enumerate(models))
            file.write(b"\n" + brackets[1:] + b"}")
        yield path


def parts_of(file: BinaryIO, brackets: Brackets) -> tuple[bytes, Iterator[bytes]]:
    """The document without the models that have lines of their own, and the text of each of those.

    A document in any other layout, as format 1 has, is all in the first part.
    """
    head, end = file.readline(), brackets[1:] + b"}"
    if not head.endswith(b',"models":' + brackets[:1] + b"\n"):
        return head + file.read(), iter(())

    def models() -> Iterator[bytes]:
        while (line := file.readline()) != end:
            if not line:
                raise msgspec.DecodeError("Input data was truncated")
            yield line.rstrip(b",\n")

    return head + end, models()
