"""The Dask resources that a worker offers to a run, and those that the run's tasks require."""

GPU, MEMORY = "GPU", "MEMORY"
"""What `assay worker` advertises. All runs share a worker's `MEMORY`, so together they cannot overfill it."""


def slot(run_id: str, *, gpu: bool = False) -> str:
    """Only a worker that the run has admitted offers this, so Dask places its tasks on no other."""
    return f"assay-{run_id}-{'gpu-slot' if gpu else 'slot'}"


def offered(run_id: str, slots: int, gpu_slots: int, memory: int) -> dict[str, int]:
    on_gpu = {slot(run_id, gpu=True): gpu_slots} if gpu_slots else {}
    return {slot(run_id): slots, **on_gpu, MEMORY: memory, _worker_of(memory): 1}


def required(run_id: str, memory: int, largest: int, *, gpu: bool, alone: bool) -> dict[str, int]:
    """A task that must run alone, or that fits nowhere, takes all the memory of the largest worker."""
    if alone or memory > largest:
        return {slot(run_id, gpu=gpu): 1, MEMORY: largest, _worker_of(largest): 1}
    # Every task takes at least a byte, or it could start beside one that must run alone.
    return {slot(run_id, gpu=gpu): 1, MEMORY: max(memory, 1)}


def suffice(offered: dict[str, int], required: dict[str, int]) -> bool:
    return all(offered.get(name, 0) >= amount for name, amount in required.items())


def _worker_of(memory: int) -> str:
    """It keeps a task off a larger worker that joins later, where the task would not be alone."""
    return f"{MEMORY}={memory}"
