"""Trace a model's examples, node by node."""
