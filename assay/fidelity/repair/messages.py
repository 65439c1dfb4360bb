"""The sentences about a repair. No code reads one back."""

import json
from collections.abc import Sequence

from assay.fidelity.repair.inputs import Inputs
from assay.fidelity.repair.rows import RowsCall
from assay.fidelity.results import Verdict
from assay.text import counted, some

ALREADY_GOOD = "The candidate meets the goal as it is, so nothing was restored."
ONLY_PROBES = (
    "Only probes were left to verify the result, and a probe is held to a looser limit. "
    "Give it more samples, or --data."
)
MADE_UP = "The inputs were made up. Give it samples or --data, since real inputs may need other nodes."
NOTHING_UNSEEN = (
    "A result was found, and no input is left that could verify it. Give it more samples, or --data."
)
NO_LIMIT = "With no limit, a pass says that the conversion is sound, not that it is precise. Set --limit."
NOT_PRUNED = "The budget ended the search early, so the result may restore more than it needs."


def of_success(nodes: int, layers: int, of_layers: int, inputs: Inputs, probes: int) -> str:
    restored = f"Restored {counted(nodes, 'node')}, with {layers:,} of {counted(of_layers, 'layer')}."
    counts = {"row": sum(one.count(seen=False) for one in inputs.rows)}
    counts |= {
        "example": sum(not isinstance(one, RowsCall) for one in inputs.unseen),
        "probe": probes,
    }
    *others, last = (counted(count, noun) for noun, count in counts.items() if count)
    unseen = f"{', '.join(others)} and {last}" if others else last
    return f"{restored} The result meets the goal on {unseen} that the search did not see."


def only_everything(first: Verdict) -> str:
    lead = "Only restoring every layer that differs meets the goal, so use the baseline."
    return f"{lead} The candidate: {first.message}"


def unreachable(last: Verdict) -> str:
    return f"The goal cannot be met, even with everything restored. {last.message}"


def unverified(last: Verdict) -> str:
    return f"No result held on the inputs that the search had not seen. {last.message}"


def out_of_budget(evaluations: int, last: Verdict) -> str:
    lead = (
        f"The budget ran out after {counted(evaluations, 'evaluation')}, with no verified result. Raise it."
    )
    return f"{lead} The last miss: {last.message}"


def incomparable(verdict: Verdict) -> str:
    return f"Nothing can be restored unless both models run, with ports that fit. {verdict.message}"


def undivided(cause: str) -> str:
    return f"The two graphs cannot be run node by node, which a repair needs. {cause}"


def unnamed(labels: Sequence[str]) -> str:
    return f"The baseline gives no name to {some(labels)}. A quantizer can exclude only a node that has one."


def renamed_by_the_quantizer(names: Sequence[str]) -> str:
    return (
        "ONNX Runtime's dynamic quantizer renames a Gemm before it reads nodes_to_exclude. "
        f"Give it these too: {json.dumps(names, ensure_ascii=False)}"
    )
