"""`assay store`: the faults that `verify` found, or what `gc` removes."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from collections.abc import Iterator
from inspect import signature

import assay
from assay.cli import flags
from assay.cli.output import print_result
from assay.cli.progress import byte_progress
from assay.errors import UsageError
from assay.text import counted, size_of, some

_MOST_RUNS = 20


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("action", choices=["verify", "gc"], help="find damage, or remove what is not needed")
    flags.add_store(parser)
    # A flag that is not given stays out of the arguments, so that `collect_garbage` keeps its own default.
    gc = parser.add_argument_group("gc", argument_default=SUPPRESS)
    gc.add_argument(
        "--delete", action="store_true", help="let gc remove files; without this it only lists them"
    )
    gc.add_argument(
        "--keep-days",
        metavar="D",
        type=float,
        help="keep the runs that started in the last D days (default: all, unless --keep-runs is given)",
    )
    gc.add_argument(
        "--keep-runs",
        metavar="N",
        type=int,
        help="keep the last N runs of each fleet; with --keep-days, a run that either keeps stays",
    )
    gc.add_argument(
        "--keep-upload-days",
        metavar="D",
        type=float,
        help="keep the uploads, and the former meanings of tags, of the last D days (default: all)",
    )
    gc.add_argument(
        "--keep-revisions",
        metavar="N",
        type=int,
        help="keep the files, such as samples, of each name's last N revisions (default: all)",
    )
    gc.add_argument(
        "--drop-fleet",
        metavar="NAME",
        action="append",
        dest="drop_fleets",
        help="remove a fleet's runs, accepted results and acceptances; a name or a glob, and may be repeated",
    )
    gc.add_argument(
        "--grace-hours",
        metavar="H",
        type=float,
        help="spare unneeded blobs, multipart uploads and temporary files younger than H hours (default: 24)",
    )


def run(arguments: Namespace) -> bool:
    store = flags.store_of(arguments)
    accepted = list(signature(assay.collect_garbage).parameters)[1:]
    options = {name: getattr(arguments, name) for name in accepted if name in arguments}
    if arguments.action == "gc":
        collection = assay.collect_garbage(store, **options)
        print_result(collection, _collection_lines(collection), as_json=arguments.json)
        return False
    if options:
        flag = next(iter(options)).replace("fleets", "fleet").replace("_", "-")
        raise UsageError(f"--{flag} is for `assay store gc`. Leave it out.")
    with byte_progress() as progress:
        verification = assay.verify_store(store, progress=progress)
    print_result(verification, _verification_lines(verification), as_json=arguments.json)
    return bool(verification.faults)


def _verification_lines(verification: "assay.Verification") -> Iterator[str]:
    for fault in verification.faults:
        runs = f"; runs affected: {some(fault.runs)}" if fault.runs else ""
        others = [key for key in fault.needed_by if not key.startswith(("runs/", "history/", "metrics/"))]
        yield f"{fault.problem}: {fault.key}{runs}{f'; needed by {some(others)}' if others else ''}"
    found = counted(len(verification.faults), "fault") if verification.faults else "no fault"
    yield f"Read {counted(verification.blobs, 'blob')}, {size_of(verification.bytes)}: {found}."
    if verification.faults:
        yield "`assay nightly --full` heals history/ and the files of unchanged models."
        yield "Restore any other from a backup, or let `assay store gc` remove the runs that need it."


def _collection_lines(collection: "assay.Collection") -> Iterator[str]:
    for fleet in collection.fleets:
        yield f"Fleet, with its accepted results: {fleet}"
    if collection.runs:
        yield f"Runs: {some(collection.runs, _MOST_RUNS)}"
    kinds = {
        "run": len(collection.runs),
        "other record": len(collection.records) - len(collection.runs),
        "blob": len(collection.blobs),
        "unfinished write": len(collection.unfinished),
    }
    counts = ", ".join(counted(number, kind) for kind, number in kinds.items())
    what = f"{counts}: {size_of(collection.bytes)}."
    yield (
        f"Would remove {what} This was a dry run: add --delete." if collection.dry_run else f"Removed {what}"
    )
    if collection.released:
        yield f"Records that stay, without their files: {some(collection.released)}"
    if collection.postponed:
        yield f"Stopped early. {collection.postponed}"
