"""How one machine is divided among Dask workers: one for each GPU, or else a few for its cores."""

import math
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from assay.errors import UsageError
from assay.settings import Device

VISIBLE = "CUDA_VISIBLE_DEVICES"
# A slot's share of the work that is not sandboxed holds the interpreter's lock.
_SLOTS_PER_PROCESS = 8
_QUERY_SECONDS = 30
# Google Kubernetes Engine mounts the driver here, and leaves the search paths to the image.
_MOUNTED_DRIVER = Path("/usr/local/nvidia")


@dataclass(frozen=True)
class WorkerPlan:
    name: str
    slots: int
    """How many models it converts or checks at once."""
    memory: int
    """The bytes that its models may take together."""
    gpu: str | None
    """The UUID of its GPU."""


def plan_workers(name: str, device: Device, slots: int, memory: int) -> list[WorkerPlan]:
    gpus, lack = ([], "") if device == "cpu" else _visible_gpus()
    if device == "cuda" and not gpus:
        raise UsageError(f"The device cuda is not usable: {lack}. Mend that, or pass --device cpu.")
    count = len(gpus) or math.ceil(slots / _SLOTS_PER_PROCESS)
    return [
        WorkerPlan(
            name=f"{name}-{'gpu' if gpus else 'cpu'}{number}",
            slots=max(1, slots // count + (number < slots % count)),
            memory=memory // count,
            gpu=gpus[number] if gpus else None,
        )
        for number in range(count)
    ]


def _visible_gpus() -> tuple[list[str], str]:
    """UUIDs, since CUDA and nvidia-smi can number the same cards differently; or why there are none."""
    query = ["nvidia-smi", "--query-gpu=index,uuid", "--format=csv,noheader"]
    try:
        answer = subprocess.run(query, capture_output=True, errors="replace", timeout=_QUERY_SECONDS)
    except FileNotFoundError:
        if (_MOUNTED_DRIVER / "bin/nvidia-smi").exists():
            return [], (
                f"the NVIDIA driver is in {_MOUNTED_DRIVER}, but its bin is not on the PATH "
                "(its lib64 must be on LD_LIBRARY_PATH too)"
            )
        return [], "nvidia-smi is not on the PATH, so this machine or container has no NVIDIA driver"
    except (OSError, subprocess.TimeoutExpired):
        return [], "nvidia-smi does not answer"
    rows = [line.replace(" ", "").split(",") for line in answer.stdout.splitlines()]
    cards = {row[0]: row[1] for row in rows if len(row) == 2 and row[0].isdecimal()}
    if answer.returncode or not cards:
        said = (answer.stdout + answer.stderr).strip().partition("\n")[0].rstrip(".")
        return [], f"nvidia-smi lists no GPU{f' ({said})' if said else ''}"
    if VISIBLE not in os.environ:
        return list(cards.values()), ""
    chosen: list[str] = []
    for word in os.environ[VISIBLE].replace(" ", "").split(","):
        named = [uuid for index, uuid in cards.items() if word == index or (word and uuid.startswith(word))]
        if not (named or word.startswith("MIG-")):
            break  # CUDA, too, stops at the first that it does not know.
        chosen.append(named[0] if named else word)
    return list(dict.fromkeys(chosen)), f"{VISIBLE}={os.environ[VISIBLE]!r} hides every GPU"
