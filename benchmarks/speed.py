"""Time whole commands against their rivals, in turn on one machine, and print the ratios as a table.

    python benchmarks/speed.py --polygraphy PYTHON [--real FLEET] [--only small real check scale help]

PYTHON has polygraphy, onnx and onnxruntime. FLEET has the seven real models. `make bench` provides both.
Exits 1 when a target is missed.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
from fleets import long_chain, small_fleet, with_samples

ASSAY = [str(Path(sys.executable).with_name("assay"))]
LOOPS = str(Path(__file__).with_name("loops.py"))
OFFLINE = {"DO_NOT_TRACK": "1", "ORT_DISABLE_TELEMETRY": "1", "AWS_EC2_METADATA_DISABLED": "true"}
CHECKER = "import onnx, sys; onnx.checker.check_model(sys.argv[1], full_check=True)"


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float


@dataclass(frozen=True)
class Row:
    work: str
    against: str
    ours: float
    theirs: float
    target: float | None = None
    unit: str = "s"

    def __str__(self) -> str:
        ratio = self.ours / self.theirs
        verdict = (
            "" if self.target is None else f"{self.target:g}, {'met' if ratio <= self.target else 'missed'}"
        )
        figures = " | ".join(
            f"{value:,.{2 if value < 100 else 0}f} {self.unit}" for value in (self.ours, self.theirs)
        )
        return f"| {self.work} | {self.against} | {figures} | {ratio:.2f} | {verdict} |"


def cost(*command: object, watch_memory: bool = False) -> Cost:
    """Memory is the peak of the command and its children together."""
    os.sync()  # What the last command left unwritten is not this one's to flush.
    started, peak = time.perf_counter(), 0
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with psutil.Popen(list(map(str, command)), env=os.environ | OFFLINE, **quiet) as process:
        while watch_memory and process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(one.memory_info().rss for one in (process, *process.children(True))))
            time.sleep(0.05)
    if process.returncode not in (0, 1):
        sys.exit(f"{command} ended with {process.returncode}")
    return Cost(time.perf_counter() - started, peak / 1e6)


def medians(rounds: int, *contenders: Callable[[], Cost]) -> list[Cost]:
    taken = zip(*([contender() for contender in contenders] for _ in range(rounds)), strict=True)
    return [
        Cost(statistics.median(one.seconds for one in own), statistics.median(one.megabytes for one in own))
        for own in taken
    ]


@dataclass(frozen=True)
class Bench:
    scratch: Path
    polygraphy: str
    real_fleet: Path | None
    rounds: int

    def night(self, fleet: Path, *flags: str, first: bool = True, watch_memory: bool = False) -> Cost:
        # Stores are deleted only at the end: ext4 makes new files slowly just after many were removed.
        stores = self.scratch / "stores"
        stores.mkdir(exist_ok=True)
        store = stores / str(len(list(stores.iterdir())) + first)
        command = [*ASSAY, "nightly", fleet, "--store", store, *flags]
        return cost(*command, watch_memory=watch_memory)

    def fleet(self, count: int) -> Path:
        folder = self.scratch / f"fleet-{count}"
        return folder if folder.exists() else small_fleet(folder, count)

    def nights(self, name: str, fleet: Path, targets: tuple[float, float]) -> Iterator[Row]:
        first, again, polygraphy, bare = medians(
            self.rounds,
            lambda: self.night(fleet),
            lambda: self.night(fleet, first=False),
            lambda: cost(self.polygraphy, LOOPS, "polygraphy", fleet),
            lambda: cost(sys.executable, LOOPS, "bare", fleet),
        )
        yield Row(f"First night, {name}", "Polygraphy's loop", first.seconds, polygraphy.seconds, targets[0])
        yield Row("The same", "The bare loop", first.seconds, bare.seconds)
        yield Row("The same, unchanged", "Polygraphy's loop", again.seconds, polygraphy.seconds, targets[1])
        yield Row("The same, unchanged", "The bare loop", again.seconds, bare.seconds)

    def small(self) -> Iterator[Row]:
        yield from self.nights("2,000 small models", self.fleet(2000), (0.75, 0.15))

    def workers(self) -> Iterator[Row]:
        two, one = medians(
            self.rounds, *(lambda n=n: self.night(self.fleet(2000), f"--workers={n}") for n in (2, 1))
        )
        yield Row("Two workers, 2,000 small models", "One worker", two.seconds, one.seconds, 0.7)

    def real(self) -> Iterator[Row]:
        if self.real_fleet:
            yield from self.nights(
                "seven real models", with_samples(self.real_fleet, self.scratch / "real"), (1.5, 0.25)
            )

    def check(self) -> Iterator[Row]:
        models = [
            long_chain(self.scratch / f"chain-{count}/model.onnx", count) for count in (20_000, 200_000)
        ]
        bundles = [model.with_name("bundle") for model in models]
        for model, bundle in zip(models, bundles, strict=True):
            cost(*ASSAY, "import", model, "--out", bundle)
        ours, checker = medians(
            self.rounds,
            lambda: cost(*ASSAY, "check", bundles[0]),
            lambda: cost(sys.executable, "-c", CHECKER, models[0]),
        )
        yield Row("`assay check`, 20,000 nodes", "`onnx.checker`, full", ours.seconds, checker.seconds, 2)
        tenth, whole = medians(
            self.rounds, *(lambda b=b: cost(*ASSAY, "check", b, watch_memory=True) for b in bundles)
        )
        yield from _growth("`assay check`, 200,000 nodes", whole, tenth)

    def scale(self) -> Iterator[Row]:
        nights = (lambda n=n: self.night(self.fleet(n), watch_memory=True) for n in (20_000, 2000))
        yield from _growth("First night, 20,000 small models", *medians(self.rounds, *nights))

    def help(self) -> Iterator[Row]:
        ours, numpy = medians(
            5 * self.rounds,
            lambda: cost(*ASSAY, "--help"),
            lambda: cost(sys.executable, "-c", "import numpy"),
        )
        yield Row("`assay --help`", "Importing numpy", ours.seconds, numpy.seconds, 3)


def _growth(work: str, whole: Cost, tenth: Cost) -> Iterator[Row]:
    yield Row(work, "A tenth of it", whole.seconds, tenth.seconds, 11)
    yield Row("The same, in memory", "A tenth of it", whole.megabytes, tenth.megabytes, 11, "MB")


def main() -> int:
    parts = ["small", "real", "workers", "check", "scale", "help"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--polygraphy", metavar="PYTHON", required=True)
    parser.add_argument("--real", metavar="FLEET", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    missed = False
    print("| Work | Against | Assay | The other | Ratio | Target |\n|---|---|---|---|---|---|")
    with TemporaryDirectory(prefix="assay-speed-") as scratch:
        bench = Bench(Path(scratch), arguments.polygraphy, arguments.real, arguments.rounds)
        for part in arguments.only:
            for row in getattr(bench, part)():
                print(row, flush=True)
                missed |= row.target is not None and row.ours > row.target * row.theirs
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
