"""The rules that a workload must keep, one module a family."""
