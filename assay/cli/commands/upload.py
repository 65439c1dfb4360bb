"""`assay upload`: progress in bytes, and then the files and their manifest."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import redirect_stdout

import assay
from assay.cli import flags
from assay.cli.failures import report_failures
from assay.cli.output import print_result
from assay.cli.progress import byte_progress
from assay.text import counted, size_of

_MOST_FILES = 20


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("paths", metavar="PATH", nargs="+", help="a file, a folder, a bundle or an s3:// URL")
    flags.add_store(parser)
    parser.add_argument(
        "--tag",
        metavar="NAME",
        help="let tag:NAME stand for this upload; a name has letters, digits, dots, underscores and hyphens",
    )
    for flag, what, purpose in (
        ("--include", "PATTERN", "take only the files that match, as in rclone; may be repeated"),
        ("--exclude", "PATTERN", "leave out the files that match; may be repeated"),
        (
            "--filter",
            "RULE",
            "'+ PATTERN' or '- PATTERN'; may be repeated, and the first that matches decides",
        ),
    ):
        parser.add_argument(flag, metavar=what, action="append", default=[], help=purpose)
    parser.add_argument(
        "-n", "--dry-run", action="store_true", help="hash, check and list what is new, and write nothing"
    )
    flags.add_config(parser)
    parser.add_argument(
        "--scheduler",
        metavar="ADDR",
        help="spread the files over this Dask scheduler's workers, which must reach the same paths and store",
    )
    flags.add_prefect(parser)
    flags.add_verbose(parser)


def run(arguments: Namespace) -> bool:
    store, settings = flags.store_of(arguments), flags.settings_of(arguments)
    with byte_progress() as progress, redirect_stdout(sys.stderr):
        result = assay.upload(
            arguments.paths,
            store,
            tag=arguments.tag,
            include=arguments.include,
            exclude=arguments.exclude,
            filters=arguments.filter,
            dry_run=arguments.dry_run,
            settings=settings,
            progress=progress,
        )
    print_result(result, _lines(result), as_json=arguments.json)
    return report_failures(result.failures, "so the upload has no manifest")


def _lines(upload: "assay.Upload") -> Iterator[str]:
    new = [file for file in upload.files if file.new]
    for warning in upload.warnings:
        yield f"warning: {warning}"
    for bundle in upload.bundles:
        yield f"bundle {bundle.name} {bundle.version}: {bundle.workload}"
    if upload.dry_run:
        for file in new:
            yield f"would send {file.path} ({size_of(file.size)})"
    elif len(upload.files) <= _MOST_FILES:
        for file in upload.files:
            yield f"{file.digest}  {file.path}"
    totals = f"{counted(len(upload.files), 'file')}, {len(new):,} new: "
    if upload.dry_run:
        yield f"{totals}{size_of(sum(file.size for file in new))} to send. This dry run wrote nothing."
        return
    yield f"{totals}{size_of(upload.bytes_sent)} sent."
    if upload.manifest:
        yield (f"Manifest {upload.manifest}" + (f", now tag:{upload.tag}" if upload.tag else ""))
