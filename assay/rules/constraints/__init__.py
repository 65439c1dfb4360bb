"""The CONSTRAINTS family. docs/reference/constraints.md describes the language and what is proved."""
