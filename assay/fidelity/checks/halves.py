"""A 16-bit model as a GPU computes it, against the outputs of its float32 baseline."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from assay.fidelity.compare import compare
from assay.fidelity.diffs import OutputDiff
from assay.fidelity.judge import QUIET_DB
from assay.fidelity.metrics.orders import paired_in_order
from assay.fidelity.metrics.tolerances import NO_LIMITS
from assay.fidelity.rounding.halves import BothWidths, Halves, Loss
from assay.formats.onnx_file import OnnxModel
from assay.formats.values import Example, Outputs
from assay.protocol.tolerances import Limit, Tolerance
from assay.runtime.target import Target

METRIC = "half_sqnr_db"

# Honest rounding of activations costs up to about 10 dB more than that of the weights alone.
_AFTER_OVERFLOW_DB, _AFTER_ROUNDING_DB = 15.0, 20.0
_SPOILED_DB = 20.0
_MOST_STUDIED = 2


class Reference(NamedTuple):
    example: Example
    """By the variant's names, as are the outputs."""
    outputs: Outputs


def half_diffs(
    model: OnnxModel, target: Target, references: Sequence[Reference], unsteady: set[str]
) -> Iterator[tuple[OutputDiff, Loss | None]]:
    """One for each output of each example. Those that are `unsteady` only have to stay finite."""
    halves, doubted = Halves(model, target), list[tuple[float, int, Reference]]()
    with np.errstate(all="ignore"):
        for reference in references:
            diffs = _diffs(reference, halves.run(reference.example.inputs))
            worst = min((_figure(one, unsteady) for one in diffs.values()), default=math.inf)
            doubted += [(worst, len(doubted), reference)] if worst < QUIET_DB else []
            yield from ((_limited(one, None), None) for one in diffs.values() if worst >= QUIET_DB)
        for _, _, reference in sorted(doubted)[:_MOST_STUDIED]:
            yield from _studied(BothWidths(model, target), reference, unsteady)


def _studied(
    widths: BothWidths, reference: Reference, unsteady: set[str]
) -> Iterator[tuple[OutputDiff, Loss | None]]:
    """A sensitive or a quantized model is as far off when only its weights are rounded."""
    outputs = widths.run({name: widths.given(value) for name, value in reference.example.inputs.items()})
    halves = _diffs(reference, {name: one.half for name, one in outputs.items()})
    fulls = _diffs(reference, {name: one.full for name, one in outputs.items()})
    for name, diff in halves.items():
        loss, full_db = outputs[name].loss, fulls[name].sqnr_db
        if loss and loss.kind == "overflow":
            least = min(QUIET_DB, full_db - _AFTER_OVERFLOW_DB)
        else:
            least = min(_SPOILED_DB, full_db - _AFTER_ROUNDING_DB)
        is_judged = name not in unsteady and not diff.mismatch and math.isfinite(least)
        yield _limited(diff, round(least, 1) if is_judged else None), loss


def _diffs(reference: Reference, outputs: Outputs) -> dict[str, OutputDiff]:
    example, names = reference.example, {name: name for name in reference.outputs}
    outputs = paired_in_order(reference.outputs, outputs, names, example.order)
    return {
        name: compare("baseline", example, name, outputs[name], value, NO_LIMITS)
        for name, value in reference.outputs.items()
    }


def _figure(diff: OutputDiff, unsteady: set[str]) -> float:
    if diff.new_nonfinite:
        return -math.inf
    return math.inf if diff.output in unsteady or not diff.has_floats or diff.mismatch else diff.sqnr_db


def _limited(diff: OutputDiff, least: float | None) -> OutputDiff:
    tolerance = NO_LIMITS if least is None else Tolerance((Limit(METRIC, False, least),))
    example, metrics = f"{diff.example} in float16", {METRIC: diff.sqnr_db}
    return OutputDiff("baseline", example, diff.output, metrics, tolerance, new_nonfinite=diff.new_nonfinite)
