"""`assay gate`: what ran, what the change made worse, and what was already bad."""

import sys
from argparse import ArgumentParser, Namespace
from contextlib import redirect_stdout

import assay
from assay.cli import flags
from assay.cli.output import print_json
from assay.cli.progress import model_progress
from assay.errors import AssayError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help=f"the changed fleet: {flags.PLACE}, or tag:NAME")
    flags.add_store(parser, "the nightly's, which is only read: ")
    parser.add_argument(
        "--only",
        metavar="GLOB",
        action="append",
        help="judge only the models that this id, folder or glob matches; may be repeated",
    )
    parser.add_argument(
        "--runtime", metavar="VERSION", help="run every model on this release of ONNX Runtime, or on latest"
    )
    parser.add_argument(
        "--python", metavar="PATH", help="run every model on the ONNX Runtime of this interpreter"
    )
    parser.add_argument("--full", action="store_true", help="run the models that have not changed too")
    flags.add_fleet(parser)
    flags.add_report_files(parser)
    flags.add_running(parser, probes=True)
    flags.add_prefect(parser)
    flags.add_verbose(parser)


def run(arguments: Namespace) -> bool:
    from assay.runtime.sandbox.processes import warm_starts

    with warm_starts("assay.tasks.pipeline"):
        from assay.cli.tables import show_gate
        from assay.report.wording import why_no_verdict

        settings, store = flags.settings_of(arguments), flags.store_of(arguments)
        with model_progress() as progress, redirect_stdout(sys.stderr):
            report = assay.gate(
                arguments.source,
                store,
                settings=settings,
                only=arguments.only or (),
                full=arguments.full,
                runtime=arguments.runtime,
                python=arguments.python,
                html=arguments.html,
                markdown=arguments.markdown,
                junit=arguments.junit,
                progress=progress,
            )
    (print_json if arguments.json else show_gate)(report)
    if report.verdict == "unknown":
        sys.stdout.flush()
        raise AssayError(why_no_verdict(report))
    return report.is_bad
