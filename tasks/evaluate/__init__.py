"""Evaluate: find a model's data sets, run their rows on the workers, and let the metrics judge it."""
