"""The `upload`, `download` and `store` commands. Each returns whether it found something bad."""

import sys
from argparse import Namespace
from collections.abc import Sequence
from contextlib import redirect_stdout

import assay
from assay.cli import store_terminal
from assay.cli.plain import print_json
from assay.errors import StorageError, UsageError
from assay.text import counted

_GC_FLAGS = (
    "delete",
    "keep_days",
    "keep_runs",
    "keep_upload_days",
    "keep_revisions",
    "drop_fleets",
    "grace_hours",
)


def upload(arguments: Namespace, store: str, settings: "assay.Settings") -> bool:
    with store_terminal.byte_progress() as progress, redirect_stdout(sys.stderr):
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
    (print_json if arguments.json else store_terminal.show_upload)(result)
    return _is_bad(result.failures, "so the upload has no manifest")


def download(arguments: Namespace, store: str) -> bool:
    with store_terminal.byte_progress() as progress:
        result = assay.download(
            arguments.reference, store, arguments.out, raw=arguments.raw, progress=progress
        )
    if arguments.json:
        print_json(result)
    else:
        store_terminal.show_download(result, arguments.out)
    return _is_bad(result.failures, "so the download is not whole")


def upkeep(arguments: Namespace, store: str) -> bool:
    options = {name: value for name in _GC_FLAGS if (value := getattr(arguments, name)) is not None}
    if arguments.action == "gc":
        collection = assay.collect_garbage(store, **options)
        (print_json if arguments.json else store_terminal.show_collection)(collection)
        return False
    if options:
        flag = next(iter(options)).replace("fleets", "fleet").replace("_", "-")
        raise UsageError(f"--{flag} is for `assay store gc`. Leave it out.")
    with store_terminal.byte_progress() as progress:
        verification = assay.verify_store(store, progress=progress)
    (print_json if arguments.json else store_terminal.show_verification)(verification)
    return bool(verification.faults)


def _is_bad(failures: Sequence["assay.FileFailure"], consequence: str) -> bool:
    """A refused bundle is a verdict. Any other failure is a job left undone."""
    store_terminal.show_failures(failures)
    if not all(failure.invalid for failure in failures):
        raise StorageError(
            f"{counted(len(failures), 'file')} failed, {consequence}. "
            "Mend the cause and run again: what is done will not travel twice."
        )
    return bool(failures)
