"""Examples that reach what a model's own do not. docs/reference/probes.md describes the choices."""
