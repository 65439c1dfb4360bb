"""The files that an upload or a download could not transfer."""

import sys
from collections.abc import Sequence

import assay
from assay.errors import StorageError
from assay.text import counted, one_line

_MOST_LINES = 20


def report_failures(failures: Sequence["assay.FileFailure"], consequence: str) -> bool:
    """A refused bundle is a verdict, and gives True. Any other failure is a job left undone, and raises."""
    paths: dict[str, list[str]] = {}
    for failure in failures:  # One fault of the store can be that of thousands of files.
        paths.setdefault(failure.message, []).append(failure.path)
    for message, (first, *others) in list(paths.items())[:_MOST_LINES]:
        more = f" and {len(others):,} more" if others else ""
        print(one_line(f"error: {first}{more}: {message}"), file=sys.stderr)
    if len(paths) > _MOST_LINES:
        print("... --json lists every failure.", file=sys.stderr)
    if not all(failure.invalid for failure in failures):
        raise StorageError(
            f"{counted(len(failures), 'file')} failed, {consequence}. "
            "Mend the cause and run again: what is done will not travel twice."
        )
    return bool(failures)
