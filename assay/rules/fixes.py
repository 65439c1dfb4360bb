"""Mend the findings that have one right answer: the order of sets, use counts, sizes and digests."""

import shutil
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path
from typing import Any

from assay.errors import StorageError
from assay.protocol.bundle import Bundle, is_envelope, read_bundle, replacing, request_file
from assay.protocol.canonical import canonical_json
from assay.protocol.file_bytes import measure
from assay.protocol.findings import DocumentError, pointer
from assay.protocol.json_edits import edited
from assay.protocol.pointers import follow, split_pointer
from assay.protocol.strict_json import encoding_of, parse_json, require_readable_size
from assay.protocol.structure import UncheckableError
from assay.protocol.workload import inspect_workload
from assay.rules.applications import applications
from assay.rules.check import check_bundle
from assay.rules.context import Context

_Steps = tuple[str, ...]
_Mends = Iterator[tuple[_Steps, Any]]

# A right digest lets a graph be read, and only then can its uses be counted.
_PASSES = 3


@dataclass(frozen=True)
class Fix:
    """One value that was changed. `old` is None where there was none."""

    code: str
    pointer: str
    old: Any
    new: Any


def fix(path: Path | str) -> tuple[Fix, ...]:
    """Mend a bundle or a JSON file in place. Nothing else in the file changes, its layout included."""
    fixes: list[Fix] = []
    with suppress(DocumentError):  # `check` reports a file that is not JSON.
        for _ in range(_PASSES):
            found = _fixes_for(read_bundle(path))
            if not found:
                break
            _apply(request_file(Path(path)).resolve(), found)
            fixes += found
    return tuple(fixes)


def _fixes_for(bundle: Bundle) -> list[Fix]:
    fixes: dict[_Steps, Fix] = {}
    findings = check_bundle(bundle).findings
    for code, mend in _MENDS.items():
        places = [split_pointer(finding.pointer) for finding in findings if finding.code == code]
        for steps, new in mend(bundle, places) if places else ():
            if (old := _at(bundle, steps)) != new:
                fixes.setdefault(steps, Fix(code, pointer(steps), old, new))
    return list(fixes.values())


def _at(bundle: Bundle, steps: _Steps) -> Any:
    taken, value = follow(bundle.request, steps)
    return value if taken == len(steps) else None


def _apply(file: Path, fixes: list[Fix]) -> None:
    try:
        data = file.read_bytes()
        root = ("request",) if is_envelope(parse_json(data)) else ()
        edits = {(*root, *split_pointer(one.pointer)): one.new for one in fixes}
        encoding = encoding_of(data)
        with replacing(file) as draft:
            draft.write_bytes(edited(data.decode(encoding), edits).encode(encoding))
            shutil.copymode(file, draft)
    except OSError as cause:
        raise StorageError(f"{file} cannot be rewritten: {cause.strerror}.") from cause


def _text_lists(bundle: Bundle, places: list[_Steps]) -> _Mends:
    for steps in places:
        members = _at(bundle, steps)
        if isinstance(members, list) and all(isinstance(member, str) for member in members):
            yield steps, members


def _sorted_sets(bundle: Bundle, places: list[_Steps]) -> _Mends:
    return ((at, sorted(set(members), key=canonical_json)) for at, members in _text_lists(bundle, places))


def _without_repeats(bundle: Bundle, places: list[_Steps]) -> _Mends:
    return ((at, list(dict.fromkeys(members))) for at, members in _text_lists(bundle, places))


def _sorted_records(name: str, *keys: str) -> Callable[[Bundle, list[_Steps]], _Mends]:
    def mend(bundle: Bundle, places: list[_Steps]) -> _Mends:
        for steps in places:
            at = steps[: steps.index(name, 2) + 1] if name in steps[2:] else ()
            if at and isinstance(records := _at(bundle, at), list):
                yield at, sorted(records, key=itemgetter(*keys))

    return mend


def _measured_files(bundle: Bundle, places: list[_Steps]) -> _Mends:
    for name in dict.fromkeys(steps[1] for steps in places if len(steps) > 1):
        # A location promises that the same bytes are there, and that cannot be seen from here.
        if name not in bundle.objects or {"location", "content"} & bundle.request["files"][name].keys():
            continue
        found = measure(bundle.objects[name])
        if not found.is_lfs_pointer and not _is_damaged_json(bundle, name):
            yield ("files", name, "size_bytes"), found.size
            yield ("files", name, "digest"), found.digest


def _is_damaged_json(bundle: Bundle, name: str) -> bool:
    """The stated digest is all that says what such a file should hold."""
    if bundle.request["files"][name].get("format") != "json":
        return False
    held = bundle.objects[name]
    try:
        if isinstance(held, Path):
            require_readable_size(held.stat().st_size, ())
        parse_json(held.read_bytes() if isinstance(held, Path) else held, utf8_only=True)
    except DocumentError:
        return True
    return False


def _counted_uses(bundle: Bundle, places: list[_Steps]) -> _Mends:
    workload, _ = inspect_workload(bundle)
    context = Context(workload) if workload else None
    with suppress(UncheckableError):
        if context and all(use.index for use in context.graph_functions):
            uses: Counter[str] = Counter()
            for application in applications(context):
                uses[application.key] += len(application.nodes)
            yield from ((steps, uses[steps[1]]) for steps in places)


_MENDS: dict[str, Callable[[Bundle, list[_Steps]], _Mends]] = {
    "SCHEMA.SET_UNSORTED": _sorted_sets,
    "SCHEMA.SET_DUPLICATE": _without_repeats,
    "FILES.EXTERNAL_DATA_MISMATCH": _sorted_records("external_data", "location"),
    "FUNCTIONS.ALIAS_PAIR_INVALID": _sorted_records("pairs", "first", "second"),
    "SCHEMA.FILE_SIZE_MISMATCH": _measured_files,
    "SCHEMA.FILE_DIGEST_MISMATCH": _measured_files,
    "FILES.BYTES_NOT_STATED": _measured_files,
    "OPERATORS.COUNT_MISMATCH": _counted_uses,
}
