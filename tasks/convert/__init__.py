"""Convert: state a model file as a workload."""
