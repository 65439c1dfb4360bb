"""The CONSTRAINTS family. docs/constraints.md describes the language and what is proved."""
