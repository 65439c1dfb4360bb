"""The commands and their flags."""

import argparse
from collections.abc import Sequence
from typing import NoReturn

from assay._version import __version__
from assay.cli.cluster_arguments import add_cluster_commands
from assay.cli.compare_arguments import add_compare_arguments
from assay.cli.plain import one_line
from assay.cli.store_arguments import add_store_commands

_EPILOG = (
    "Exit 0: nothing bad. Exit 1: a bad status or a regression. Exit 2: the command could not do its job."
)
_PLACE = "a folder or s3://bucket/prefix"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"assay: {one_line(message)}. See `{self.prog} --help`.\n")


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = build_parser()
    arguments = parser.parse_args(argv)
    if arguments.command is None:
        parser.print_help()
        parser.exit(2)
    return arguments


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="assay",
        description="Find the ONNX models that broke. Try `assay demo` first.",
        epilog=_EPILOG,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"assay {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        # An abbreviation that works today would be a promise that the next flag breaks.
        added = commands.add_parser(
            name, help=purpose, description=purpose, epilog=_EPILOG, allow_abbrev=False
        )
        added.add_argument("--json", action="store_true", help="print only JSON on standard output")
        return added

    demo = command("demo", "Play five nights of a small fleet in which models break, and write the report.")
    demo.add_argument("folder", nargs="?", default="assay-demo", help="where to put it (default: assay-demo)")

    nightly = command("nightly", "Validate every model of a fleet, and record the run in a store.")
    nightly.add_argument("source", metavar="SOURCE", help=f"the fleet: {_PLACE}, or an upload's tag:NAME")
    nightly.add_argument("--store", help=f"where results go: {_PLACE} (or set ASSAY_STORE)")
    nightly.add_argument(
        "--fleet", metavar="NAME", help="whose history judges it (default: found from SOURCE)"
    )
    _add_running(nightly)
    nightly.add_argument("--workers", metavar="N", help="models at once (default: one a core)")
    nightly.add_argument("--scheduler", metavar="ADDR", help="use this Dask scheduler, not a local cluster")
    nightly.add_argument("--full", action="store_true", help="run every model, reusing no earlier result")
    nightly.add_argument(
        "--prefect",
        action="store_const",
        const=True,
        help="track the run even with no Prefect API configured",
    )

    report = command("report", "Report on a stored run: its verdict, regressions and trends. No model runs.")
    report.add_argument("--store", help=f"{_PLACE} (or set ASSAY_STORE)")
    report.add_argument("--run", metavar="ID", help="the run to report on (default: the latest)")
    report.add_argument("--fleet", metavar="NAME", help="report on this fleet alone (default: all count)")
    report.add_argument("--against", metavar="ID", help="compare with this run, not the accepted results")
    report.add_argument(
        "--config", metavar="FILE", help="judge the run again by the limits in this TOML file"
    )
    report.add_argument("--html", metavar="FILE", help="write one self-contained page")
    report.add_argument("--markdown", metavar="FILE", help="write the summary as Markdown")
    report.add_argument("--junit", metavar="FILE", help="write JUnit XML, with a test case for each model")
    report.add_argument(
        "--prefect", action="store_const", const=True, help="track it even with no Prefect API configured"
    )

    accept = command("accept", "Accept regressions, so that later runs are compared with these results.")
    accept.add_argument("models", metavar="MODEL", nargs="*", help="an id, folder or glob (default: all)")
    accept.add_argument("--store", help=f"{_PLACE} (or set ASSAY_STORE)")
    accept.add_argument("--reason", metavar="TEXT", default="", help="why the change is right")
    accept.add_argument("--by", metavar="NAME", help="who accepts it (default: your login name)")
    accept.add_argument("--run", metavar="ID", help="the run to accept from (default: the latest)")
    accept.add_argument("--fleet", metavar="NAME", help="accept from this fleet's latest run")

    run = command("run", "Run one model and show its metrics. Nothing is stored.")
    run.add_argument("path", metavar="PATH", help="a model, a bundle, or a folder or archive with one model")
    _add_running(run)
    run.add_argument(
        "--record", action="store_true", help="write the result into a new revision of the bundle"
    )
    run.add_argument("--store", help=f'where a bundle\'s "stored" files are: {_PLACE}')

    compare = command("compare", "Compare two models on the same inputs, and name the node where they part.")
    add_compare_arguments(compare)
    _add_running(compare)

    inspect = command("inspect", "Show a model's interface, operators, weights and dimensions. Nothing runs.")
    inspect.add_argument("path", metavar="PATH", help="an ONNX or NeatapticTS file, or a bundle of one graph")
    inspect.add_argument(
        "--growing",
        metavar="NAME",
        action="append",
        default=[],
        help="a dimension that changes between runs, for CUDA-graph capture; may be repeated",
    )

    trace = command("trace", "Run one model node by node: its slowest nodes, and its first NaN or infinity.")
    trace.add_argument("path", metavar="PATH", help="a model, a bundle of one graph, or a folder with one")
    _add_running(trace, inline_source=False)
    trace.add_argument("--example", metavar="NAME", help="default: the first to go wrong, or else the first")
    trace.add_argument(
        "--kernels", choices=["onnxruntime", "reference"], default="onnxruntime", help="default: onnxruntime"
    )
    trace.add_argument("--top", metavar="N", type=int, default=10, help="nodes to show (default: 10)")
    trace.add_argument("--parquet", metavar="FILE", help="write the events as Parquet")
    trace.add_argument("--chrome", metavar="FILE", help="write the events for Perfetto or chrome://tracing")
    trace.add_argument(
        "--values", action="store_true", help="write up to 8 elements of each tensor, private ones too"
    )

    check = command("check", "Check workloads against the protocol's rules, without running them.")
    check.add_argument("paths", metavar="PATH", nargs="+", help="a bundle, or a request as one JSON file")
    check.add_argument("--fix", action="store_true", help="mend set order, use counts, sizes and digests")
    check.add_argument("--elaborated", action="store_true", help="print the request with all defaults filled")
    check.add_argument("--store", help=f'where "stored" files are: {_PLACE}')
    _add_config(check)

    rules = command("rules", "Explain the rules that `assay check` applies.")
    rules.add_argument("code", metavar="CODE", nargs="?", help="a rule, or a family such as GRAPH")

    importing = command("import", "Convert a model and its samples to a workload bundle.")
    importing.add_argument("model", metavar="MODEL", help="an ONNX or NeatapticTS file")
    importing.add_argument("--out", metavar="BUNDLE", required=True, help="a new or empty folder")
    _add_config(importing)

    exporting = command("export", "Write a bundle or a model as ONNX, or as NeatapticTS JSON.")
    exporting.add_argument("source", metavar="SOURCE", help="a bundle of one graph, or a model file")
    exporting.add_argument("--out", metavar="FILE", required=True, help="the file to write")
    exporting.add_argument("--format", choices=["onnx", "neataptic"], default="onnx", help="default: onnx")
    exporting.add_argument("--float16", action="store_true", help="store NeatapticTS weights as float16")
    add_store_commands(command)
    add_cluster_commands(command)

    doctor = command("doctor", "Check ONNX Runtime, CUDA, the store, the scheduler and Prefect.")
    doctor.add_argument("--store", help=f"{_PLACE} (or set ASSAY_STORE)")
    doctor.add_argument("--scheduler", metavar="ADDR", help="a Dask scheduler to check")
    doctor.add_argument("--device", choices=["auto", "cpu", "cuda"], help="with cuda, no GPU is a fault")
    doctor.add_argument(
        "--install", choices=["cpu", "cuda"], help="first make this build of ONNX Runtime the only one"
    )
    _add_config(doctor)
    return parser


def _add_config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", metavar="FILE", help="a TOML file of settings")


def _add_running(parser: argparse.ArgumentParser, *, inline_source: bool = True) -> None:
    _add_config(parser)
    parser.add_argument(
        "--device", choices=["auto", "cpu", "cuda"], help="default: auto, CUDA where it works"
    )
    parser.add_argument("--timeout", metavar="S", help="seconds for each model (default: 600)")
    if inline_source:
        parser.add_argument(
            "--allow-inline-source",
            action="store_const",
            const=True,
            help="run the Python source in a bundle's Torch graphs, with your permissions",
        )
