"""The files of a request."""

from typing import Annotated, Any, Literal

from msgspec import UNSET, UnsetType

from assay.protocol.model.base import Mark, Record, Variant, form
from assay.protocol.model.scalars import Digest, Nat

_MEDIA_NAME = r"[A-Za-z0-9][A-Za-z0-9!#$&^_.+\-]*"
_ONNX_MESSAGE = r"(?:Model|Type|Tensor|SparseTensor|Attribute)Proto@[0-9]+(?:\.[0-9]+){2}"
# White space as ECMAScript has it, which Python's \s is not.
_SPACE = r"\t-\r \xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff"

Format = Annotated[
    str,
    form(
        f"json|onnx/{_ONNX_MESSAGE}|bytes/{_MEDIA_NAME}/{_MEDIA_NAME}",
        'a format, such as "json", "onnx/ModelProto@1.24.0" or "bytes/application/x-npz"',
    ),
]
FileUrl = Annotated[
    str,
    form(
        f"https://[^/?#@{_SPACE}]++(?:[/?][^#{_SPACE}]*+)?",
        "an https URL with no user name, fragment or space",
        2048,
    ),
    Mark.SECRET,
]


class UrlLocation(Variant, frozen=True, tag="url"):
    url: FileUrl


class StoredLocation(Variant, frozen=True, tag="stored"):
    """The digest finds the bytes in a store."""


class File(Record, frozen=True):
    """States its bytes as `content`, or as `size_bytes` and `digest`. With no location they travel."""

    role: Literal["model", "sample", "evidence", "extension"]
    format: Format
    content: Any = UNSET
    size_bytes: Nat | UnsetType = UNSET
    digest: Digest | UnsetType = UNSET
    location: UrlLocation | StoredLocation | UnsetType = UNSET
    note: str | UnsetType = UNSET
