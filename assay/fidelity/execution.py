"""What running one model's own examples comes back with."""

import statistics
import time
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from assay.errors import AssayError, RunError
from assay.fidelity.blobs import Outbox
from assay.fidelity.diffs import OutputDiff
from assay.fidelity.flaws import Flaw
from assay.fidelity.messages import ASK_FOR_SAMPLES, on_example
from assay.fidelity.results import Cost, ExampleResult, Measurement, Status, Verdict, verdict_for
from assay.formats.values import Example, LeftOut, Outputs
from assay.runtime.models.base import Model
from assay.runtime.sandbox.child import checkpoint
from assay.runtime.sandbox.parent import SandboxError

# A first call also pays for warming up, and any call can lose its core for a moment.
_TRIES_FOR_A_LIMIT = 5


class Phase(Enum):
    """The step in progress, which the message names if the sandbox dies."""

    LOADING = auto()
    RUNNING = auto()
    RUNNING_MADE_UP = auto()


@dataclass(frozen=True)
class Probing:
    """The same for the probes. `name` is empty until one runs."""

    name: str


@dataclass
class Execution:
    outbox: Outbox
    max_latency: float | None = None
    examples: list[ExampleResult] = field(default_factory=list)
    measurements: list[Measurement] = field(default_factory=list)
    probes: list[Example] = field(default_factory=list)
    left_out: dict[str, LeftOut] = field(default_factory=dict)
    flaws: list[Flaw] = field(default_factory=list)
    was_probed: bool = False
    cost: Cost | None = None
    _seconds: list[float] = field(default_factory=list)

    @property
    def latency(self) -> float | None:
        return statistics.median(self._seconds) if self._seconds else None

    def timed(self, model: Model, example: Example) -> Outputs:
        """The outputs of the first call. It is repeated only while it is slower than the user's limit."""
        checkpoint(Phase.RUNNING_MADE_UP if example.made_up else Phase.RUNNING)
        outputs, seconds = _timed(model, example)
        for _ in range(_TRIES_FOR_A_LIMIT - 1):
            if self.max_latency is not None and seconds > self.max_latency:
                seconds = min(seconds, _timed(model, example)[1])
        self._seconds.append(seconds)
        return outputs

    def note(
        self, model: Model, example: Example, outputs: Outputs, verdict: Verdict, diffs: list[OutputDiff]
    ) -> None:
        privacy = model.privacy(example, outputs)
        inputs, references, stored = self.outbox.add_example(example, outputs, privacy)
        result = ExampleResult(
            name=example.name,
            status=verdict.status,
            message=verdict.message,
            made_up=example.made_up,
            inputs=inputs,
            references=references,
            tolerances=dict(example.tolerances),
            outputs=stored,
            probe=example.probe,
            padding=example.padding,
            order=example.order,
        )
        self.examples.append(result)
        private = {name for side in (references, stored) for name, value in side.items() if value.private}
        for diff in diffs:
            self.measurements += (replace(diff, private=True) if diff.output in private else diff).rows()


def verdict_on_failure(example: Example, error: AssayError) -> Verdict:
    if example.made_up and isinstance(error, RunError):
        return Verdict(Status.SKIPPED, f"On made-up inputs, {error} {ASK_FOR_SAMPLES}")
    verdict = verdict_for(error)
    return Verdict(verdict.status, f"{on_example(example.name)} {verdict.message}")


def verdict_on_crash(fault: SandboxError) -> Verdict:
    if fault.checkpoint is Phase.RUNNING_MADE_UP:
        return Verdict(Status.ERROR, f"On made-up inputs the model {fault}. {fault.advice}")
    if isinstance(fault.checkpoint, Probing):
        return Verdict(
            Status.ERROR, f"On {fault.checkpoint.name or 'its probes'} the model {fault}. {fault.advice}"
        )
    doing = "Running" if fault.checkpoint is Phase.RUNNING else "Loading"
    return Verdict(Status.ERROR, f"{doing} the model {fault}. {fault.advice}")


def _timed(model: Model, example: Example) -> tuple[Outputs, float]:
    started = time.perf_counter()
    return model.draw(example), time.perf_counter() - started
