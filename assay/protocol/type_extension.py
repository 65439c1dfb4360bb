"""The one extension that Assay supports: port types that are ONNX sequences, optionals or maps."""

from collections.abc import Mapping

from assay.protocol.canonical import canonical_json
from assay.protocol.file_bytes import FileBytes
from assay.protocol.hashing import digest_bytes
from assay.protocol.model.extensions import ExtensionDefinition

IDENTITY = {"slot": "type", "name": "assay.onnx_type", "version": "1"}
# The digests of these two identify the extension in every stored request: a change needs a new version.
SCHEMA = canonical_json(
    {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "properties": {"proto": {"type": "string", "minLength": 1}},
        "required": ["proto"],
        "additionalProperties": False,
    }
)
SPECIFICATION = (
    b"The port has the ONNX type that `proto` spells, as the graph document does for the value behind it:\n"
    b"seq(T), optional(T), map(ELEMENT,T), sparse_tensor(ELEMENT[SHAPE]) or opaque(DOMAIN,NAME).\n"
    b"T is one of these, ELEMENT[SHAPE], tensor(ELEMENT) for a tensor of any rank, or ? for any type.\n"
)


def is_type_extension(definition: ExtensionDefinition, files: Mapping[str, FileBytes]) -> bool:
    """A name is not enough: the slot, the version and both files must match as well."""
    digests = (files[definition.schema].digest, files[definition.specification].digest)
    named = all(getattr(definition, key) == value for key, value in IDENTITY.items())
    return named and digests == (digest_bytes(SCHEMA), digest_bytes(SPECIFICATION))
