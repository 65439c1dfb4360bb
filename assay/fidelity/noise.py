"""The one measurement of noise: run a model again in ways that should not matter, and compare."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from assay.errors import AssayError
from assay.fidelity.compare import compare
from assay.fidelity.diffs import Noise, OutputDiff, Rerun
from assay.fidelity.judge import Policy, judge
from assay.formats.values import Example, Outputs, Value
from assay.runtime.inputs.generators import uniform
from assay.runtime.models.base import Model
from assay.runtime.target import Target

# ONNX Runtime sums in another order on another number of threads. 0 is one a core, as most references had.
_THREADS = (0, 1, 2)
# A coin-flip output repeats itself this many times by chance once in 65,536 examples.
_REDRAWS_FOR_A_LIMIT = 16
_REDRAWS_FOR_A_SIZE = 5


@dataclass
class Suspect:
    """An output that noise may yet explain, as the model that is to be run again knows it."""

    diff: OutputDiff
    example: Example
    output: str
    value: Value

    def noise_from(self, rerun: Rerun, again: Value) -> Noise:
        check = self.diff.check or "reference"
        return Noise(rerun, compare(check, self.example, self.output, again, self.value, self.diff.tolerance))


def on_other_threads(target: Target) -> Iterator[Target]:
    return (replace(target, threads=threads) for threads in _THREADS if threads != target.threads)


def measure_noise(model: Model, suspects: Sequence[Suspect], reruns: Iterable[Rerun], policy: Policy) -> None:
    """Add to each suspect's diff. A rerun is made only while the judge leaves some output unexplained."""

    def is_open(suspect: Suspect) -> bool:
        is_absent = suspect.diff.mismatch in ("missing", "lost")
        return not is_absent and judge(suspect.diff, policy).is_unexplained

    redraws = _REDRAWS_FOR_A_LIMIT if policy.excuses == "randomness" else _REDRAWS_FOR_A_SIZE
    for rerun in reruns:
        for varied in _varied(model, rerun) if any(map(is_open, suspects)) else ():
            for _, of_one_example in groupby(filter(is_open, suspects), key=lambda one: id(one.example)):
                group = list(of_one_example)
                for outputs in _runs(varied, rerun, group[0].example, redraws):
                    for suspect in group:
                        noise = suspect.noise_from(rerun, outputs[suspect.output])
                        suspect.diff = replace(suspect.diff, noise=(*suspect.diff.noise, noise))
                    if not (group := list(filter(is_open, group))):
                        break
            if varied is not model:
                varied.release()


def _varied(model: Model, rerun: Rerun) -> Iterable[Model]:
    if rerun == "threads":
        return map(model.on, on_other_threads(model.target))
    if rerun == "optimizer":
        is_off = model.target.optimizer == "off"
        return [model.on(replace(model.target, optimizer="all" if is_off else "off"))]
    return [model.on(model.target) if rerun == "new session" else model]


def _runs(model: Model, rerun: Rerun, example: Example, redraws: int) -> Iterator[Outputs]:
    with suppress(AssayError):  # A rerun that fails excuses nothing.
        if rerun == "redraw":
            for number in range(0 if model.is_steady else redraws):
                if number == 0 or model.random_operators:  # Only a run tells whether a bundle has any.
                    yield model.draw(example)
        elif rerun not in ("nudge", "step"):
            yield model.run(example)
        elif nudged := _nudged(example) if rerun == "nudge" else _stepped(example):
            yield model.run(replace(example, inputs={**example.inputs, **nudged}))


def _nudged(example: Example) -> dict[str, Value]:
    """Its float inputs, moved by one rounding step. Whole numbers stay, since they may be masks or counts."""
    return {
        name: np.where(value == np.round(value), value, np.nextafter(value, value.dtype.type(0)))
        for name, value in example.inputs.items()
        if isinstance(value, np.ndarray) and value.dtype.kind == "f"
    }


def _stepped(example: Example) -> dict[str, Value]:
    """The same inputs, each element moved by up to half a step of eight bits."""
    return {
        name: value + np.ptp(value) * uniform(value.shape, value.dtype, seed=0, lower=-1 / 512, upper=1 / 512)
        for name, value in _nudged(example).items()
        if isinstance(value, np.ndarray) and value.size and (value != np.round(value)).any()
    }
