"""Time whole commands in turn, and state their ratios as the rows of a table."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from operator import truediv
from pathlib import Path
from statistics import median

import psutil

from assay.runtime.engines.gauge import Gauge

ASSAY = [str(Path(sys.executable).with_name("assay"))]
OFFLINE = {"DO_NOT_TRACK": "1", "ORT_DISABLE_TELEMETRY": "1", "AWS_EC2_METADATA_DISABLED": "true"}


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float
    """The peak of the command and its children together."""
    own_megabytes: float
    """That of the command's own process."""


@dataclass(frozen=True)
class Row:
    work: str
    against: str
    ours: list[Cost]
    theirs: list[Cost]
    target: float | None = None
    in_memory: bool = False

    def figures(self, costs: list[Cost]) -> list[float]:
        return [one.megabytes if self.in_memory else one.seconds for one in costs]

    @property
    def ratios(self) -> list[float]:
        """Of each pair, since a machine's speed drifts from one minute to the next."""
        return list(map(truediv, self.figures(self.ours), self.figures(self.theirs)))

    @property
    def is_missed(self) -> bool:
        return self.target is not None and median(self.ratios) > self.target

    def __str__(self) -> str:
        form = "{:,.0f} MB" if self.in_memory else "{:.2f} s"
        sides = [form.format(median(self.figures(side))) for side in (self.ours, self.theirs)]
        spread = f" ({min(self.ratios):.2f} to {max(self.ratios):.2f})" if len(self.ratios) > 1 else ""
        ratio = f"{median(self.ratios):.2f}{spread}"
        verdict = "" if self.target is None else f"{self.target:g}, {'missed' if self.is_missed else 'met'}"
        return f"| {' | '.join([self.work, self.against, *sides, ratio, verdict])} |"


def cost(*command: object, watch_memory: bool = False, environment: Mapping[str, str] = os.environ) -> Cost:
    os.sync()  # What the last command left unwritten is not this one's to flush.
    started, peak, own_peak = time.perf_counter(), 0, 0
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with psutil.Popen(list(map(str, command)), env={**environment, **OFFLINE}, **quiet) as process:
        while watch_memory and process.poll() is None:
            with suppress(psutil.Error, OSError):
                own_peak = max(own_peak, Gauge(process.pid).resident_bytes()[1])
                peak = max(peak, sum(one.memory_info().rss for one in (process, *process.children(True))))
            time.sleep(0.05)
    if process.returncode:  # A model that fails early would make either side look quick.
        sys.exit(f"{command} ended with {process.returncode}")
    return Cost(time.perf_counter() - started, peak / 1e6, own_peak / 1e6)


def in_turn(rounds: int, *contenders: Callable[[], Cost]) -> list[list[Cost]]:
    taken = [[contender() for contender in contenders] for _ in range(rounds)]
    return list(map(list, zip(*taken, strict=True)))


def growth(work: str, whole: list[Cost], tenth: list[Cost]) -> Iterator[Row]:
    yield Row(work, "A tenth of it", whole, tenth, 11)
    yield Row("The same, in memory", "A tenth of it", whole, tenth, 11, in_memory=True)


def show(rows: Iterable[Row]) -> bool:
    """Print each as it comes. True if any misses its target."""
    missed = False
    print("| Work | Against | Assay | The other | Ratio | Target |\n|---|---|---|---|---|---|")
    for row in rows:
        print(row, flush=True)
        missed |= row.is_missed
    return missed
