"""Locate: first in the graphs as they are written, and then in what the optimizer makes of them."""

from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path

from assay.errors import AssayError
from assay.fidelity.locate.alignment import align, has_same_wiring
from assay.fidelity.locate.blame import Blame
from assay.fidelity.locate.findings import record_of
from assay.fidelity.locate.profile import is_twin, profile_of
from assay.fidelity.locate.reproducer import write_reproducer
from assay.fidelity.locate.rewriting import optimized, with_floats_shown
from assay.fidelity.locate.stepwise import Side
from assay.fidelity.results import Against, Located
from assay.runtime.engines import load_edited


def locate(
    baseline: Side,
    candidate: Side,
    scratch: Path,
    *,
    outputs_differ: bool,
    against: Against = "baseline",
    reproducer: Path | None = None,
) -> Located | None:
    """None when the two compute the same, to within rounding. `scratch` takes optimized copies."""
    blames = []
    for sides in _forms(baseline, candidate, scratch, outputs_differ):
        blames.append(_blame(*sides))
        if blames[-1] and blames[-1].verdict(amplifiers=False):
            break
    for blame in filter(None, reversed(blames)):
        if found := blame.verdict(amplifiers=outputs_differ):
            located = record_of(blame, *found, against, candidate)
            if reproducer:
                write_reproducer(blame, found[1], located.message, reproducer)
            return located
    return None


def _forms(
    baseline: Side, candidate: Side, scratch: Path, outputs_differ: bool
) -> Iterator[tuple[Side, Side]]:
    yield baseline, candidate
    if outputs_differ and {baseline.target.optimizer, candidate.target.optimizer} != {"off"}:
        yield optimized(baseline, scratch / "baseline"), optimized(candidate, scratch / "candidate")


def _blame(baseline: Side, candidate: Side) -> Blame | None:
    if not has_same_wiring(candidate.index, baseline.index):
        baseline, candidate = _with_floats_shown(baseline), _with_floats_shown(candidate)
    pairs = align(candidate, baseline)
    if all(is_twin(candidate, baseline, pairs, step) for step in candidate.index.steps):
        return None
    profile = profile_of(candidate, baseline, pairs)
    # A node with no kernel is no fault if the optimizer removes it, but then this form shows nothing.
    return None if profile.is_cut_short and _runs(candidate) else Blame(candidate, baseline, pairs, profile)


def _runs(side: Side) -> bool:
    model = side.index.model
    try:
        load_edited(model, deepcopy(model.proto), side.target).run(side.inputs, private=True)
    except AssayError:
        return False
    return True


def _with_floats_shown(side: Side) -> Side:
    model = with_floats_shown(side.index.model)
    return side if model is side.index.model else Side.of(model, side.inputs, side.target)
