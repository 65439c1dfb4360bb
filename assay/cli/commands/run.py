"""`assay run`: one model's metrics and status."""

from argparse import ArgumentParser, Namespace

import assay
from assay.cli import flags
from assay.cli.output import print_json


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "path", metavar="PATH", help="a model, a bundle, or a folder or archive with one model"
    )
    flags.add_running(parser, probes=True)
    parser.add_argument(
        "--record", action="store_true", help="write the result into a new revision of the bundle"
    )
    parser.add_argument("--store", help=f'where a bundle\'s "stored" files are: {flags.PLACE}')
    flags.add_verbose(parser)


def run(arguments: Namespace) -> bool:
    from assay.runtime.sandbox.processes import warm_starts

    with warm_starts("assay.tasks.pipeline"):
        settings = flags.settings_of(arguments)
        outcome = assay.run(arguments.path, settings=settings, record=arguments.record, store=arguments.store)
    if arguments.json:
        print_json(outcome)
    else:
        from assay.cli.tables import show_model

        show_model(outcome)
    return outcome.status.is_bad
