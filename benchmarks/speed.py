"""Time whole commands against their rivals, in turn on one machine, and print the ratios as a table.

    python benchmarks/speed.py --polygraphy PYTHON [--real FLEET] [--only PART ...]

PYTHON has polygraphy, onnx and onnxruntime. FLEET has the seven real models. `make bench` provides both.
Exits 1 when a target is missed.
"""

import argparse
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from fleets import flat_fleet, long_chain, small_fleet, with_samples
from slow_link import slow_link
from timing import ASSAY, Cost, Row, cost, growth, in_turn, show
from upload_rig import open_rig

LOOPS = str(Path(__file__).with_name("loops.py"))
CHECKER = "import onnx, sys; onnx.checker.check_model(sys.argv[1], full_check=True)"
NO_BASELINES = '[models."*"]\nbaseline = ""\n'
PEER = "Polygraphy's loop"
UNCHANGED = 0.1


@dataclass(frozen=True)
class Bench:
    scratch: Path
    polygraphy: str
    real_fleet: Path | None
    rounds: int

    def night(self, fleet: Path, *flags: str, first: bool = True) -> Cost:
        # Stores are deleted only at the end: ext4 makes new files slowly just after many were removed.
        stores = self.scratch / "stores"
        stores.mkdir(exist_ok=True)
        store = stores / str(len(list(stores.iterdir())) + first)
        return cost(*ASSAY, "nightly", fleet, "--store", store, *flags)

    def fleet(self, count: int) -> Path:
        folder = self.scratch / f"fleet-{count}"
        return folder if folder.exists() else small_fleet(folder, count)

    def loop(self, kind: str, fleet: Path) -> Cost:
        return cost(self.polygraphy if kind == "polygraphy" else sys.executable, LOOPS, kind, fleet)

    def small(self) -> Iterator[Row]:
        fleet = self.fleet(2000)
        first, peer, again, plain, bare = in_turn(
            self.rounds,
            lambda: self.night(fleet),
            lambda: self.loop("polygraphy", fleet),
            lambda: self.night(fleet, first=False),
            lambda: self.night(fleet, "--no-probes"),
            lambda: self.loop("bare", fleet),
        )
        yield Row("First night, 2,000 small models", PEER, first, peer, 0.5)
        yield Row("The same, with `--no-probes`", PEER, plain, peer)
        yield Row("The same, with `--no-probes`", "The bare loop", plain, bare)
        yield Row("Unchanged night, 2,000 small models", PEER, again, peer, UNCHANGED)

    def real(self) -> Iterator[Row]:
        if not self.real_fleet:
            return
        fleet, unpaired = with_samples(self.real_fleet, self.scratch / "real"), self.scratch / "unpaired.toml"
        unpaired.write_text(NO_BASELINES)
        first, again, peer, alone, plain = in_turn(
            self.rounds,
            lambda: self.night(fleet),
            lambda: self.night(fleet, first=False),
            lambda: self.loop("polygraphy", fleet),
            lambda: self.night(fleet, "--no-probes", f"--config={unpaired}"),
            lambda: self.night(fleet, "--no-probes"),
        )
        yield Row("First night, seven real models", PEER, first, peer, 1.8)
        yield Row("The same, with `--no-probes`", PEER, plain, peer, 0.9)
        yield Row("The same, and no variant held to its baseline", PEER, alone, peer)
        yield Row("Unchanged night, seven real models", PEER, again, peer, UNCHANGED)

    def s3(self) -> Iterator[Row]:
        """Both sides go through the relay, which has a cost of its own."""
        with open_rig() as rig, rig.bucket() as source:
            for path in (fleet := self.fleet(200)).rglob("*.*"):
                rig.client.upload_file(str(path), source, path.relative_to(fleet).as_posix())

            def night(delay: float) -> Cost:
                with slow_link(rig.endpoint, delay) as endpoint, rig.bucket() as store:
                    command = [*ASSAY, "nightly", f"s3://{source}", "--store", f"s3://{store}"]
                    return cost(*command, environment=replace(rig, endpoint=endpoint).environment)

            far, near = in_turn(self.rounds, lambda: night(0.03), lambda: night(0))
        yield Row("First night, 200 small models on S3, 30 ms a request", "With no delay", far, near, 1.5)

    def workers(self) -> Iterator[Row]:
        two, one = in_turn(
            self.rounds, *(lambda n=n: self.night(self.fleet(2000), f"--workers={n}") for n in (2, 1))
        )
        yield Row("Two workers, 2,000 small models", "One worker", two, one, 0.7)

    def flat(self) -> Iterator[Row]:
        """Work that goes through a folder for each of its models shows only where the folder is large."""
        fleets = [flat_fleet(self.scratch / f"flat-{count}", count) for count in (400, 4000)]

        def timed(command: str, fleet: Path) -> Cost:
            return cost(*ASSAY, command, fleet, "--store", f"{fleet}-store")

        for fleet in fleets:
            timed("nightly", fleet)
        for work, command in (("Unchanged night", "nightly"), ("`assay gate`", "gate")):
            tenth, whole = in_turn(self.rounds, *(partial(timed, command, fleet) for fleet in fleets))
            yield Row(f"{work}, 4,000 small models in one folder", "A tenth of it", whole, tenth, 11)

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
        yield from growth("`assay check`, 200,000 nodes", whole, tenth)

    def help(self) -> Iterator[Row]:
        ours, numpy = in_turn(
            5 * self.rounds,
            lambda: cost(*ASSAY, "--help"),
            lambda: cost(sys.executable, "-c", "import numpy"),
        )
        yield Row("`assay --help`", "Importing numpy", ours, numpy, 3)


def main() -> int:
    parts = ["small", "real", "s3", "workers", "flat", "check", "help"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--polygraphy", metavar="PYTHON", required=True)
    parser.add_argument("--real", metavar="FLEET", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    with TemporaryDirectory(prefix="assay-speed-") as scratch:
        bench = Bench(Path(scratch), arguments.polygraphy, arguments.real, arguments.rounds)
        return int(show(row for part in arguments.only for row in getattr(bench, part)()))


if __name__ == "__main__":
    sys.exit(main())
