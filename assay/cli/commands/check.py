"""`assay check`: what was mended, the findings, and the optimization targets."""

import json
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path

import assay
from assay.cli import flags
from assay.cli.output import escaped_json, finding_lines, print_json, print_lines
from assay.text import some


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("paths", metavar="PATH", nargs="+", help="a bundle, or a request as one JSON file")
    parser.add_argument(
        "--fix",
        action="store_true",
        help="first mend, in place, the order and repeats of sets, use counts, sizes and digests",
    )
    parser.add_argument(
        "--elaborated",
        action="store_true",
        help="print the request with its defaults filled and its shorthand expanded",
    )
    parser.add_argument("--store", help=f'where "stored" files are: {flags.PLACE}')
    flags.add_config(parser)


def run(arguments: Namespace) -> bool:
    from assay.protocol.bundle import readable_json, request_file

    settings, valid = flags.settings_of(arguments), True
    for path in arguments.paths:  # A mistyped path stops the command before any file is changed.
        request_file(Path(path))
    for path in arguments.paths:
        fixes = assay.fix(path) if arguments.fix else ()
        report = assay.check(path, store=arguments.store, settings=settings)
        elaborated = assay.elaborate(path) if arguments.elaborated and report.revision_digest else None
        valid &= report.valid
        if arguments.json:
            more = {"elaborated": elaborated} if arguments.elaborated else {}
            print_json({"path": path, **asdict(report), "fixes": fixes, **more})
            continue
        with redirect_stdout(sys.stderr if arguments.elaborated else sys.stdout):
            print_lines(_fix_lines(path, fixes))
            print_lines(finding_lines(path, report.valid, report.findings))
            print_lines(_target_lines(report.targets))
        if elaborated:
            print(escaped_json(readable_json(elaborated)))
    return not valid


def _fix_lines(path: str, fixes: Sequence["assay.Fix"]) -> Iterator[str]:
    for fix in fixes:
        old, new = (json.dumps(value, ensure_ascii=False) for value in (fix.old, fix.new))
        yield f"{path}: fixed {fix.code} at {fix.pointer}"
        yield f"    {'absent' if fix.old is None else old} -> {new}"


def _target_lines(targets: Sequence["assay.TargetReport"]) -> Iterator[str]:
    for target in targets:
        boundary = vars(target.boundary) if target.boundary else {}
        facts = {side: [f"{one.name} {one.type or '?'}" for one in ports] for side, ports in boundary.items()}
        facts |= {
            "quantized": [f"{entry.kind} {entry.name} of {entry.function}" for entry in target.quantization],
            "permits": list(target.permitted_work) or ["no kind of work"],
            "blocked by": [f"{one.kind} {one.name} at {one.pointer}" for one in target.blockers],
        }
        yield f"  target {target.name}, in the function {target.function}"
        for label, items in facts.items():
            if items:
                yield f"    {label}: {some(items, 3)}"
