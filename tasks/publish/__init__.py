"""Publish: store a workload and the evidence about it."""
