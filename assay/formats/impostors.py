"""Recognise what commonly lands in place of a model, a weights file or a sample."""

import re
from pathlib import Path

from assay.errors import InvalidModelError

HEAD_BYTES = 1024

_BYTE_ORDER_MARKS = {b"\xef\xbb\xbf": "utf-8-sig", b"\xff\xfe": "utf-16", b"\xfe\xff": "utf-16"}
_AGAIN = "Download the raw file again."

_TEXTS = [
    (
        r"version https://(git-lfs|hawser)\.github\.com/spec",
        "is a Git LFS pointer, not the file that it points to. Run `git lfs pull`, then copy it again.",
    ),
    (r"/annex/objects/", "is a git-annex pointer, not the file that it points to. Run `git annex get`."),
    (r"(?is)(<!--.*?-->\s*)*<(!doctype\s+html|html|head|body)\b", f"is a web page (HTML). {_AGAIN}"),
    (r"<\?xml|<Error>", f"is an XML document, such as a storage server's error reply. {_AGAIN}"),
]
_CONTAINERS = [
    (b"PK\x03\x04", "is a zip archive or a PyTorch checkpoint. Name an archive *.zip; export a checkpoint."),
    (b"\x1f\x8b\x08", "is compressed with gzip. Unpack it, or name a tar archive *.tar.gz."),
    (b"\x89HDF", "is an HDF5 file, such as a Keras model. Export it to ONNX."),
    (b"GGUF", "is a GGUF model. Export the model to ONNX."),
]


def refuse_placeholder(path: Path, label: str) -> None:
    """Raise if the file is empty, or is text that a failed download leaves behind."""
    refuse_placeholder_in(_head(path), label)


def refuse_placeholder_in(head: bytes, label: str) -> None:
    if not head:
        raise InvalidModelError(f"{label} is empty (0 bytes). Upload or export it again.")
    encoding = next((name for mark, name in _BYTE_ORDER_MARKS.items() if head.startswith(mark)), "utf-8")
    text = head.decode(encoding, errors="replace").lstrip()
    for pattern, cause in _TEXTS:
        if re.match(pattern, text):
            raise InvalidModelError(f"{label} {cause}")


def refuse_other_format(path: Path, label: str) -> None:
    """Raise if a file that should hold protobuf is plainly something else."""
    refuse_placeholder_in(head := _head(path), label)
    for magic, cause in _CONTAINERS:
        if head.startswith(magic):
            raise InvalidModelError(f"{label} {cause}")
    if is_ort_format(head):
        raise InvalidModelError(
            f"{label} is in ONNX Runtime's own format, which Assay can only run and compare, and only under "
            "a name that ends in .ort. For anything else, use the ONNX file that it was made from."
        )
    if not head.strip(b"\0"):
        raise InvalidModelError(f"{label} starts with zeros, as an incomplete download does. {_AGAIN}")
    if re.fullmatch(rb"(\xef\xbb\xbf)?[\t\n\r\x20-\x7e]+", head):
        raise InvalidModelError(f"{label} is a text file, not binary ONNX. {_AGAIN}")


def is_ort_format(head: bytes) -> bool:
    return head[4:8] == b"ORTM"


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(HEAD_BYTES)
