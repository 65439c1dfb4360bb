"""The commands that act on one finding. Each works from any folder, and none is offered that could not."""

import glob
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from assay.fidelity.history.accepted import Accepted
from assay.fidelity.results import Measurement, ModelResult, Status
from assay.protocol.bundle_layout import REQUEST_FILE
from assay.report.baseline_figures import figures_against_baseline
from assay.report.places import Places, store_of
from assay.report.records import Report
from assay.report.shell import command_line, operand, option
from assay.settings import Settings
from assay.text import some

_RELEASE = re.compile(r"(?:ONNX Runtime )?(\d+\.\d+\.\d+)")
# Linux allows 128 KiB for the one argument of `sh -c`.
_MOST_BYTES = 100_000
_SETTINGS_OF_THE_MACHINE = ("tf32", "repeatable")
_DEFAULT_TIMEOUT = f"{Settings().timeout:g}"


class Command(NamedTuple):
    action: str
    line: str
    note: str
    """What it does."""
    needs: str = ""
    """What the reader has to supply for it to judge as the run did."""


def accept_command(report: Report, models: Sequence[str]) -> str | None:
    """For those models alone. None unless the store has this very report's regressions to accept."""
    is_as_stored = not (report.gate or report.against or report.rejudged or report.unread_runs)
    if not (is_as_stored and store_of(report)):
        return None
    line = command_line(
        "assay", "accept", *map(operand, models), "--store", report.store, "--run", report.run_id
    )
    return line if len(line.encode()) <= _MOST_BYTES else None


class Commands:
    """`history` has the accepted results that the report's models were compared with."""

    def __init__(
        self, report: Report, rows: Mapping[str, Sequence[Measurement]], history: Mapping[str, Accepted]
    ) -> None:
        self._report, self._rows, self._history = report, rows, history
        self._places = Places(report)
        self._results = {one.model: one for one in report.models}
        self._regressions = {one.model: one for one in report.regressions}

    def of_model(self, model: str) -> list[Command]:
        result = self._results.get(model)
        has_finding = result and (result.status is not Status.PASS or model in self._regressions)
        found = list(self._of_result(result)) if result and has_finding else []
        if model in self._regressions and (line := accept_command(self._report, [model])):
            found.append(Command("Accept", line, _effect_of_accepting(result)))
        return found

    def of_event(self, models: Sequence[str]) -> list[Command]:
        """Those that explain its first model, and one that accepts them all."""
        if len(models) == 1:
            return self.of_model(models[0])
        found = [one for one in self.of_model(models[0]) if one.action != "Accept"]
        if line := accept_command(self._report, models):
            note = f"Later nights hold these {len(models):,} models, and no other, to this run's results."
            found.append(Command("Accept all", line, note))
        return found

    def _of_result(self, result: ModelResult) -> Iterator[Command]:
        own_status = result.if_accepted.status if result.if_accepted else result.status
        is_of_pair = _is_about_its_baseline(result, own_status)
        direct = list(self._of_pair(result)) if is_of_pair else []
        is_own = not is_of_pair or any(one.status.is_bad for one in result.examples)
        if is_own and own_status is not Status.PASS and (paths := self._paths(result.model)):
            stored = (
                ["--store", self._report.store] if _is_bundle(result.model) and self._places.store else []
            )
            note = "Runs the model as it is now, and stores nothing."
            direct.insert(0, self._on_files("Reproduce", ["run", *paths, *stored], note, result))
        if self._is_on_another_runtime:  # The others would run on the runtime that is installed.
            direct = []
        yield from direct or self._by_the_gate(result)
        yield from self._bisection(result)

    def _of_pair(self, result: ModelResult) -> Iterator[Command]:
        baseline = result.baseline
        if not (baseline and baseline.model in self._results):
            return
        if not (paths := self._paths(baseline.model, result.model)):
            return
        limit = result.provenance.settings.get("fidelity")
        if baseline.decline and not (limit or baseline.fault):  # Only its history sets this limit.
            accepted = self._history.get(result.model)
            figures = figures_against_baseline(result, accepted, self._rows.get(result.model, ()))
            if not (figures and figures.limit is not None):
                return
            limit = f"{figures.metric} {'>=' if figures.metric == 'sqnr_db' else '<='} {figures.limit:.3g}"
        terms = [*paths, *(option("--limit", limit) if limit else ())]
        note = "Compares it with its baseline, and names the node at which they part."
        yield self._on_files("Reproduce", ["compare", *terms, "--locate"], note, result, "fidelity")
        are_files = all(one.lower().endswith(".onnx") for one in (baseline.model, result.model))
        if result.status.is_bad and baseline.layers and are_files:
            out = operand(f"{PurePosixPath(result.model).stem}_repaired.onnx")
            note = "Writes a copy into the current folder, with the fewest nodes restored from its baseline."
            terms += [*self._data_of(result, self._results[baseline.model]), "--out", out]
            yield self._on_files("Repair", ["repair", *terms], note, result, "fidelity", is_on_device=False)

    def _data_of(self, result: ModelResult, baseline: ModelResult) -> list[str]:
        """The data set that it fails on, if that is a file of the fleet. Those are named from its root."""
        failed = [one.data for one in result.evaluations if one.verdict and one.verdict.status.is_bad]
        is_elsewhere = any("data" in one.provenance.settings for one in (result, baseline))
        path = self._places.of_file(failed[0]) if failed and not is_elsewhere else None
        return ["--data", path] if path else []

    def _by_the_gate(self, result: ModelResult) -> Iterator[Command]:
        """Only the store has the accepted outputs, and only the gate reads it without writing."""
        report, runtime = self._report, _release_in(self._report.runtime_version)
        source = self._places.source
        if not (source and self._places.store) or report.against or report.unread_runs:
            return
        words = ["gate", source, "--store", report.store, "--only", operand(glob.escape(result.model))]
        words += option("--fleet", report.fleet) if report.fleet else []
        if self._is_on_another_runtime:
            if runtime is None:
                return
            words += ["--runtime", runtime]
        if report.gate and result.model in report.gate.worse:
            note = "Runs the gate on this model and its variants alone."
        else:
            words += ["--full"]
            note = "Judges it by the accepted results again, so it also tests a fix."
        line = command_line("assay", *words, *self._flags(result))
        yield Command("Reproduce", line, f"{note} It stores nothing.", _needs_of(result))

    def _bisection(self, result: ModelResult) -> Iterator[Command]:
        regression, accepted = self._regressions.get(result.model), self._history.get(result.model)
        if not (regression and accepted and regression.cause == "runtime" and regression.kind != "cost"):
            return
        good, bad = _release_in(accepted.last_good.runtime), _release_in(self._report.runtime_version)
        if good and bad and good != bad and (paths := self._paths(result.model)):
            note = "Installs releases of ONNX Runtime, to name the first that changes its outputs."
            yield self._on_files("Bisect", ["bisect", *paths, "--from", good, "--to", bad], note, result)

    def _on_files(
        self,
        action: str,
        words: list[str],
        note: str,
        result: ModelResult,
        *passed_settings: str,
        is_on_device: bool = True,
    ) -> Command:
        line = command_line("assay", *words, *(self._flags(result) if is_on_device else ()))
        if self._places.download:
            line = f"{self._places.download} && {line}"
            note += " The upload is first restored into the current folder."
        return Command(action, line, note, _needs_of(result, *passed_settings))

    def _flags(self, result: ModelResult) -> list[str]:
        flags = ["--device", "cuda"] if self._report.device == "cuda" else []
        timeout = result.provenance.settings.get("timeout", _DEFAULT_TIMEOUT)
        return flags if timeout == _DEFAULT_TIMEOUT else [*flags, "--timeout", timeout]

    def _paths(self, *models: str) -> list[str]:
        """Empty unless each has one."""
        paths = list(filter(None, map(self._places.of_model, models)))
        return paths if len(paths) == len(models) else []

    @property
    def _is_on_another_runtime(self) -> bool:
        gate = self._report.gate
        return gate is not None and gate.is_runtime


