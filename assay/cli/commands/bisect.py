"""`assay bisect`: each release as it is tried, and then the release, the optimization and the node."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator

import assay
from assay.cli import flags
from assay.cli.output import print_result, wrote_reproducer

_ANSWERS = {True: "differs", False: "is the same", None: "cannot be tried"}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "model", metavar="MODEL", help="a model, a bundle, or a folder or archive with one model"
    )
    parser.add_argument(
        "--from", dest="first", metavar="VERSION", required=True, help="the release of ONNX Runtime to trust"
    )
    parser.add_argument(
        "--to", dest="last", metavar="VERSION", required=True, help="a release that differs, or latest"
    )
    parser.add_argument(
        "--reproducer",
        metavar="DIR",
        help="a new folder for the reproducer, which holds real weights (default: reproducer-VERSION)",
    )
    flags.add_running(parser, probes=True)
    flags.add_verbose(parser)


def run(arguments: Namespace) -> bool:
    from assay.runtime.sandbox.processes import warm_starts

    settings = flags.settings_of(arguments)
    with warm_starts("assay.tasks.bisect"):
        found = assay.bisect(
            arguments.model,
            arguments.first,
            arguments.last,
            settings=settings,
            reproducer=arguments.reproducer,
            progress=lambda one: print(f"{one.release} {_ANSWERS[one.differs]}", file=sys.stderr),
        )
    print_result(found, _lines(found), as_json=arguments.json)
    return found.is_bad


def _lines(found: "assay.Bisection") -> Iterator[str]:
    yield from (f"warning: {warning}" for warning in found.warnings)
    yield found.message
    if found.first_changed:
        yield f"Last same:      {found.last_same}"
        yield f"First changed:  {found.first_changed}"
        yield f"Optimization:   {found.optimization or 'none'}"
    if found.located:
        yield found.located.message
    if found.reproducer:
        yield wrote_reproducer(found.reproducer)
