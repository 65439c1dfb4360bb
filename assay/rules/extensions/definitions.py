"""Extensions: their files, dependencies and slots, and the payloads that their schemas allow."""

from collections.abc import Iterator

from assay.protocol.findings import quote
from assay.protocol.payload_schemas import ExtensionSchema, Objection, objections
from assay.rules.context import Context, derived
from assay.rules.cycles import cycles, route
from assay.rules.extensions.uses import extension_uses
from assay.rules.registry import Fault, rule


@rule("EXTENSIONS.FILE_INVALID")
def extension_files_have_their_role(context: Context) -> Iterator[Fault]:
    """An extension's schema and specification have the role extension, and the schema has the format json."""
    for name, definition in context.request.extensions.items():
        for key, file_name in (("schema", definition.schema), ("specification", definition.specification)):
            if (file := context.request.files.get(file_name)) is None:
                continue
            at, subject = ("extensions", name, key), f"The {key} {quote(file_name)}"
            if file.role != "extension":
                yield Fault(
                    at, f"{subject} has the role {quote(file.role)}.", 'Give it the role "extension".'
                )
            if key == "schema" and file.format != "json":
                yield Fault(
                    at, f"{subject} has the format {quote(file.format)}.", 'Give it the format "json".'
                )


@rule("EXTENSIONS.DEPENDENCY_CYCLE")
def dependencies_are_acyclic(context: Context) -> Iterator[Fault]:
    """No extension depends on itself, directly or through others."""
    edges = {name: definition.depends_on for name, definition in context.request.extensions.items()}
    for cycle in cycles(edges):
        message = f"These extensions depend on each other: {route(cycle)}."
        repair = "Remove one dependency, or move what they share into an extension of its own."
        yield Fault(("extensions", cycle[0], "depends_on"), message, repair)


@rule("EXTENSIONS.SLOT_INVALID")
def uses_fill_the_defined_slot(context: Context) -> Iterator[Fault]:
    """An extension is used only in the slot that its definition names."""
    for at, slot, use in extension_uses(context):
        definition = context.request.extensions.get(use.extension)
        # QUANTIZATION.STORAGE_INVALID speaks for an overlay's storage.
        if definition is not None and definition.slot != slot and slot != "quantization":
            message = f"{quote(use.extension)} is defined for the slot {quote(definition.slot)}."
            yield Fault((*at, "extension"), message, f"Name an extension whose slot is {quote(slot)}.")


@rule("EXTENSIONS.SCHEMA_INVALID")
def schemas_are_local_and_of_one_draft(context: Context) -> Iterator[Fault]:
    """An extension's schema is JSON Schema 2020-12, and refers only to itself and to its dependencies."""
    for objection in _objections(context):
        if isinstance(name := objection.subject, str):
            at = ("objects", context.request.extensions[name].schema, *objection.at)
            repair = 'Write JSON Schema draft 2020-12. A schema that it refers to goes in "depends_on".'
            yield Fault(at, f"The schema of {quote(name)} is not usable: {objection.reason}.", repair)


@rule("EXTENSIONS.PAYLOAD_INVALID")
def payloads_satisfy_their_schemas(context: Context) -> Iterator[Fault]:
    """Each payload satisfies the schema of its extension."""
    for objection in _objections(context):
        if isinstance(objection.subject, int):
            at, _, use = extension_uses(context)[objection.subject]
            schema = context.request.extensions[use.extension].schema
            message = f"The payload does not satisfy {quote(use.extension)}: {objection.reason}."
            repair = f"Correct the payload, or the schema in {quote(schema)}."
            yield Fault((*at, "payload", *objection.at), message, repair)


@derived
def _objections(context: Context) -> tuple[Objection, ...]:
    documents = context.workload.documents
    schemas = {
        name: ExtensionSchema(definition.schema, documents[definition.schema], definition.depends_on)
        for name, definition in context.request.extensions.items()
        if definition.schema in documents
    }
    return objections(
        schemas, [(use.record.extension, use.record.payload) for use in extension_uses(context)]
    )
