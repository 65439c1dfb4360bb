"""`assay demo`: a line for each night, and then the report."""

import sys
from argparse import ArgumentParser, Namespace
from contextlib import redirect_stdout

import assay
from assay.cli import flags
from assay.cli.output import print_json


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "folder",
        nargs="?",
        default="assay-demo",
        help="where its fleet, store and report go (default: assay-demo)",
    )
    flags.add_verbose(parser)


def run(arguments: Namespace) -> bool:
    from assay.cli.tables import show_report

    stream = sys.stderr if arguments.json else sys.stdout
    with redirect_stdout(sys.stderr):
        made = assay.demo(arguments.folder, narrate=lambda line: print(line, file=stream, flush=True))
    if arguments.json:
        print_json(made)
    else:
        print()
        show_report(made)
    return False
