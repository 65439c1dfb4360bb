"""The files that hold public codes, scales and zero points."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from msgspec import UNSET

from assay.protocol.canonical import canonical_json
from assay.protocol.findings import DocumentError, Place, quote
from assay.protocol.model.graph import Complex, Element
from assay.protocol.model.quantization import FileTensor
from assay.protocol.model.quantization_tensors import PublicTensor, TensorDocument
from assay.protocol.overlays import Stored, read_tensor_document
from assay.protocol.pointers import split_pointer
from assay.protocol.tensor_types import FLOAT_FORMATS, parse_type
from assay.rules.context import Context, derived
from assay.rules.element_values import allowed_values, misfits
from assay.rules.quantization.entries import entries
from assay.rules.registry import Fault, rule
from assay.text import counted

_ROUNDS_TO_ZERO = {"float16": 2.0**-25, "bfloat16": 2.0**-134, "float": 2.0**-150}


@dataclass
class TensorFile:
    name: str
    uses: dict[str, list[Stored]] = field(default_factory=dict)
    """By tensor name."""
    document: TensorDocument | None = None
    faults: list[Fault] = field(default_factory=list)
    """Why JSON that is at hand gave no document."""

    @property
    def first_use(self) -> Place:
        return (*next(iter(self.uses.values()))[0].at, "file")


@derived
def tensor_files(context: Context) -> list[TensorFile]:
    files: dict[str, TensorFile] = {}
    for entry in entries(context):
        for stored in entry.stored.values():
            if isinstance(tensor := stored.tensor, FileTensor) and tensor.file in context.request.files:
                file = files.setdefault(tensor.file, TensorFile(tensor.file))
                file.uses.setdefault(tensor.tensor, []).append(stored)
    for name, file in files.items():
        if name in context.workload.documents:
            try:
                file.document = read_tensor_document(context.workload.documents[name], name)
            except DocumentError as refusal:
                file.faults = [Fault(split_pointer(f.pointer), f.message, f.repair) for f in refusal.findings]
    return list(files.values())


@rule("QUANTIZATION.FILE_INVALID")
def tensor_files_are_canonical_documents(context: Context) -> Iterator[Fault]:
    """A public tensor is in a quantization-tensor document, under its name and with its type.

    The file has the role model, travels with the request, and is canonical JSON.
    """
    for file in tensor_files(context):
        yield from _declaration_faults(file, context)
        yield from file.faults
        if file.document:
            yield from _lookup_faults(file, file.document, context)


def _declaration_faults(file: TensorFile, context: Context) -> Iterator[Fault]:
    declared, subject = context.request.files[file.name], f"The tensor file {quote(file.name)}"
    if declared.role != "model":
        message = f"{subject} has the role {quote(declared.role)}."
        yield Fault(file.first_use, message, 'Give the file the role "model".')
    if declared.format != "json":
        message = f"{subject} has the format {quote(declared.format)}."
        yield Fault(
            file.first_use, message, 'Write it as a quantization-tensor document, in the format "json".'
        )
    elif declared.location is not UNSET:
        message = f"{subject} does not travel with the request."
        yield Fault(file.first_use, message, 'Remove its "location", and put its JSON under "content".')
    elif declared.content is UNSET and not _is_canonical(file.name, context):
        message = f"{subject} is not canonical JSON (RFC 8785)."
        repair = 'Put its JSON under "content", or write it with sorted keys, no spaces and no final newline.'
        yield Fault(file.first_use, message, repair)


def _is_canonical(name: str, context: Context) -> bool:
    """Bytes that are absent or wrong have a finding of their own."""
    held, documents = context.workload.files.get(name), context.workload.documents
    if held is None or held.data is None:
        return True
    return name in documents and held.read() == canonical_json(documents[name])


def _lookup_faults(file: TensorFile, document: TensorDocument, context: Context) -> Iterator[Fault]:
    for name, uses in file.uses.items():
        if (held := document.tensors.get(name)) is None:
            repair = f"{context.speller.hint(name, document.tensors)}Add the tensor, or name another."
            yield Fault((*uses[0].at, "tensor"), f"{quote(file.name)} holds no tensor {quote(name)}.", repair)
        elif all(use.tensor.type != held.type for use in uses):
            # Uses that disagree with each other are a BINDING_CONFLICT.
            message = (
                f"The file gives {quote(name)} the type {quote(held.type)}, not {quote(uses[0].tensor.type)}."
            )
            yield Fault((*uses[0].at, "type"), message, "State the same type in both places.")


@rule("QUANTIZATION.VALUE_INVALID")
def public_values_are_in_range(context: Context) -> Iterator[Fault]:
    """Public values fit their type. Codes and zero points are finite, and scales are finite and positive."""
    for file in tensor_files(context):
        for name, tensor in file.document.tensors.items() if file.document else ():
            wrong, allowed = _wrong_values(tensor, file.uses.get(name, []))
            if wrong:
                first = tensor.values[wrong[0]]
                shown = "a complex number" if isinstance(first, Complex) else quote(first)
                others = f", and {counted(len(wrong) - 1, 'other wrong value')}" if wrong[1:] else ""
                at = ("objects", file.name, "tensors", name, "values", wrong[0])
                yield Fault(at, f"{quote(name)} holds {shown}{others}.", f"Write only {allowed}.")


def _wrong_values(tensor: PublicTensor, uses: list[Stored]) -> tuple[list[int], str]:
    """Their positions, and what is allowed."""
    element = parse_type(tensor.type).element
    wrong = misfits(tensor.values, element)
    if element not in FLOAT_FORMATS or not uses:
        return wrong, f"{allowed_values(element)}, as {element} requires"
    is_scale = uses[0].role == "scale"
    floor = _ROUNDS_TO_ZERO.get(element, 0) if is_scale else -float("inf")
    wrong = sorted({*wrong, *(at for at, value in enumerate(tensor.values) if not _above(value, floor))})
    return wrong, f"numbers that are finite{' and above zero' * is_scale} as {element}"


def _above(value: Element, floor: float) -> bool:
    return isinstance(value, int | float) and value > floor


@rule("QUANTIZATION.STORAGE_INVALID")
def storage_fills_its_slot(context: Context) -> Iterator[Fault]:
    """The extension that an overlay names as its storage is defined for the slot "quantization"."""
    for name, function in context.request.functions.items():
        use = function.quantization.storage
        definition = context.request.extensions.get(use.extension) if use else None
        if use and definition and definition.slot != "quantization":
            message = f"The extension {quote(use.extension)} fills the slot {quote(definition.slot)}."
            repair = 'Name an extension whose slot is "quantization", or remove "storage".'
            yield Fault(("functions", name, "quantization", "storage", "extension"), message, repair)
