"""`assay compare`: the metrics, the verdict, and the node to look at."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator

import assay
from assay.cli import flags
from assay.cli.output import print_result, wrote_reproducer

_MOST_OUTPUTS = 20


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("baseline", metavar="BASELINE", help="the model to trust: whatever `assay run` takes")
    parser.add_argument("candidate", metavar="CANDIDATE", help="the model to judge; it may be the same")
    parser.add_argument(
        "--limit",
        metavar="TEXT",
        action="append",
        help='a limit on a metric, such as "cosine >= 0.99", in place of the candidate\'s fidelity '
        "setting; may be repeated",
    )
    parser.add_argument(
        "--data",
        metavar="FILE",
        help="also run both on this data set: an npz or Parquet file of inputs, with labels or without",
    )
    parser.add_argument(
        "--labels", metavar="NAME", help="the data set's column of true answers (default: labels)"
    )
    parser.add_argument("--locate", action="store_true", help="name the first node at fault")
    parser.add_argument(
        "--reproducer",
        metavar="DIR",
        help="locate, and write that node to a new or empty folder as a small model, with real weights"
        " and inputs",
    )
    for side in ("baseline", "candidate"):
        parser.add_argument(
            f"--{side}-device", choices=flags.DEVICES, help="where that side runs (default: as --device says)"
        )
        parser.add_argument(
            f"--{side}-optimizer",
            choices=["off", "basic", "extended", "all"],
            default="all",
            help="ONNX Runtime's graph optimizations on that side (default: all)",
        )
        parser.add_argument(
            f"--{side}-target",
            metavar="NAME",
            help="an engine, such as openvino, or a named target, in place of that side's device and "
            "optimizer",
        )
    flags.add_running(parser, probes=True)
    flags.add_verbose(parser)


def run(arguments: Namespace) -> bool:
    from assay.runtime.sandbox.processes import warm_starts

    settings = flags.settings_of(arguments)
    limit = flags.limit_of(arguments)
    with warm_starts("assay.tasks.pipeline"):
        comparison = assay.compare(
            arguments.baseline,
            arguments.candidate,
            settings=settings,
            data=arguments.data,
            labels=arguments.labels,
            limit=limit,
            locate=arguments.locate,
            reproducer=arguments.reproducer,
            baseline_device=arguments.baseline_device,
            candidate_device=arguments.candidate_device,
            baseline_optimizer=arguments.baseline_optimizer,
            candidate_optimizer=arguments.candidate_optimizer,
            baseline_target=arguments.baseline_target,
            candidate_target=arguments.candidate_target,
        )
    has_looked = arguments.locate or bool(arguments.reproducer)
    print_result(comparison, _lines(comparison, has_looked), as_json=arguments.json)
    return comparison.is_bad


def _lines(comparison: "assay.Comparison", has_looked: bool) -> Iterator[str]:
    from assay.fidelity.cost.growth import in_brief
    from assay.fidelity.evaluation.messages import in_full

    outputs: dict[str, list[str]] = {}
    for row in (one for one in comparison.metrics if one.comparison != "labels"):
        outputs.setdefault(f"{row.example}  {row.output}", []).append(f"{row.metric}={row.value:.6g}")
    yield from ["  ".join([output, *figures]) for output, figures in outputs.items()][:_MOST_OUTPUTS]
    if len(outputs) > _MOST_OUTPUTS:
        yield f"... and {len(outputs) - _MOST_OUTPUTS:,} more. --json lists them all."
    for evaluation in comparison.evaluations:
        yield from in_full(evaluation)
    for side, own in (("baseline", comparison.baseline_cost), ("candidate", comparison.candidate_cost)):
        yield from [f"The {side} {in_brief(own)}."] if own else ()
    for side, runtime in (
        ("baseline", comparison.baseline_runtime),
        ("candidate", comparison.candidate_runtime),
    ):
        yield from [f"The {side} ran on {runtime}."] if runtime else ()
    yield from (f"warning: {warning}" for warning in comparison.warnings)
    yield f"{comparison.status}: {comparison.message or 'The candidate agrees with its baseline.'}"
    if located := comparison.located:
        yield located.message
        yield f"Aligned {located.aligned:.0%} of the baseline's values. The node is at depth {located.depth}."
        if located.costliest:
            yield "   Cost    Added  Node"
        for cost in located.costliest:
            yield f"{cost.cost:7.2g}  {cost.added:7.2g}  {cost.baseline_node or cost.node} ({cost.op_type})"
    elif has_looked and comparison.status == "pass" and not comparison.warnings:
        yield "No node adds more than a rounding error."
    elif not has_looked and comparison.metrics and comparison.status not in ("pass", "error"):
        yield "--locate shows the error that each node adds."
    if comparison.reproducer:
        yield wrote_reproducer(comparison.reproducer)
