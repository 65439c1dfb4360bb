"""Plant the faults of real exports in real models, and count those that Assay and Polygraphy catch.

    python benchmarks/export_faults.py MODELS --polygraphy PYTHON [--no-probes] [--only NAME...] [--jobs 2]

MODELS is the folder that fault_models.py fills: all-MiniLM-L6-v2 alone and with mean pooling, distilgpt2 with
its cache, and ResNet-18. PYTHON has polygraphy, onnx and onnxruntime. `make bench` provides both.
fault_planting.py describes each fault. Each faulty file is tried four ways, with no samples and no settings:

- First night: `assay nightly` on a new store. It is caught by a bad status, or else by a warning that the
  healthy model does not get.
- Between nights: `assay nightly` on a copy of the store of the healthy model's first night. It is caught by a
  regression. One of cost never counts, since the trials share the machine.
- `assay compare HEALTHY FAULTY`. It is caught by a bad status.
- Polygraphy runs both files on its own made-up inputs, where every open axis has the extent 1. It is caught
  if the outputs differ beyond Polygraphy's default tolerance, or if only the healthy file runs.

Each healthy model goes through the same, saved again so that its bytes differ. Whatever would have caught a
fault is then a false alarm, and its warnings are listed. Every message is printed, to show whether a fault
was caught for the right reason. Exits 1 unless both `compare` and the second night catch every fault, and
Assay gives no false alarm.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import onnx
from fault_planting import FAULTS, Fault

import assay

ASSAY = Path(sys.executable).with_name("assay")
COLUMNS = ("First night", "Between nights", "`assay compare`", "Polygraphy")
POLYGRAPHY = """
import sys
from polygraphy.backend.onnxrt import OnnxrtRunner, SessionFromOnnx
from polygraphy.comparator import Comparator

def runner(path):
    return OnnxrtRunner(SessionFromOnnx(path), name=path)

try:
    results = Comparator.run([runner(path) for path in sys.argv[1:]])
except Exception:
    Comparator.run([runner(sys.argv[1])])  # It raises if the healthy file does not run either.
    print("error")
else:
    print("pass" if Comparator.compare_accuracy(results) else "fail")
"""


@dataclass(frozen=True)
class Answer:
    word: str
    """A status, or the kind of a regression."""
    is_alarm: bool
    message: str = ""
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Trial:
    name: str
    model: str
    first_night: Answer
    next_night: Answer
    compared: Answer
    polygraphy: Answer

    @property
    def answers(self) -> tuple[Answer, ...]:
        return self.first_night, self.next_night, self.compared, self.polygraphy


@dataclass(frozen=True)
class Bench:
    models: Path
    scratch: Path
    polygraphy: Path
    flags: tuple[str, ...]

    def healthy(self, model: str) -> Trial:
        """It leaves the store that the model's faults start from."""
        source, path = self.models / f"{model}.onnx", self.place(model)
        shutil.copy(source, path)
        first_night = answer_of(self.night(path, self.scratch / f"{model}.store")["models"][0])
        copy = onnx.load(source)
        copy.doc_string = "Saved again."
        onnx.save(copy, path)
        return self.trial("healthy", model, path, first_night)

    def faulty(self, fault: Fault) -> Trial:
        fault.write(self.models, path := self.place(fault.name))
        first_night = answer_of(self.night(path, path.parent.with_name("new-store"))["models"][0])
        return self.trial(fault.name, fault.model, path, first_night)

    def place(self, name: str) -> Path:
        (fleet := self.scratch / name / "fleet").mkdir(parents=True)
        return fleet / "model.onnx"

    def trial(self, name: str, model: str, path: Path, first_night: Answer) -> Trial:
        source = self.models / f"{model}.onnx"
        store = shutil.copytree(self.scratch / f"{model}.store", path.parent.with_name("store"))
        next_night = regression_of(self.night(path, store))
        compared = answer_of(self.assay("compare", source, path))
        trial = Trial(name, model, first_night, next_night, compared, self.rival(source, path))
        shutil.rmtree(path.parent.parent)
        print("\n".join(messages(trial)), flush=True)
        return trial

    def night(self, path: Path, store: Path) -> dict[str, Any]:
        return self.assay("nightly", path.parent, "--store", store, "--fleet", "faults")

    def assay(self, *arguments: object) -> dict[str, Any]:
        return json.loads(output_of(ASSAY, *arguments, "--json", *self.flags))

    def rival(self, healthy: Path, other: Path) -> Answer:
        word = output_of(self.polygraphy, "-c", POLYGRAPHY, healthy, other).splitlines()[-1]
        if word not in ("pass", "fail", "error"):
            sys.exit(f"Polygraphy cannot run {healthy}: {word}")
        return Answer(word, word != "pass")


