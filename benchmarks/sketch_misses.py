"""Measure what the sketch of a private output misses, and how often it alarms at rounding.

    python benchmarks/sketch_misses.py

Each trial draws an output of normal float32 values, sketches it, changes it, and judges it twice with the
default tolerance: by the sketch, and element by element as a public output is. Every changed output also gets
rounding noise. It exits 1 on any false alarm, or more than 1% of misses, in a row that must be right.
"""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from assay.fidelity.compare import compare, compare_with_sketch
from assay.fidelity.metrics.tolerances import default_tolerance, sketch_of
from assay.formats.values import Array, Example

Random = np.random.Generator
Change = Callable[[Array, Array, Random], None]
"""It alters a copy of the output, at some of the places that are no mask."""

TRIALS = {8: 1000, 1_000: 1000, 100_000: 200, 4_000_000: 20}
MASKS = (-1e9, -np.inf, -3.4e38, -65504.0)
NOISE = 1e-6


def garbage(count: int) -> Change:
    def change(values: Array, places: Array, random: Random) -> None:
        chosen = random.choice(places, min(count, places.size), replace=False)
        values[chosen] = random.normal(size=chosen.size)

    return change


def off_by(share: float, count: int) -> Change:
    def change(values: Array, places: Array, random: Random) -> None:
        chosen = random.choice(places, min(count, places.size), replace=False)
        values[chosen] *= 1 + share * random.choice([-1, 1], chosen.size)

    return change


def noise(deviation: float) -> Change:
    def change(values: Array, places: Array, random: Random) -> None:
        values[places] += random.normal(0, deviation, places.size)

    return change


@dataclass(frozen=True)
class Row:
    change: Change
    must_be_right: bool = True


ROWS = {
    "Rounding noise only, at -120 dB": Row(noise(0)),
    "Noise at -100 dB": Row(noise(1e-5)),
    "Every element off by 0.02%": Row(off_by(2e-4, sys.maxsize)),
    "Every element off by 0.05%": Row(off_by(5e-4, sys.maxsize), must_be_right=False),
    "Seven elements are garbage": Row(garbage(7)),
    "One element is garbage": Row(garbage(1)),
    "One element is off by 10%": Row(off_by(0.1, 1), must_be_right=False),
    "One element is off by 1%": Row(off_by(0.01, 1), must_be_right=False),
    "One element is off by 0.2%": Row(off_by(0.002, 1), must_be_right=False),
    "1,000 elements are off by 1%": Row(off_by(0.01, 1000), must_be_right=False),
    "Noise at -80 dB": Row(noise(1e-4), must_be_right=False),
    "Noise at -60 dB": Row(noise(1e-3)),
}


def errors_at(count: int, trials: int) -> dict[str, tuple[int, int]]:
    """For each change, the misses and the false alarms. Half of the sketches are made as for weights."""
    random, errors = np.random.default_rng(count), dict.fromkeys(ROWS, (0, 0))
    for trial in range(trials):
        old = random.normal(size=count).astype(np.float32)
        old[::8] = MASKS[trial // 2 % len(MASKS)]
        places = np.flatnonzero(np.arange(count) % 8)
        sketch = sketch_of(old, {}, holds_weights=bool(trial % 2))
        rounded, example = old.copy(), Example("trial", {})
        noise(NOISE)(rounded, places, random)
        for name, row in ROWS.items():
            row.change(new := rounded.copy(), places, random)
            is_drift = compare("history", example, "y", new, old, default_tolerance(old, {})).is_breach
            is_seen = compare_with_sketch(example, "y", new, sketch, {}).is_breach
            misses, alarms = errors[name]
            errors[name] = misses + (is_drift and not is_seen), alarms + (is_seen and not is_drift)
    return errors


def cell(misses: int, alarms: int, trials: int) -> str:
    counts = {"missed": misses, "false": alarms}
    parts = [f"{number / trials:.1%} {word}" for word, number in counts.items() if number]
    return ", ".join(parts) or "0"


def main() -> int:
    errors = {count: errors_at(count, trials) for count, trials in TRIALS.items()}
    heads = [f"{count:,} elements, {trials:,} trials" for count, trials in TRIALS.items()]
    print(f"| Change | {' | '.join(heads)} |\n|---|{'---|' * len(heads)}")
    for name in ROWS:
        print(f"| {name} | {' | '.join(cell(*errors[count][name], TRIALS[count]) for count in TRIALS)} |")
    print()
    for count in TRIALS:
        output = np.random.default_rng(0).normal(size=count).astype(np.float32)
        started = time.process_time()
        size = len(sketch_of(output, {}).sealed(b"", ""))
        print(f"{count:,} elements: {size} characters, in {time.process_time() - started:.3f} s of CPU")
    judged = [(count, *errors[count][name]) for count in TRIALS for name in ROWS if ROWS[name].must_be_right]
    return int(any(alarms or misses > TRIALS[count] / 100 for count, misses, alarms in judged))


if __name__ == "__main__":
    sys.exit(main())
