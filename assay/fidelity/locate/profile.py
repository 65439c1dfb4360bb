"""Measure, at each paired value, the whole error and the part that the nodes just before it add.

The second comes from a run of the candidate in which every paired value is replaced by the baseline's, so
that no node inherits anything. A node that is the same as the baseline's adds nothing, and is not run.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from assay.fidelity.locate.distances import APART, converted, distance
from assay.fidelity.locate.stepwise import Side, Walk
from assay.formats.graph_index import Step
from assay.formats.values import Value
from assay.onnx_walk import SEEDED


@dataclass
class Profile:
    errors: dict[str, float] = field(default_factory=dict)
    """By the candidate's name for each paired result."""
    added: dict[str, float] = field(default_factory=dict)
    dtypes: dict[str, np.dtype[np.generic]] = field(default_factory=dict)
    """Of the candidate's tensors."""
    failed: set[Step] = field(default_factory=set)
    """The steps that do not run even on the baseline's values."""
    is_cut_short: bool = False
    """Whether a step fails on the candidate's own values."""


def profile_of(candidate: Side, baseline: Side, pairs: Mapping[str, str]) -> Profile:
    free, forced, expectations = Walk(candidate), Walk(candidate), _Expectations(baseline, pairs)
    profile, has_parted = Profile(failed=forced.failed), False
    for stretch in free.stretches():
        expected = expectations.of([name for step in stretch for name in step.writes if name in pairs])
        # The baseline may have failed to give a value that a later step reads.
        suspects = [
            step
            for step in stretch
            if not (
                is_twin(candidate, baseline, pairs, step) and all(name in expected for name in step.writes)
            )
        ]
        has_parted = has_parted or bool(suspects)
        # Up to its first difference, the candidate's values are the baseline's.
        results = free.run(stretch) if has_parted else free.run(stretch, expected, []) | expected
        profile.dtypes |= {name: one.dtype for name, one in results.items() if isinstance(one, np.ndarray)}
        for name, value in expected.items():
            profile.errors[name] = distance(results[name], value) if name in results else APART
        given = {name: converted(value, profile.dtypes.get(name)) for name, value in expected.items()}
        own = forced.run(stretch, given, suspects)
        for step in suspects:
            is_excused = step.node.op_type in SEEDED and not candidate.target.draws_like(baseline.target)
            for name in step.writes:
                if name in expected and not is_excused:
                    profile.added[name] = distance(own[name], expected[name]) if name in own else APART
    profile.is_cut_short = bool(free.failed)
    return profile


def is_twin(candidate: Side, baseline: Side, pairs: Mapping[str, str], step: Step) -> bool:
    """Whether the baseline has this very step, on the same values and the same kernels."""
    if not (
        candidate.target.has_kernels_of(baseline.target) and is_wired_alike(candidate, baseline, pairs, step)
    ):
        return False
    other = baseline.index.producers[pairs[step.writes[0]]]
    is_same = candidate.digests.step(step) == baseline.digests.step(other)
    return is_same and _input_types(candidate, step) == _input_types(baseline, other)


def is_wired_alike(candidate: Side, baseline: Side, pairs: Mapping[str, str], step: Step) -> bool:
    """Whether one step of the baseline reads and writes the counterparts of this step's values."""

    def names(side: Side, one: Step) -> list[str]:
        listed = (*one.node.input, *one.reads, *one.writes)
        return [name for name in listed if name and name not in side.index.weights]

    other = baseline.index.producers.get(pairs.get(step.writes[0], ""))
    return other is not None and [pairs.get(name) for name in names(candidate, step)] == names(
        baseline, other
    )


def _input_types(side: Side, step: Step) -> list[object]:
    return [getattr(side.inputs[name], "dtype", None) for name in step.reads if name in side.inputs]


class _Expectations:
    """The baseline's values. It runs only as far ahead as it has to."""

    def __init__(self, baseline: Side, pairs: Mapping[str, str]) -> None:
        self._pairs, self._wanted = pairs, Counter(pairs.values())
        self._stretches = iter(Walk(baseline))
        self._ready: dict[str, Value] = {}

    def of(self, names: list[str]) -> dict[str, Value]:
        found = {}
        for name in names:
            theirs = self._pairs[name]
            while theirs not in self._ready and (results := next(self._stretches, None)) is not None:
                self._ready |= {one: value for one, value in results.items() if self._wanted[one]}
            if theirs in self._ready:
                self._wanted[theirs] -= 1
                found[name] = self._ready[theirs] if self._wanted[theirs] else self._ready.pop(theirs)
        return found
