"""Flows, and the Dask cluster that they use."""
