"""`assay repair`: progress, and then the restored nodes with what they gained and what they cost."""

import json
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path

import assay
from assay.cli import flags
from assay.cli.output import print_result
from assay.text import one_line, size_of, some


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("baseline", metavar="BASELINE", help="the ONNX model to trust")
    parser.add_argument("candidate", metavar="CANDIDATE", help="its quantized or float16 variant")
    parser.add_argument("--out", metavar="FILE", required=True, help="where the repaired variant goes")
    parser.add_argument(
        "--limit",
        metavar="TEXT",
        action="append",
        help='such as "cosine >= 0.99"; may be repeated (default: the checks of `assay compare`)',
    )
    parser.add_argument(
        "--data", metavar="FILE", help="an npz or Parquet file of inputs, with labels or without"
    )
    parser.add_argument("--labels", metavar="NAME", help="its column of true answers (default: labels)")
    parser.add_argument(
        "--budget", metavar="N", help="the most evaluations, or a time such as 90s or 5m (default: no bound)"
    )
    flags.add_running(parser, inline_source=False, probes=True)
    flags.add_verbose(parser)


def run(arguments: Namespace) -> bool:
    from assay.runtime.sandbox.processes import warm_starts

    settings = flags.settings_of(arguments)
    limit = flags.limit_of(arguments)
    with warm_starts("assay.tasks.repair.rounds"):
        from assay.settings_file import chosen_file
        from assay.tasks.repair.destination import require_apart, require_writable

        if config := chosen_file(arguments.config):
            require_apart(require_writable(arguments.out), [Path(config)])
        result = assay.repair(
            arguments.baseline,
            arguments.candidate,
            arguments.out,
            limit=limit,
            data=arguments.data,
            labels=arguments.labels,
            budget=arguments.budget,
            settings=settings,
            progress=lambda line: print(one_line(line), file=sys.stderr, flush=True),
        )
    print_result(result, _lines(result, arguments.out), as_json=arguments.json)
    return result.is_bad


def _lines(result: "assay.Repair", out: str) -> Iterator[str]:
    if result.steps:
        yield "Step  SQNR dB  Restores (the SQNR is that of a few rows)"
        for number, step in enumerate(result.steps):
            figure = "" if step.sqnr_db is None else f"{step.sqnr_db:.1f}"
            yield f"{number:4}  {figure:>7}  {some(step.restored, 4) or 'nothing'}"
    if result.out:
        yield from _aligned(list(_figures(result)))
    if result.restored:
        yield f"For nodes_to_exclude or node_block_list: {json.dumps(result.restored, ensure_ascii=False)}"
    yield from (f"warning: {warning}" for warning in result.warnings)
    yield f"{result.status}: {result.message}"
    yield f"Wrote {out}." if result.out else "Nothing was written."


def _figures(result: "assay.Repair") -> Iterator[list[str]]:
    from assay.fidelity.cost.growth import duration

    yield ["", "Baseline", "Candidate", "Repaired", "Unseen" if result.unseen else ""]
    for name in result.after:
        sides = (result.before, result.after, result.unseen)
        yield [name, "", *(f"{one[name]:.5g}" if name in one else "" for one in sides)]
    costs = [one for one in (result.baseline_cost, result.candidate_cost, result.repaired_cost) if one]
    if costs:
        yield ["size", *(size_of(one.file_bytes) for one in costs), ""]
        yield ["latency", *(duration(one.warm_seconds) for one in costs), ""]


def _aligned(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    for name, *cells in rows:
        yield "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]).rstrip()
