"""`assay trace`: the slowest nodes, and where NaN or infinity began."""

import math
import sys
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path

import assay
from assay.cli import flags
from assay.cli.output import print_result
from assay.errors import UsageError
from assay.text import counted, one_line, some

_MOST_OPERATORS = 5
_OPINIONS = {
    True: "onnx.reference agrees, so the model or its inputs are the cause.",
    False: "onnx.reference gives a finite result from the same inputs, so ONNX Runtime may be the cause.",
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="a model, a bundle of one graph, or a folder with one")
    flags.add_running(parser, inline_source=False)
    parser.add_argument(
        "--example",
        metavar="NAME",
        help="the example to trace (default: the first to go wrong, or else the first)",
    )
    parser.add_argument(
        "--kernels",
        choices=["onnxruntime", "reference"],
        default="onnxruntime",
        help="what computes each node; reference is onnx.reference, which is slow and lacks the "
        "com.microsoft operators (default: onnxruntime)",
    )
    parser.add_argument(
        "--top",
        metavar="N",
        type=int,
        default=10,
        help="how many nodes to list; --json has all (default: 10)",
    )
    parser.add_argument("--parquet", metavar="FILE", help="write the events as Parquet, one to a row")
    parser.add_argument("--chrome", metavar="FILE", help="write a timeline for Perfetto or chrome://tracing")
    parser.add_argument(
        "--values",
        action="store_true",
        help="put the first 8 elements of each tensor in those files, weights and private inputs included",
    )


def run(arguments: Namespace) -> bool:
    from assay.tracing import write_chrome_trace, write_parquet

    _check_options(arguments)
    trace = assay.trace(
        arguments.path,
        settings=flags.settings_of(arguments),
        example=arguments.example,
        kernels=arguments.kernels,
        record_values=arguments.values,
    )
    for name, write in ((arguments.parquet, write_parquet), (arguments.chrome, write_chrome_trace)):
        if name:
            write(trace.events, name)
            print(f"Wrote {counted(len(trace.events), 'event')} to {one_line(name)}", file=sys.stderr)
    summary = {one.name: getattr(trace, one.name) for one in fields(trace) if one.name != "events"}
    print_result(summary, _lines(trace, arguments.top), as_json=arguments.json)
    return trace.status.is_bad


def _check_options(arguments: Namespace) -> None:
    files = [Path(name).resolve() for name in (arguments.parquet, arguments.chrome) if name]
    if arguments.top < 1:
        raise UsageError(f"--top is {arguments.top}. Give 1 or more.")
    if arguments.values and not files:
        raise UsageError("--values goes into a file of events. Add --parquet FILE or --chrome FILE.")
    if len({*files, Path(arguments.path).resolve()}) <= len(files):
        raise UsageError("One file is named twice. Give --parquet and --chrome new files of their own.")


def _lines(trace: "assay.Trace", top: int) -> Iterator[str]:
    if trace.nodes:
        yield from _times(trace, top)
    if trace.first_infinity:
        yield from _nonfinite("infinity", trace.first_infinity, trace.first_infinity.inf_count)
    if trace.first_nan:
        yield from _nonfinite("NaN", trace.first_nan, trace.first_nan.nan_count)
    if trace.nodes and not (trace.first_nan or trace.first_infinity):
        yield "No tensor has NaN or infinity."
    yield from (f"warning: {warning}" for warning in trace.warnings)
    yield f"{trace.status} {trace.model}: {trace.message}"


def _times(trace: "assay.Trace", top: int) -> Iterator[str]:
    total = sum(time.seconds for time in trace.nodes)
    inputs = "made-up inputs" if trace.made_up else f"the example {trace.example}"
    source = "onnx.reference" if trace.kernels == "reference" else f"ONNX Runtime {trace.runtime_version}"
    ran = f"{counted(len(trace.nodes), 'node')} took {1e3 * total:,.1f} ms"
    yield from (f"{ran} on {inputs}, with {source} on {trace.device}.", "")
    shown, whole = trace.nodes[:top], total or 1
    width = max(len("Operator"), *(len(one_line(time.op_type)) for time in shown))
    yield f"{'ms':>9}  {'Share':>6}  {'Runs':>5}  {'Operator':{width}}  Node"
    for time in shown:
        figures = f"{1e3 * time.seconds:9,.2f}  {time.seconds / whole:6.1%}  {time.runs:5,}"
        yield f"{figures}  {one_line(time.op_type):{width}}  {_path(time.scope, time.node)}"
    nanoseconds: Counter[str] = Counter()
    for time in trace.nodes:
        nanoseconds[time.op_type] += round(1e9 * time.seconds)
    shares = (f"{name} {part / 1e9 / whole:.0%}" for name, part in nanoseconds.most_common(_MOST_OPERATORS))
    yield from ("", f"By operator: {', '.join(shares)}", "")


def _nonfinite(what: str, found: "assay.NonFinite", count: int) -> Iterator[str]:
    if found.node:
        origin = f"from the {found.op_type} node {_path(found.scope, found.node)!r}"
    else:
        origin = f"an {found.kind} of {found.scope or 'the model'}"
    tensor = f"{found.tensor!r} {found.dtype}[{','.join(map(str, found.shape))}]"
    yield f"First {what}: {count:,} of {math.prod(found.shape):,} in {tensor}, {origin}."
    if found.nonfinite_inputs:
        yield f"  Not finite before it: {some(map(repr, found.nonfinite_inputs))}."
    if found.reference_agrees is not None:
        yield f"  {_OPINIONS[found.reference_agrees]}"


def _path(scope: str, node: str) -> str:
    return f"{scope} > {node}" if scope else node
