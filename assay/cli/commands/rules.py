"""`assay rules`: each rule's code, severity and meaning."""

import shutil
import textwrap
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence

import assay
from assay.cli.output import print_result


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("code", metavar="CODE", nargs="?", help="a rule, or a family such as GRAPH")


def run(arguments: Namespace) -> bool:
    rules = assay.describe_rules(arguments.code)
    print_result({"rules": rules}, _lines(rules), as_json=arguments.json)
    return False


def _lines(rules: Sequence["assay.RuleDescription"]) -> Iterator[str]:
    width = min(shutil.get_terminal_size().columns, 110)
    for rule in rules:
        yield f"{rule.code} ({rule.severity})"
        yield from textwrap.wrap(rule.meaning, width, initial_indent="    ", subsequent_indent="    ")
