"""`assay accept`: who accepted which regressions."""

from argparse import ArgumentParser, Namespace

import assay
from assay.cli import flags
from assay.cli.output import print_result
from assay.text import counted, some


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("models", metavar="MODEL", nargs="*", help="an id, folder or glob (default: all)")
    flags.add_store(parser)
    parser.add_argument("--reason", metavar="TEXT", default="", help="why the change is right")
    parser.add_argument("--by", metavar="NAME", help="who accepts it (default: your login name)")
    parser.add_argument("--run", metavar="ID", help="the run to accept from (default: the latest)")
    parser.add_argument("--fleet", metavar="NAME", help="accept from this fleet's latest run")


def run(arguments: Namespace) -> bool:
    acceptance = assay.accept(
        flags.store_of(arguments),
        arguments.models,
        reason=arguments.reason,
        by=arguments.by,
        run_id=arguments.run,
        fleet=assay.load_settings(fleet=arguments.fleet).fleet,
    )
    if acceptance.models:
        accepted = f"{counted(len(acceptance.models), 'model')} as of the run {acceptance.run_id}"
        line = f"{acceptance.by} accepted {accepted}: {some(acceptance.models)}"
    else:
        which = f"The run {acceptance.run_id} of the fleet {acceptance.fleet}"
        line = f"{which} has no such regression, so nothing was accepted. --fleet names another."
    print_result(acceptance, [line], as_json=arguments.json)
    return False
