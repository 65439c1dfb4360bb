"""Ingest: find a source's models, with their samples, their baselines and their fleet."""
