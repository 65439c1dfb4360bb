"""`assay report`: a stored run as a table, and the files that were written."""

import sys
from argparse import ArgumentParser, Namespace
from contextlib import redirect_stdout

import assay
from assay.cli import flags
from assay.cli.output import print_json
from assay.errors import AssayError


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_store(parser)
    parser.add_argument("--run", metavar="ID", help="the run to report on (default: the latest)")
    parser.add_argument("--fleet", metavar="NAME", help="report on this fleet alone (default: all count)")
    parser.add_argument("--against", metavar="ID", help="compare with this run, not the accepted results")
    parser.add_argument(
        "--config", metavar="FILE", help="judge the run again by the limits in this TOML file"
    )
    flags.add_report_files(parser)
    flags.add_prefect(parser)
    flags.add_verbose(parser)


def run(arguments: Namespace) -> bool:
    from assay.cli.tables import show_report
    from assay.report import wording

    store, settings = flags.store_of(arguments), flags.settings_of(arguments)
    with redirect_stdout(sys.stderr):
        made = assay.make_report(
            store,
            run_id=arguments.run,
            fleet=settings.fleet,
            against=arguments.against,
            # ASSAY_CONFIG is the nightly's own file. Only the flag asks for the run to be judged again.
            limits=settings if arguments.config else None,
            html=arguments.html,
            markdown=arguments.markdown,
            junit=arguments.junit,
            prefect=settings.prefect,
        )
    (print_json if arguments.json else show_report)(made)
    if made.verdict == "unknown":
        sys.stdout.flush()
        raise AssayError(wording.why_no_verdict(made))
    return made.is_bad
