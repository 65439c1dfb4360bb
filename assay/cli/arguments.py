"""The list of commands, and the parser of the command line."""

import argparse
import sys
from collections.abc import Container, Sequence
from importlib import import_module
from typing import NoReturn

from assay._version import __version__
from assay.text import one_line

_COMMANDS = {
    "demo": "Play five nights of a small fleet in which models break, and write the report.",
    "nightly": "Validate every model of a fleet, and record the run in a store.",
    "gate": "Judge a change, or another runtime, by a fleet's accepted results. The store is only read.",
    "report": "Report on a stored run: its verdict, regressions and trends. No model runs.",
    "accept": "Accept regressions, so that later runs are compared with these results.",
    "run": "Run one model and show its metrics. Nothing is stored.",
    "compare": "Compare two models on the same inputs, and name the node where they part.",
    "repair": "Restore as little of a variant to full precision as makes it meet a limit.",
    "inspect": "Show a model's interface, operators, weights and dimensions. Nothing runs.",
    "bisect": "Find the release of ONNX Runtime, and the optimization, that changed a model's outputs.",
    "trace": "Run one model node by node: its slowest nodes, and its first NaN or infinity.",
    "check": "Check workloads against the protocol's rules, without running them.",
    "rules": "Explain the rules that `assay check` applies.",
    "import": "Convert a model and its samples to a workload bundle.",
    "export": "Write a bundle or a model as ONNX, or as NeatapticTS JSON.",
    "upload": "Put files, folders and bundles into a store, by digest.",
    "download": "Restore a file or a whole upload from a store.",
    "store": "Verify a store, or collect its garbage.",
    "worker": "Work for a Dask scheduler: one worker for each GPU, or CPU workers.",
    "serve": "Run the nightly, the report and the upload on a schedule, under Prefect.",
    "doctor": "Check ONNX Runtime, CUDA, the store, the scheduler and Prefect.",
}
# `import` is a keyword, so these two files are named as their functions are.
_FILES = {"import": "import_model", "export": "export_model"}
_EPILOG = (
    "Exit 0: nothing bad. Exit 1: a bad status or a regression. Exit 2: the command could not do its job."
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"assay: {one_line(message)}. See `{self.prog} --help`.\n")


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = build_parser(only=sys.argv[1:] if argv is None else argv)
    arguments = parser.parse_args(argv)
    if arguments.command is None:
        parser.print_help()
        parser.exit(2)
    return arguments


def build_parser(only: Container[str] = _COMMANDS) -> argparse.ArgumentParser:
    """Every command is listed. Just those in `only` are imported and given their flags, which is quicker."""
    parser = _Parser(
        prog="assay",
        description="Find the ONNX models that broke. Try `assay demo` first.",
        epilog=_EPILOG,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"assay {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name, purpose in _COMMANDS.items():
        # An abbreviation that works today would be a promise that the next flag breaks.
        own = commands.add_parser(name, help=purpose, description=purpose, epilog=_EPILOG, allow_abbrev=False)
        if name in only:
            command = import_module(f"assay.cli.commands.{_FILES.get(name, name)}")
            own.add_argument("--json", action="store_true", help="print only JSON on standard output")
            own.set_defaults(run_command=command.run, verbose=False)
            command.add_arguments(own)
    return parser