def _is_about_its_baseline(result: ModelResult, own_status: Status) -> bool:
    if (baseline := result.baseline) is None or baseline.is_earlier_version:
        return False
    others = [*(one.status for one in result.examples), *(one.status for one in result.targets)]
    is_by_limit = "fidelity" in result.provenance.settings and own_status not in (Status.PASS, *others)
    on_data = (one.verdict for one in result.evaluations if one.baseline)
    is_short = any(one and one.status is own_status for one in (baseline.without_limits, *on_data))
    return bool(
        baseline.fault or baseline.decline or is_by_limit or (is_short and own_status is not Status.PASS)
    )


def _effect_of_accepting(result: ModelResult | None) -> str:
    if result is None:
        return "The fleet forgets this model. Add --reason to say why."
    if result.status.is_bad and result.status is not Status.REGRESSED:
        return f"Clears this regression only: its status stays {result.status}. Add --reason to say why."
    return "Later nights hold this model, and no other, to this run's results. Add --reason to say why."


def _needs_of(result: ModelResult, *passed: str) -> str:
    """A run records the settings of each model, and not the file that they came from."""
    known = (*passed, "timeout", *_SETTINGS_OF_THE_MACHINE)
    is_off = {"allow_inline_source": "False", "fetch_urls": "False"}
    keys = [key for key, value in result.provenance.settings.items() if is_off.get(key) != value]
    keys = [key for key in keys if key not in known] + ["targets"] * bool(result.targets)
    return f"Set ASSAY_CONFIG to the run's settings file, for its {some(keys)}." if keys else ""


def _is_bundle(model: str) -> bool:
    return PurePosixPath(model).name == REQUEST_FILE


def _release_in(runtime: str | None) -> str | None:
    """None for a build that no package index has."""
    found = _RELEASE.fullmatch(runtime or "")
    return found[1] if found else None
