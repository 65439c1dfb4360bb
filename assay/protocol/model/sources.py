"""Where a value comes from."""

from typing import Annotated, Literal

from msgspec import UNSET, Meta, UnsetType

from assay.protocol.model.base import Variant
from assay.protocol.model.scalars import ConstantName, Digest, FileName, Id, SafeInteger

Seed = Annotated[int, Meta(ge=0, le=2**32 - 1)]


class NoSource(Variant, frozen=True, tag="none"):
    """No value is given, which is not a value of zero."""


class LocalSource(Variant, frozen=True, tag="local"):
    binding: Id
    digest: Digest | None = None


class FileSource(Variant, frozen=True, tag="file"):
    file: FileName
    key: Annotated[str, Meta(min_length=1, max_length=512)] | UnsetType = UNSET


class ConstantSource(Variant, frozen=True, tag="constant"):
    constant: ConstantName


class UniformSource(Variant, frozen=True, tag="generated"):
    generator: Literal["uniform"]
    version: Literal["1"]
    seed: Seed
    lower: float
    upper: float


class IntegerSource(Variant, frozen=True, tag="generated"):
    generator: Literal["integer"]
    version: Literal["1"]
    seed: Seed
    lower: SafeInteger
    upper: SafeInteger


class FixedSource(Variant, frozen=True, tag="generated"):
    generator: Literal["fixed"]
    version: Literal["1"]
    seed: Seed
    value: float


GeneratedSource = UniformSource | IntegerSource | FixedSource
OutputSource = NoSource | LocalSource | FileSource
GroupSource = OutputSource | GeneratedSource
ValueSource = GroupSource | ConstantSource
