"""Reasoning about whole numbers: what ranges, sums and constraints prove about extents."""
