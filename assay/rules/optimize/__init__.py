"""OPTIMIZE: the targets of a request, and the report on each."""
