"""What a person sees of a trace: the slowest nodes, and where NaN or infinity began."""

import math
import sys
from argparse import Namespace
from collections import Counter
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING

from assay.cli.plain import one_line, print_json
from assay.errors import UsageError
from assay.text import counted, some

if TYPE_CHECKING:
    from assay import NonFinite, Trace

_MOST_OPERATORS = 5
_OPINIONS = {
    True: "onnx.reference agrees, so the model or its inputs are the cause.",
    False: "onnx.reference gives a finite result from the same inputs, so ONNX Runtime may be the cause.",
}


def check_options(arguments: Namespace) -> None:
    files = [Path(name).resolve() for name in (arguments.parquet, arguments.chrome) if name]
    if arguments.top < 1:
        raise UsageError(f"--top is {arguments.top}. Give 1 or more.")
    if arguments.values and not files:
        raise UsageError("--values goes into a file of events. Add --parquet FILE or --chrome FILE.")
    if len({*files, Path(arguments.path).resolve()}) <= len(files):
        raise UsageError("One file is named twice. Give --parquet and --chrome new files of their own.")


def report_trace(trace: "Trace", arguments: Namespace) -> None:
    from assay.tracing import write_chrome_trace, write_parquet

    for name, write in ((arguments.parquet, write_parquet), (arguments.chrome, write_chrome_trace)):
        if name:
            write(trace.events, name)
            print(f"Wrote {counted(len(trace.events), 'event')} to {one_line(name)}", file=sys.stderr)
    if arguments.json:
        print_json({one.name: getattr(trace, one.name) for one in fields(trace) if one.name != "events"})
    else:
        _show_trace(trace, arguments.top)


def _show_trace(trace: "Trace", top: int) -> None:
    if trace.nodes:
        _show_times(trace, top)
    if trace.first_infinity:
        _show_nonfinite("infinity", trace.first_infinity, trace.first_infinity.inf_count)
    if trace.first_nan:
        _show_nonfinite("NaN", trace.first_nan, trace.first_nan.nan_count)
    if trace.nodes and not (trace.first_nan or trace.first_infinity):
        print("No tensor has NaN or infinity.")
    for warning in trace.warnings:
        print(f"warning: {one_line(warning)}")
    print(one_line(f"{trace.status} {trace.model}: {trace.message}"))


def _show_times(trace: "Trace", top: int) -> None:
    total = sum(time.seconds for time in trace.nodes)
    inputs = "made-up inputs" if trace.made_up else f"the example {trace.example}"
    source = "onnx.reference" if trace.kernels == "reference" else f"ONNX Runtime {trace.runtime_version}"
    ran = f"{counted(len(trace.nodes), 'node')} took {1e3 * total:,.1f} ms"
    print(one_line(f"{ran} on {inputs}, with {source} on {trace.device}.") + "\n")
    shown, whole = trace.nodes[:top], total or 1
    width = max(len("Operator"), *(len(one_line(time.op_type)) for time in shown))
    print(f"{'ms':>9}  {'Share':>6}  {'Runs':>5}  {'Operator':{width}}  Node")
    for time in shown:
        figures = f"{1e3 * time.seconds:9,.2f}  {time.seconds / whole:6.1%}  {time.runs:5,}"
        print(f"{figures}  {one_line(time.op_type):{width}}  {one_line(_path(time.scope, time.node))}")
    nanoseconds: Counter[str] = Counter()
    for time in trace.nodes:
        nanoseconds[time.op_type] += round(1e9 * time.seconds)
    shares = (f"{name} {part / 1e9 / whole:.0%}" for name, part in nanoseconds.most_common(_MOST_OPERATORS))
    print(f"\nBy operator: {one_line(', '.join(shares))}\n")


def _show_nonfinite(what: str, found: "NonFinite", count: int) -> None:
    if found.node:
        origin = f"from the {found.op_type} node {_path(found.scope, found.node)!r}"
    else:
        origin = f"an {found.kind} of {found.scope or 'the model'}"
    tensor = f"{found.tensor!r} {found.dtype}[{','.join(map(str, found.shape))}]"
    print(one_line(f"First {what}: {count:,} of {math.prod(found.shape):,} in {tensor}, {origin}."))
    if found.nonfinite_inputs:
        print(one_line(f"  Not finite before it: {some(map(repr, found.nonfinite_inputs))}."))
    if found.reference_agrees is not None:
        print(f"  {_OPINIONS[found.reference_agrees]}")


def _path(scope: str, node: str) -> str:
    return f"{scope} > {node}" if scope else node
