"""Examples that reach what a model's own do not. docs/probes.md describes the choices."""
