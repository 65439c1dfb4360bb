"""Hold a large fleet's two nights, its report and its gate against those of a tenth of it.

    python benchmarks/scale.py TENTH WHOLE    # `make bench ARGS=scale` makes 10,000 and 100,000 small models

The tenth runs before the whole and after it, and its figures are the means of the two. The stores take 8 GB
in the temporary folder. Exits 1 when a target is missed.
"""

import sys
from dataclasses import astuple
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from timing import ASSAY, Cost, cost, growth, show

NIGHTS = ("First night", "Unchanged night")
MOST_KILOBYTES_A_MODEL = 5


def costs_of(fleet: Path, folder: Path) -> dict[str, Cost]:
    night = ["nightly", fleet]
    commands = dict.fromkeys(NIGHTS, night) | {
        "`assay report --html`": ["report", "--html", folder / "report.html"],
        "`assay gate`": ["gate", fleet],
    }
    costs = {}
    for name, command in commands.items():
        costs[name] = cost(*ASSAY, *command, "--store", folder / "store", watch_memory=True)
        print(f"{name}, {fleet.name}: {costs[name]}", file=sys.stderr, flush=True)
    return costs


def main(tenth: Path, whole: Path) -> int:
    few, many = (sum(1 for _ in fleet.rglob("*.onnx")) for fleet in (tenth, whole))
    with TemporaryDirectory(prefix="assay-scale-") as scratch:
        before, large, after = (
            costs_of(fleet, Path(scratch, str(turn))) for turn, fleet in enumerate((tenth, whole, tenth))
        )
    small = {
        name: Cost(*map(fmean, zip(astuple(before[name]), astuple(after[name]), strict=True)))
        for name in large
    }
    missed = show(
        row for name in large for row in growth(f"{name}, {many:,} models", [large[name]], [small[name]])
    )
    print(
        f"\n| The coordinator's peak | {few:,} models | {many:,} models | For each further model | Target |"
    )
    print("|---|---|---|---|---|")
    for name in NIGHTS:
        low, high = small[name].own_megabytes, large[name].own_megabytes
        missed |= (is_missed := (each := 1000 * (high - low) / (many - few)) > MOST_KILOBYTES_A_MODEL)
        target = f"{MOST_KILOBYTES_A_MODEL} kB, {'missed' if is_missed else 'met'}"
        print(f"| {name} | {low:,.0f} MB | {high:,.0f} MB | {each:.1f} kB | {target} |")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(*map(Path, sys.argv[1:])))
