"""`assay nightly`: progress, and then a table of the run."""

import sys
from argparse import ArgumentParser, Namespace
from contextlib import redirect_stdout

from assay.cli import flags
from assay.cli.output import print_json
from assay.cli.progress import model_progress
from assay.errors import AssayError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help=f"the fleet: {flags.PLACE}, or an upload's tag:NAME")
    flags.add_store(parser, "where results go: ")
    flags.add_fleet(parser)
    flags.add_running(parser, probes=True)
    parser.add_argument("--scheduler", metavar="ADDR", help="use this Dask scheduler, not a local cluster")
    parser.add_argument("--full", action="store_true", help="run every model, reusing no earlier result")
    flags.add_prefect(parser, "the run")
    flags.add_verbose(parser)


def run(arguments: Namespace) -> bool:
    from assay.runtime.sandbox.processes import warm_starts

    with warm_starts("assay.runtime.engines.ort.devices"):
        from assay.cli.tables import show_run
        from assay.flows.nightly import run_night
        from assay.report.wording import why_incomplete

        settings, store = flags.settings_of(arguments), flags.store_of(arguments)
        with model_progress() as progress, redirect_stdout(sys.stderr):
            night = run_night(
                arguments.source, store, settings, progress, full=arguments.full, in_brief=not arguments.json
            )
    if arguments.json:
        print_json(night)
    else:
        show_run(night, store)
    if night.exit_code == 2:
        sys.stdout.flush()
        raise AssayError(why_incomplete(night))
    return night.is_bad
