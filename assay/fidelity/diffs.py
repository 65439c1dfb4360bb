"""What a comparison measured. These records hold numbers only, so the judge needs no model."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from assay.fidelity.metrics.sketches import Distance
from assay.fidelity.metrics.tensors import ERROR_SIZES
from assay.fidelity.metrics.tolerances import NO_LIMITS
from assay.fidelity.results import Measurement
from assay.formats.values import ProbeKind
from assay.protocol.tolerances import Limit, Tolerance

Check = Literal["reference", "history", "baseline", "device", "invariance", "labels"]
"""What is on the other side. It is the `comparison` column of the Parquet file."""

Mismatch = Literal[
    "missing", "form", "extent", "lost", "sketched form", "sketched nonfinite", "beyond sketch"
]
"""A difference that has no size. It is "lost" when the store no longer has the other side."""

OF_PRECISION = (
    *("layer_excess_db", "weight_excess_db", "collapsed_fraction", "half_sqnr_db"),
    *("layer_error_db", "layer_predicted_db"),
)
"""The metrics by which a variant is held to its precision. Their rows are about no one call's output."""

Rerun = Literal["new session", "threads", "nudge", "step", "optimizer", "redraw"]
"""A way to run a model again that should not matter: see `noise.py`."""


@dataclass(frozen=True)
class Noise:
    """How far one rerun moved an output from itself."""

    rerun: Rerun
    diff: "OutputDiff"
    agrees: bool = False
    """That rerun agrees with the other side."""


@dataclass(frozen=True)
class OutputDiff:
    """How far one output of one example is from the other side's."""

    check: Check | None
    """None when there is no other side, and the output only has to be finite."""
    example: str
    output: str
    metrics: Mapping[str, float]
    tolerance: Tolerance = NO_LIMITS
    mismatch: Mismatch | None = None
    form: tuple[str, ...] = ()
    """The arguments of the `FormMismatchError`, if there was one."""
    elements: int = 0
    new_nonfinite: int = 0
    """The elements that are NaN or infinite where the other side's are not."""
    faulty_nonfinite: float = 0.0
    """The share that is NaN or infinite with neither a reference nor a ban to explain it."""
    has_floats: bool = True
    made_up: bool = False
    probe: ProbeKind | None = None
    masked: bool = False
    """Hidden positions were left out."""
    private: bool = False
    distance: Distance | None = field(default=None, compare=False)
    """Where a sketch stood for the other side."""
    noise: tuple[Noise, ...] = ()

    @property
    def sqnr_db(self) -> float:
        differs = self.mismatch or self.metrics.get("mismatch_fraction")
        return self.metrics.get("sqnr_db", -math.inf if differs else math.inf)

    @property
    def broken_limits(self) -> list[Limit]:
        """A limit on a metric that the output's type lacks is met only by an equal value."""
        is_equal = self.metrics.get("mismatch_fraction") == 0 and self.metrics.get("max_abs", 0) == 0
        return [
            limit
            for limit in self.tolerance.limits
            if not (limit.allows(self.metrics[limit.metric]) if limit.metric in self.metrics else is_equal)
        ]

    @property
    def is_breach(self) -> bool:
        return bool(self.check and (self.mismatch or self.new_nonfinite or self.broken_limits))

    def rows(self, *, excused: bool = False, target: str | None = None) -> Iterator[Measurement]:
        """As the Parquet file stores it: one row a metric. With `excused`, a broken limit counts as met."""
        for metric, value in self.metrics.items():
            limits = [limit for limit in self.tolerance.limits if limit.metric == metric]
            deciding = min(limits, key=lambda limit: limit.allows(value), default=None)
            bound, passed = (deciding.bound, excused or deciding.allows(value)) if deciding else (None, None)
            # Where one side is zero, an error is the other side's element, so a private one is rounded.
            if self.private and metric in ERROR_SIZES and math.isfinite(value):
                value = float(f"{value:.3g}")
            yield Measurement(self.example, self.output, self.check, metric, value, bound, passed, target)


def stored_diffs(rows: Iterable[Measurement], check: Check, example: str) -> dict[str, OutputDiff]:
    """What those rows say of each output of one example. The caller knows which tolerance to apply."""
    metrics: dict[str, dict[str, float]] = {}
    for row in rows:
        if (row.comparison, row.example) == (check, example):
            metrics.setdefault(row.output, {})[row.metric] = row.value
    return {output: OutputDiff(check, example, output, found) for output, found in metrics.items()}
