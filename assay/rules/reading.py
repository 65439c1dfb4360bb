"""The codes that assay.protocol reports while it reads and elaborates the documents."""

from assay.protocol.limits import MAX_DEPTH, MAX_DOCUMENT_BYTES, MAX_LIFTED_PORTS
from assay.rules.registry import Rule, register

_MEANINGS = {
    "JSON.DUPLICATE_KEY": "No object names a key twice.",
    "JSON.ENCODING_INVALID": "JSON is UTF-8. A request may also be UTF-16 or UTF-32 with a byte-order mark.",
    "JSON.NUMBER_INVALID": "Every number is finite as a 64-bit float.",
    "JSON.STRING_INVALID": "No text holds half of a surrogate pair.",
    "JSON.SYNTAX_INVALID": "A document is one complete JSON value.",
    "JSON.TOO_DEEP": f"Arrays and objects nest at most {MAX_DEPTH} deep.",
    "JSON.TOO_LARGE": f"A JSON document has at most {MAX_DOCUMENT_BYTES // 2**20} MiB.",
    "JSON.VALUE_INVALID": "A request built in Python holds only what JSON can.",
    "SCHEMA.ABSENT_ONLY": "A field with no default is left out, never written as null or an empty list.",
    "SCHEMA.DOCUMENT_INVALID": "The document is a workload request.",
    "SCHEMA.ENVELOPE_INVALID": "A wrapped request has beside it only its objects, as base64 text by name.",
    "SCHEMA.FILE_DIGEST_MISMATCH": "A file's bytes have the digest that the request states.",
    "SCHEMA.FILE_MISSING": "The bundle holds every file that travels, and a given store every stored file.",
    "SCHEMA.FILE_SIZE_MISMATCH": "A file's bytes have the size that the request states.",
    "SCHEMA.KEY_CONFLICT": "An object that chooses one form by its key has only one such key.",
    "SCHEMA.KEY_MISSING": "An object has every key that it requires.",
    "SCHEMA.KEY_UNKNOWN": "An object has no key that the protocol does not give it.",
    "SCHEMA.OBJECT_UNEXPECTED": "Every object is a file that is stated by digest and has no location.",
    "SCHEMA.REFERENCE_NOT_FOUND": "Every file, function or other top-level entry that is named exists.",
    "SCHEMA.SET_DUPLICATE": "A set lists each member once.",
    "SCHEMA.SET_UNSORTED": "A set is sorted by the canonical JSON bytes of its members.",
    "SCHEMA.TYPE_INVALID": "Every value has the JSON type that its place asks for.",
    "SCHEMA.VALUE_INVALID": "Every value and key has the form, range and length that its place asks for.",
    "WEIGHTS.LIFT_INVALID": (
        "A lift makes valid port names and declares only types of fixed shape. "
        f"A request lifts at most {MAX_LIFTED_PORTS:,} ports."
    ),
}

for _code, _meaning in _MEANINGS.items():
    register(Rule(_code, _meaning))
