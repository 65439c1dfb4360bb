"""What a person sees of uploads, downloads and upkeep."""

import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING

from assay.cli.plain import one_line
from assay.text import counted, some

if TYPE_CHECKING:
    from assay import Collection, Download, FileFailure, Upload, Verification

LOG_EVERY_S = 5.0
_MOST_LINES = 20


@contextmanager
def byte_progress() -> Iterator[Callable[[str, int, int], None]]:
    """Bytes, rate and time left: a bar on a terminal, and in a log a line now and then."""
    if not sys.stderr.isatty():
        yield _log_lines()
        return
    from rich import progress as rich
    from rich.console import Console

    columns = rich.BarColumn(), rich.DownloadColumn(), rich.TransferSpeedColumn(), rich.TimeRemainingColumn()
    bars = rich.Progress(
        "{task.description:9}", *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
    )
    tasks: dict[str, rich.TaskID] = {}

    def show(stage: str, done: int, total: int) -> None:
        if stage not in tasks:
            tasks[stage] = bars.add_task(stage)
        bars.update(tasks[stage], completed=done, total=total)

    with bars:
        yield show


def _log_lines() -> Callable[[str, int, int], None]:
    started: dict[str, float] = {}
    logged: dict[str, float] = {}

    def log(stage: str, done: int, total: int) -> None:
        now = time.monotonic()
        elapsed = now - started.setdefault(stage, now)
        if done and elapsed and (done == total or now - logged.get(stage, started[stage]) >= LOG_EVERY_S):
            logged[stage], rate = now, done / elapsed
            left = timedelta(seconds=round((total - done) / rate))
            print(f"{stage}: {_size(done)} of {_size(total)}, {_size(rate)}/s, {left} left", file=sys.stderr)

    return log


def show_upload(upload: "Upload") -> None:
    new = [file for file in upload.files if file.new]
    for warning in upload.warnings:
        print(f"warning: {one_line(warning)}")
    for bundle in upload.bundles:
        print(one_line(f"bundle {bundle.name} {bundle.version}: {bundle.workload}"))
    if upload.dry_run:
        for file in new:
            print(f"would send {one_line(file.path)} ({_size(file.size)})")
    elif len(upload.files) <= _MOST_LINES:
        for file in upload.files:
            print(f"{file.digest}  {one_line(file.path)}")
    totals = f"{counted(len(upload.files), 'file')}, {len(new):,} new: "
    if upload.dry_run:
        print(f"{totals}{_size(sum(file.size for file in new))} to send. This dry run wrote nothing.")
        return
    print(f"{totals}{_size(upload.bytes_sent)} sent.")
    if upload.manifest:
        print(f"Manifest {upload.manifest}" + (f", now tag:{upload.tag}" if upload.tag else ""))


def show_download(download: "Download", out: str) -> None:
    fetched = [file.size for file in download.files if file.downloaded]
    print(f"{counted(len(download.files), 'file')} in {one_line(out)}: {_size(sum(fetched))} downloaded.")


def show_failures(failures: Sequence["FileFailure"]) -> None:
    """One fault of the store can be that of thousands of files."""
    counts, first = Counter(failure.message for failure in failures), dict[str, str]()
    for failure in failures:
        first.setdefault(failure.message, failure.path)
    for message, path in list(first.items())[:_MOST_LINES]:
        more = f" and {counts[message] - 1:,} more" if counts[message] > 1 else ""
        print(one_line(f"error: {path}{more}: {message}"), file=sys.stderr)
    if len(first) > _MOST_LINES:
        print("... --json lists every failure.", file=sys.stderr)


def show_verification(verification: "Verification") -> None:
    for fault in verification.faults:
        runs = f"; runs affected: {some(fault.runs)}" if fault.runs else ""
        others = [key for key in fault.needed_by if not key.startswith(("runs/", "history/", "metrics/"))]
        print(
            one_line(f"{fault.problem}: {fault.key}{runs}{f'; needed by {some(others)}' if others else ''}")
        )
    found = counted(len(verification.faults), "fault") if verification.faults else "no fault"
    print(f"Read {counted(verification.blobs, 'blob')}, {_size(verification.bytes)}: {found}.")
    if verification.faults:
        print("`assay nightly --full` heals history/ and the files of unchanged models.")
        print("Restore any other from a backup, or let `assay store gc` remove the runs that need it.")


def show_collection(collection: "Collection") -> None:
    for fleet in collection.fleets:
        print(f"Fleet, with its accepted results: {one_line(fleet)}")
    if collection.runs:
        print(f"Runs: {some(collection.runs, _MOST_LINES)}")
    kinds = {
        "run": len(collection.runs),
        "other record": len(collection.records) - len(collection.runs),
        "blob": len(collection.blobs),
        "unfinished write": len(collection.unfinished),
    }
    what = f"{', '.join(counted(number, kind) for kind, number in kinds.items())}: {_size(collection.bytes)}."
    print(
        f"Would remove {what} This was a dry run: add --delete." if collection.dry_run else f"Removed {what}"
    )
    if collection.released:
        print(f"Records that stay, without their files: {some(collection.released)}")
    if collection.postponed:
        print(f"Stopped early. {collection.postponed}")


def _size(size: float) -> str:
    for power, unit in ((12, "TB"), (9, "GB"), (6, "MB"), (3, "kB")):
        if size >= 10**power:
            return f"{size / 10**power:.1f} {unit}"
    return f"{size:.0f} B"
