"""What running one model's examples in the sandbox comes back with."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto

from assay.errors import AssayError, RunError
from assay.fidelity.judge import Judgement, Outputs
from assay.fidelity.outbox import Outbox
from assay.fidelity.privacy import Privacy, without_exact_sizes
from assay.fidelity.results import ExampleResult
from assay.fidelity.verdicts import Measurement, Status, Verdict
from assay.formats.values import Example
from assay.tasks.records import verdict_for

ASK_FOR_SAMPLES = "The inputs may be at fault: add samples, or set their shapes and ranges."

# A first call also pays for warming up, and any call can lose its core for a moment.
_TRIES_FOR_A_LIMIT = 5


class Phase(Enum):
    """How far a trial got, should it never return."""

    LOADING = auto()
    RUNNING = auto()
    RUNNING_MADE_UP = auto()


@dataclass
class Trial:
    outbox: Outbox
    max_latency: float | None = None
    examples: list[ExampleResult] = field(default_factory=list)
    measurements: list[Measurement] = field(default_factory=list)
    _seconds: list[float] = field(default_factory=list)

    @property
    def latency(self) -> float | None:
        return statistics.median(self._seconds) if self._seconds else None

    def timed(self, run: Callable[[], Outputs]) -> Outputs:
        """The outputs of the first call. It is repeated only while it is slower than the user's limit."""
        outputs, seconds = _timed(run)
        for _ in range(_TRIES_FOR_A_LIMIT - 1):
            if self.max_latency is not None and seconds > self.max_latency:
                seconds = min(seconds, _timed(run)[1])
        self._seconds.append(seconds)
        return outputs

    def note(self, example: Example, outputs: Outputs, judgement: Judgement, privacy: Privacy) -> None:
        inputs, references, stored = self.outbox.add_example(example, outputs, privacy)
        result = ExampleResult(
            name=example.name,
            status=judgement.verdict.status,
            message=judgement.verdict.message,
            made_up=example.made_up,
            inputs=inputs,
            references=references,
            tolerances=dict(example.tolerances),
            outputs=stored,
        )
        self.examples.append(result)
        private = {name for side in (references, stored) for name, value in side.items() if value.private}
        self.measurements += without_exact_sizes(judgement.measurements, private)


def verdict_on_failure(example: Example, error: AssayError) -> Verdict:
    if example.made_up and isinstance(error, RunError):
        return Verdict(Status.SKIPPED, f"On made-up inputs, {error} {ASK_FOR_SAMPLES}")
    verdict = verdict_for(error)
    return Verdict(verdict.status, f"{example.name}: {verdict.message}")


def _timed(run: Callable[[], Outputs]) -> tuple[Outputs, float]:
    started = time.perf_counter()
    return run(), time.perf_counter() - started
