"""The files of public constants."""

from collections.abc import Iterator

from msgspec import UNSET

from assay.protocol.findings import quote
from assay.protocol.model.files import File
from assay.protocol.model.sources import FileSource
from assay.protocol.tensor_types import ParsedType, parse_type
from assay.rules.context import Context
from assay.rules.registry import Fault, rule
from assay.text import counted


def file_constants(context: Context) -> Iterator[tuple[str, str, FileSource, File]]:
    """The name, type, source and file of each constant that lies in a file."""
    for name, constant in context.request.constants.items():
        source = constant.source
        if isinstance(source, FileSource) and (file := context.request.files.get(source.file)):
            yield name, constant.type, source, file


@rule("FILES.CONSTANT_ROLE_INVALID")
def constants_are_part_of_the_contract(context: Context) -> Iterator[Fault]:
    """The file of a constant has the role model or extension."""
    for name, _, source, file in file_constants(context):
        if file.role not in ("model", "extension"):
            message = (
                f"The constant {quote(name)} is in {quote(source.file)}, whose role is {quote(file.role)}."
            )
            repair = 'Give the file the role "model": a constant is part of the computation.'
            yield Fault(("constants", name, "source", "file"), message, repair)


@rule("FILES.CONSTANT_SIZE_MISMATCH")
def constant_files_hold_one_bare_tensor(context: Context) -> Iterator[Fault]:
    """A constant's type fixes a number of bytes, and its file has just those: no header, no other tensor."""
    for name, stated, source, _ in file_constants(context):
        at, needed = ("constants", name), _size(parse_type(stated))
        file = context.workload.files.get(source.file)
        if source.key is not UNSET:
            message = f"The constant {quote(name)} names a tensor within a container."
            yield Fault((*at, "source", "key"), message, 'Put its bare elements in a file, and remove "key".')
        elif needed is None:
            message = f"No file can be said to hold exactly a tensor of the type {quote(stated)}."
            repair = (
                "Use a numeric or boolean type with a number for each extent, below 2^53 elements in all."
            )
            yield Fault((*at, "type"), message, repair)
        elif file is not None and file.size != needed:
            message = (
                f"{quote(stated)} takes {counted(needed, 'byte')}; {quote(source.file)} has {file.size}."
            )
            repair = "Write only the elements, little-endian and with no header, or correct the type."
            yield Fault((*at, "source", "file"), message, repair)


def _size(stated: ParsedType) -> int | None:
    """Strings have no fixed width, unless there are none."""
    return 0 if stated.count == 0 else stated.byte_count
