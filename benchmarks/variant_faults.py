"""Plant faults in honest float16 and quantized variants, and count those that Assay catches and names.

    python benchmarks/variant_faults.py VARIANTS [--only MODEL...] [--faults 3] [--seed 0] [--jobs 1]

VARIANTS is the folder that variant_models.py fills, from six published models.
variant_planting.py describes each fault. The kinds take turns, and the seed alone chooses each layer.
Each file goes through `assay.compare` with default settings twice: with real samples beside its baseline,
and without.

- An honest variant should get `pass`. It is condemned by a bad status.
- A fault is caught by `fail` or `error`. It is named if the message then has, in single quotes, the name of a
  damaged tensor, of a node of its layer, or of such a node's result.

Every message is printed, to show whether a fault was caught for the right reason. Exits 1 unless at least 95%
of the faults are caught and named, with samples and without, and no honest variant is condemned.
"""

import argparse
import shutil
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import onnx
from variant_planting import KINDS, Planted, kinds_for, plant

import assay

TARGET = 0.95
WAYS = ("with samples", "without")


@dataclass(frozen=True)
class Case:
    variant: Path
    kind: str | None = None
    """It is None for the honest variant."""
    seed: str = ""

    @property
    def model(self) -> str:
        return self.variant.parent.name


@dataclass(frozen=True)
class Trial:
    case: Case
    planted: Planted | None
    way: str
    status: assay.Status
    message: str

    @property
    def is_caught(self) -> bool:
        return self.status in (assay.Status.FAIL, assay.Status.ERROR)

    @property
    def is_named(self) -> bool:
        names = self.planted.names if self.planted else ()
        return self.is_caught and any(f"'{name}'" in self.message for name in names)

    def __str__(self) -> str:
        if self.planted:
            what = f"{self.planted.kind} in {self.planted.place}"
            outcome = "named" if self.is_named else "NOT NAMED" if self.is_caught else "MISSED"
        else:
            what = "honest"
            outcome = "right" if self.status == assay.Status.PASS else "NOT PASSED"
            outcome = "CONDEMNED" if self.status.is_bad else outcome
        subject = f"{self.case.model}/{self.case.variant.name}, {what}, {self.way}"
        return f"{subject}: {outcome} ({self.status.value}). {' '.join(self.message.split())}"


def cases_of(folder: Path, faults: int, seed: int) -> Iterator[Case]:
    """Each fault is of the kind that its variant, and then its model, has had least."""
    random, in_model = Random(f"{seed} {folder.name}"), Counter[str]()
    for variant in sorted(folder.glob("model_*.onnx")):
        yield Case(variant)
        kinds, in_variant = kinds_for(onnx.load(variant).graph), Counter[str]()
        for number in range(faults):
            *_, kind = min((in_variant[one], in_model[one], random.random(), one) for one in kinds)
            in_variant[kind] += 1
            in_model[kind] += 1
            yield Case(variant, kind, f"{seed} {folder.name} {variant.name} {number}")


def write(case: Case, path: Path) -> Planted | None:
    if not case.kind:
        path.symlink_to(case.variant)
        return None
    model = onnx.load(case.variant)
    planted = plant(model.graph, case.kind, case.seed)
    onnx.save(model, path)
    return planted


def trials_of(case: Case) -> list[Trial]:
    trials = []
    with TemporaryDirectory(prefix="assay-variants-") as scratch:
        baseline, candidate = Path(scratch, "model.onnx"), Path(scratch, case.variant.name)
        baseline.symlink_to(case.variant.with_name(baseline.name))
        planted, samples = write(case, candidate), Path(scratch, "test_data_set_0")
        shutil.copytree(case.variant.parent / "samples" / samples.name, samples)
        for way in WAYS:
            result = assay.compare(baseline, candidate)
            trials.append(Trial(case, planted, way, result.status, result.message))
            print(trials[-1], flush=True)
            shutil.rmtree(samples, ignore_errors=True)
    return trials


def table(
    headings: tuple[str, str], groups: dict[str, list[Trial]], counts: dict[str, Callable[[Trial], bool]]
) -> str:
    rows = [[*headings, *(f"{name}, {way}" for way in WAYS for name in counts)]]
    rows.append(["---"] * len(rows[0]))
    for name, trials in (groups | {"**All**": [one for group in groups.values() for one in group]}).items():
        by_way = [[one for one in trials if one.way == way] for way in WAYS]
        cells = [sum(map(counted, some)) for some in by_way for counted in counts.values()]
        rows.append([name, *map(str, (len(by_way[0]), *cells))])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def tables(faulty: list[Trial], honest: list[Trial], models: list[str]) -> Iterator[str]:
    def by_model(trials: list[Trial]) -> dict[str, list[Trial]]:
        return {model: [one for one in trials if one.case.model == model] for model in models}

    found = {"Caught": lambda one: one.is_caught, "Named": lambda one: one.is_named}
    alarms = {
        "Condemned": lambda one: one.status.is_bad,
        "Not `pass`": lambda one: one.status != assay.Status.PASS,
    }
    by_kind = {kind: [one for one in faulty if one.case.kind == kind] for kind in KINDS}
    yield table(("Model", "Planted"), by_model(faulty), found)
    yield table(("Kind", "Planted"), by_kind, found)
    yield table(("Model", "Honest variants"), by_model(honest), alarms)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("variants", type=Path, metavar="VARIANTS")
    parser.add_argument("--only", nargs="+", action="extend", metavar="MODEL", help="folders of VARIANTS")
    parser.add_argument("--faults", type=int, default=3, help="how many each variant gets (default: 3)")
    parser.add_argument("--seed", type=int, default=0, help="it chooses the faults (default: 0)")
    parser.add_argument("--jobs", type=int, default=1, help="how many trials run at once (default: 1)")
    arguments = parser.parse_args()
    folder = arguments.variants.absolute()
    known = sorted({path.parent.name for path in folder.glob("*/model_*.onnx")})
    models = list(dict.fromkeys(arguments.only or known))
    if not known or not set(models) <= set(known):
        parser.error(f"{folder} has variants of {', '.join(known) or 'no model'}.")
    cases = [case for model in models for case in cases_of(folder / model, arguments.faults, arguments.seed)]
    with ProcessPoolExecutor(arguments.jobs) as pool:
        trials = [trial for pair in pool.map(trials_of, cases) for trial in pair]
    faulty, honest = [one for one in trials if one.planted], [one for one in trials if not one.planted]
    for text in tables(faulty, honest, models):
        print(f"\n{text}")
    named = [[one.is_named for one in faulty if one.way == way] for way in WAYS]
    is_missed = any(sum(some) < TARGET * len(some) for some in named)
    return int(is_missed or any(one.status.is_bad for one in honest))


if __name__ == "__main__":
    sys.exit(main())