def output_of(*command: object) -> str:
    environment = {name: value for name, value in os.environ.items() if not name.startswith("ASSAY_")}
    environment["ORT_DISABLE_TELEMETRY"] = "1"
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=environment)
    return done.stdout or sys.exit(f"{command} ended with {done.returncode}.\n{done.stderr}")


def answer_of(result: dict[str, Any]) -> Answer:
    status = result["status"]
    return Answer(status, assay.Status(status).is_bad, result["message"], tuple(result["warnings"]))


def regression_of(run: dict[str, Any]) -> Answer:
    if not run["previous_run"]:
        sys.exit("The second night did not find the first.")
    for regression in run["regressions"]:
        if regression["kind"] != "cost":
            return Answer(regression["kind"], True, regression["message"])
    result = run["models"][0]
    return Answer(result["status"], False, result["message"])


def is_warned(trial: Trial, healthy: Trial) -> bool:
    """Whether only a warning tells it from the healthy model. Other numbers do not make a warning new."""
    ours, usual = (
        {re.sub(r"\d[\d.,]*", "", warning) for warning in one.first_night.warnings}
        for one in (trial, healthy)
    )
    return not trial.first_night.is_alarm and bool(ours - usual)


def messages(trial: Trial) -> Iterator[str]:
    yield f"{trial.model}, {trial.name}"
    for column, answer in zip(COLUMNS, trial.answers, strict=True):
        yield f"    {column}: {answer.word}. {answer.message}".rstrip()
        yield from (f"        warning: {warning}" for warning in answer.warnings)


def table(faulty: list[Trial], healthy: dict[str, Trial]) -> Iterator[list[str]]:
    yield ["Fault", "Model", *COLUMNS]
    yield ["---"] * (2 + len(COLUMNS))
    for trial in faulty:
        cells = [f"caught ({one.word})" if one.is_alarm else f"missed ({one.word})" for one in trial.answers]
        if is_warned(trial, healthy[trial.model]):
            cells[0] = "warning"
        yield [trial.name, trial.model, *cells]
    for trial in healthy.values():
        cells = [f"false alarm ({one.word})" if one.is_alarm else one.word for one in trial.answers]
        if trial.first_night.warnings:
            cells[0] += ", with a warning"
        yield ["none", trial.model, *cells]
    caught, warned = alarms(faulty), sum(is_warned(trial, healthy[trial.model]) for trial in faulty)
    caught[0] += f" by status, {warned} more by a warning"
    yield [f"**Caught, of {len(faulty)}**", "", *caught]
    yield [f"**False alarms, of {len(healthy)}**", "", *alarms(list(healthy.values()))]


def alarms(trials: list[Trial]) -> list[str]:
    return [str(sum(trial.answers[column].is_alarm for trial in trials)) for column in range(len(COLUMNS))]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    names = [fault.name for fault in FAULTS]
    parser.add_argument("models", type=Path, metavar="MODELS")
    parser.add_argument("--polygraphy", type=Path, metavar="PYTHON", required=True)
    parser.add_argument("--no-probes", action="store_true", help="run Assay with `probes = false`")
    parser.add_argument(
        "--only", nargs="+", action="extend", choices=names, metavar="NAME", help="\n".join(names)
    )
    parser.add_argument("--jobs", type=int, default=2, help="how many trials run at once (default: 2)")
    arguments = parser.parse_args()
    faults = [fault for fault in FAULTS if fault.name in (arguments.only or names)]
    models = list(dict.fromkeys(fault.model for fault in faults))
    flags = ("--no-probes",) if arguments.no_probes else ()
    with TemporaryDirectory(prefix="assay-faults-") as scratch, ThreadPoolExecutor(arguments.jobs) as pool:
        bench = Bench(arguments.models, Path(scratch), arguments.polygraphy, flags)
        healthy = dict(zip(models, pool.map(bench.healthy, models), strict=True))
        faulty = list(pool.map(bench.faulty, faults))
    print("", *(f"| {' | '.join(row)} |" for row in table(faulty, healthy)), sep="\n")
    is_missed = not all(trial.next_night.is_alarm and trial.compared.is_alarm for trial in faulty)
    has_false_alarm = any(
        one.is_alarm
        for trial in healthy.values()
        for one in (trial.first_night, trial.next_night, trial.compared)
    )
    return int(is_missed or has_false_alarm)


if __name__ == "__main__":
    sys.exit(main())
