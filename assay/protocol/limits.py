"""The sizes past which a document is refused. Each lies well above what a real model needs."""

MAX_DOCUMENT_BYTES = 256 * 2**20
MAX_DEPTH = 200
"""Nested arrays and objects. A subgraph costs five levels, and protobuf stops at 33 subgraphs."""
MAX_LIFTED_PORTS = 100_000
"""Bindings made by all the `lift` entries of one request, which can double at each level of calls."""
MAX_SCHEMA_SECONDS = 5.0
"""Processor time for all the extension schemas and payloads of one request."""
MAX_SAFE_INTEGER = 2**53 - 1
MAX_EXPRESSION_LENGTH = 4096
MAX_EXPRESSION_DEPTH = 32
"""Parentheses, signs and `not`, one inside another, in a constraint or a count."""
