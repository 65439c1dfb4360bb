"""`assay compare`: the metrics, the verdict, and the node to look at."""

from argparse import Namespace

import assay
from assay.cli.plain import one_line, print_json
from assay.errors import UsageError
from assay.runtime.sandbox.parent import head_start

_MOST_OUTPUTS = 20


def compare(arguments: Namespace, settings: "assay.Settings") -> bool:
    if any(not limit.strip() for limit in arguments.limit or ()):
        raise UsageError('--limit is empty. Write one such as "cosine >= 0.99".')
    with head_start("assay.fidelity.checks.baseline"):
        comparison = assay.compare(
            arguments.baseline,
            arguments.candidate,
            settings=settings,
            limit=" and ".join(arguments.limit or ()) or None,
            locate=arguments.locate,
            reproducer=arguments.reproducer,
            baseline_device=arguments.baseline_device,
            candidate_device=arguments.candidate_device,
            baseline_optimizer=arguments.baseline_optimizer,
            candidate_optimizer=arguments.candidate_optimizer,
        )
    if arguments.json:
        print_json(comparison)
    else:
        for line in _lines(comparison, arguments.locate or bool(arguments.reproducer)):
            print(one_line(line))
    return comparison.status.is_bad


def _lines(comparison: "assay.Comparison", has_looked: bool) -> list[str]:
    outputs: dict[str, list[str]] = {}
    for row in comparison.metrics:
        outputs.setdefault(f"{row.example}  {row.output}", []).append(f"{row.metric}={row.value:.6g}")
    lines = ["  ".join([output, *figures]) for output, figures in outputs.items()][:_MOST_OUTPUTS]
    if len(outputs) > _MOST_OUTPUTS:
        lines.append(f"... and {len(outputs) - _MOST_OUTPUTS:,} more. --json lists them all.")
    lines += (f"warning: {warning}" for warning in comparison.warnings)
    lines.append(f"{comparison.status}: {comparison.message or 'The candidate agrees with its baseline.'}")
    if located := comparison.located:
        lines.append(located.message)
        lines.append(
            f"Aligned {located.aligned:.0%} of the baseline's values. The node is at depth {located.depth}."
        )
        if located.costliest:
            lines.append("   Cost    Added  Node")
            lines += (
                f"{cost.cost:7.2g}  {cost.added:7.2g}  {cost.node} ({cost.op_type})"
                for cost in located.costliest
            )
    elif has_looked and comparison.status == "pass" and not comparison.warnings:
        lines.append("No node adds more than a rounding error.")
    elif not has_looked and comparison.metrics and comparison.status not in ("pass", "error"):
        lines.append("--locate names the node.")
    if comparison.reproducer:
        lines.append(
            f"Wrote {comparison.reproducer}. It holds real weights and inputs: check before you share it."
        )
    return lines
