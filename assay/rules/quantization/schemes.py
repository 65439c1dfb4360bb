"""Affine schemes, against the ONNX operators that define them."""

from collections.abc import Iterator
from typing import NamedTuple

from assay.protocol.findings import quote
from assay.protocol.model.graph import OnnxSystem
from assay.protocol.model.quantization import AffineScheme, DynamicParameters, PerTensor, QuantizedValue
from assay.protocol.overlays import TARGET_ELEMENTS
from assay.rules import onnx_catalog
from assay.rules.context import Context
from assay.rules.onnx_catalog import Schema
from assay.rules.quantization.entries import Entry, entries, schemed_entries
from assay.rules.registry import Fault, rule

_NEEDED_ATTRIBUTE = {"per_axis": "axis", "blocked": "block_size"}


class Schemas(NamedTuple):
    quantize: Schema
    dequantize: Schema


def schemas_at(opset: int) -> Schemas | None:
    quantize = onnx_catalog.find_schema("", "QuantizeLinear", opset)
    dequantize = onnx_catalog.find_schema("", "DequantizeLinear", opset)
    return Schemas(quantize, dequantize) if quantize and dequantize else None


def usable_opsets() -> dict[int, Schemas]:
    return {opset: pair for opset in onnx_catalog.opsets("") or () if (pair := schemas_at(opset))}


@rule("QUANTIZATION.SCHEME_REQUIRED")
def weights_have_a_scheme(context: Context) -> Iterator[Fault]:
    """Each quantized weight has a scheme: its own, or the one under "*"."""
    for entry in entries(context):
        if entry.scheme is None:
            repair = 'Add "scheme" here, or one for every weight under the key "*".'
            yield Fault(entry.at, f"The quantized weight {quote(entry.name)} has no scheme.", repair)


@rule("QUANTIZATION.SCHEMA_INVALID")
def schemes_name_their_schemas(context: Context) -> Iterator[Fault]:
    """A scheme states its graph's opset, and the versions of QuantizeLinear and DequantizeLinear there.

    Those versions offer its granularity.
    """
    for entry, scheme in schemed_entries(context):
        at, pair, imported = entry.scheme_at, schemas_at(scheme.opset), _imported_opsets(entry)
        if imported and scheme.opset not in imported:
            message = f"The scheme states opset {scheme.opset}, and the graph imports {imported[0]}."
            yield Fault((*at, "opset"), message, f"Write {imported[0]}, with that opset's schema versions.")
        elif pair is None:
            usable = usable_opsets()
            message = f"The ONNX catalog has no QuantizeLinear at opset {scheme.opset}."
            yield Fault((*at, "opset"), message, f"Use an opset from {min(usable)} to {max(usable)}.")
        else:
            yield from _schema_faults(entry, scheme, pair)


def _imported_opsets(entry: Entry) -> list[int]:
    system = entry.graph.document.operator_system if entry.graph else None
    opsets = system.opsets if isinstance(system, OnnxSystem) else []
    return [opset.version for opset in opsets if not onnx_catalog.canonical_domain(opset.domain)]


def _schema_faults(entry: Entry, scheme: AffineScheme, pair: Schemas) -> Iterator[Fault]:
    for key, schema in zip(("quantize_schema_version", "dequantize_schema_version"), pair, strict=True):
        if (stated := getattr(scheme, key)) != schema.since_version:
            message = (
                f"At opset {scheme.opset}, {schema.name} has version {schema.since_version}, not {stated}."
            )
            yield Fault((*entry.scheme_at, key), message, f"Write {schema.since_version}.")
    kind = scheme.granularity.kind
    if (needed := _NEEDED_ATTRIBUTE.get(kind)) and not _both_have(pair, needed):
        first = min(opset for opset, later in usable_opsets().items() if _both_have(later, needed))
        message = f"ONNX has no {quote(kind)} quantization at opset {scheme.opset}."
        repair = f"Move the graph and the scheme to opset {first} or later, or choose another granularity."
        yield Fault((*entry.scheme_at, "granularity"), message, repair)


def _both_have(pair: Schemas, attribute: str) -> bool:
    return all(attribute in schema.attributes for schema in pair)


@rule("QUANTIZATION.DYNAMIC_INVALID")
def dynamic_parameters_follow_onnx(context: Context) -> Iterator[Fault]:
    """Dynamic parameters are those of DynamicQuantizeLinear: its version, its types, one scale a tensor."""
    for entry, scheme in schemed_entries(context):
        if (parameters := dynamic_parameters(entry)) is None:
            continue
        if not isinstance(scheme.granularity, PerTensor):
            message = "Dynamic quantization computes one scale for the whole tensor."
            repair = 'Write {"kind": "per_tensor"}, or use static parameters.'
            yield Fault((*entry.scheme_at, "granularity"), message, repair)
        if schema := onnx_catalog.find_schema("", "DynamicQuantizeLinear", scheme.opset):
            yield from _dynamic_faults(entry, scheme, parameters, schema)
        elif schemas_at(scheme.opset):
            first = onnx_catalog.first_opsets("")["DynamicQuantizeLinear"]
            message = f"ONNX has no DynamicQuantizeLinear at opset {scheme.opset}."
            repair = f"Move the graph and the scheme to opset {first} or later, or use static parameters."
            yield Fault((*entry.at, "parameters"), message, repair)


def dynamic_parameters(entry: Entry) -> DynamicParameters | None:
    parameters = entry.record.parameters if isinstance(entry.record, QuantizedValue) else None
    return parameters if isinstance(parameters, DynamicParameters) else None


def _dynamic_faults(
    entry: Entry, scheme: AffineScheme, parameters: DynamicParameters, schema: Schema
) -> Iterator[Fault]:
    version = schema.since_version
    if parameters.schema_version != version:
        message = (
            f"At opset {scheme.opset}, {schema.name} has version {version}, not {parameters.schema_version}."
        )
        yield Fault((*entry.at, "parameters", "schema_version"), message, f"Write {version}.")
    takes, gives = (side.parameters[0].types for side in (schema.inputs, schema.outputs))
    if scheme.code_type not in gives:
        message = f"{schema.name} gives {either(gives)} codes, not {scheme.code_type}."
        yield Fault(
            (*entry.scheme_at, "code_type"), message, "Change the code type, or use static parameters."
        )
    if entry.element in TARGET_ELEMENTS and entry.element not in takes:
        message = f"{schema.name} takes {either(takes)}, and {quote(entry.name)} is {entry.element}."
        yield Fault((*entry.at, "parameters"), message, "Use static parameters.")


def either(types: frozenset[str]) -> str:
    return " or ".join(sorted(types))
