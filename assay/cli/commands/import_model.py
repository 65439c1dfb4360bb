"""`assay import`: the warnings, and the findings in the new bundle."""

from argparse import ArgumentParser, Namespace

import assay
from assay.cli import flags
from assay.cli.output import finding_lines, print_result


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="an ONNX or NeatapticTS file")
    parser.add_argument("--out", metavar="BUNDLE", required=True, help="a new or empty folder")
    flags.add_config(parser)


def run(arguments: Namespace) -> bool:
    imported = assay.import_model(arguments.model, arguments.out, settings=flags.settings_of(arguments))
    warnings = (f"warning: {warning}" for warning in imported.warnings)
    findings = finding_lines(arguments.out, imported.valid, imported.findings)
    print_result(imported, [*warnings, *findings], as_json=arguments.json)
    return not imported.valid
