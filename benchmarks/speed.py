"""Time whole commands against their rivals, in turn on one machine, and print the ratios as a table.

    python benchmarks/speed.py --polygraphy PYTHON [--real FLEET] [--only small real check scale help]

PYTHON has polygraphy, onnx and onnxruntime. FLEET has the seven real models. `make bench` provides both.
Exits 1 when a target is missed.
"""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from operator import truediv
from pathlib import Path
from statistics import median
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
        ratio = f"{median(self.ratios):.2f} ({min(self.ratios):.2f} to {max(self.ratios):.2f})"
        verdict = "" if self.target is None else f"{self.target:g}, {'missed' if self.is_missed else 'met'}"
        return f"| {' | '.join([self.work, self.against, *sides, ratio, verdict])} |"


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
    if process.returncode:  # A model that fails early would make either side look quick.
        sys.exit(f"{command} ended with {process.returncode}")
    return Cost(time.perf_counter() - started, peak / 1e6)


def in_turn(rounds: int, *contenders: Callable[[], Cost]) -> list[list[Cost]]:
    taken = [[contender() for contender in contenders] for _ in range(rounds)]
    return list(map(list, zip(*taken, strict=True)))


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

    def nights(self, name: str, fleet: Path, targets: tuple[float, float, float | None]) -> Iterator[Row]:
        first, polygraphy, again, bare, plain = in_turn(
            self.rounds,
            lambda: self.night(fleet),
            lambda: cost(self.polygraphy, LOOPS, "polygraphy", fleet),
            lambda: self.night(fleet, first=False),
            lambda: cost(sys.executable, LOOPS, "bare", fleet),
            lambda: self.night(fleet, "--no-probes"),
        )
        yield Row(f"First night, {name}", "Polygraphy's loop", first, polygraphy)
        yield Row("The same", "With `--no-probes`", first, plain, targets[2])
        yield Row("The same, with `--no-probes`", "Polygraphy's loop", plain, polygraphy, targets[0])
        yield Row("The same, with `--no-probes`", "The bare loop", plain, bare)
        yield Row("The same, unchanged", "Polygraphy's loop", again, polygraphy, targets[1])
        yield Row("The same, unchanged", "The bare loop", again, bare)

    def small(self) -> Iterator[Row]:
        yield from self.nights("2,000 small models", self.fleet(2000), (0.75, 0.15, None))

    def workers(self) -> Iterator[Row]:
        two, one = in_turn(
            self.rounds, *(lambda n=n: self.night(self.fleet(2000), f"--workers={n}") for n in (2, 1))
        )
        yield Row("Two workers, 2,000 small models", "One worker", two, one, 0.7)

    def real(self) -> Iterator[Row]:
        if self.real_fleet:
            yield from self.nights(
                "seven real models", with_samples(self.real_fleet, self.scratch / "real"), (1.5, 0.25, 2)
            )

    def check(self) -> Iterator[Row]:
        models = [
            long_chain(self.scratch / f"chain-{count}/model.onnx", count) for count in (20_000, 200_000)
        ]
        bundles = [model.with_name("bundle") for model in models]
        for model, bundle in zip(models, bundles, strict=True):
            cost(*ASSAY, "import", model, "--out", bundle)
        ours, checker = in_turn(
            self.rounds,
            lambda: cost(*ASSAY, "check", bundles[0]),
            lambda: cost(sys.executable, "-c", CHECKER, models[0]),
        )
        yield Row("`assay check`, 20,000 nodes", "`onnx.checker`, full", ours, checker, 2)
        tenth, whole = in_turn(
            self.rounds, *(lambda b=b: cost(*ASSAY, "check", b, watch_memory=True) for b in bundles)
        )
        yield from _growth("`assay check`, 200,000 nodes", whole, tenth)

    def scale(self) -> Iterator[Row]:
        nights = (lambda n=n: self.night(self.fleet(n), watch_memory=True) for n in (20_000, 2000))
        yield from _growth("First night, 20,000 small models", *in_turn(self.rounds, *nights))

    def help(self) -> Iterator[Row]:
        ours, numpy = in_turn(
            5 * self.rounds,
            lambda: cost(*ASSAY, "--help"),
            lambda: cost(sys.executable, "-c", "import numpy"),
        )
        yield Row("`assay --help`", "Importing numpy", ours, numpy, 3)


def _growth(work: str, whole: list[Cost], tenth: list[Cost]) -> Iterator[Row]:
    yield Row(work, "A tenth of it", whole, tenth, 11)
    yield Row("The same, in memory", "A tenth of it", whole, tenth, 11, in_memory=True)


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
                missed |= row.is_missed
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
