"""All that knows of Dask: reaching a cluster, choosing its workers, and sending them tasks."""
