"""The inputs of a repair, divided into those that the search sees and those that verify its result."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from assay.errors import InvalidModelError, RunError, UnsupportedModelError
from assay.fidelity.checks.candidate import calls_of, of_side, probes_of
from assay.fidelity.evaluation.plans import FIRST_ROWS
from assay.fidelity.metrics.tensors import nonfinite_fraction
from assay.fidelity.ports import example_for
from assay.fidelity.probe_limits import Chosen
from assay.fidelity.repair.rows import Rows, RowsCall
from assay.fidelity.results import Verdict
from assay.fidelity.rounding.records import is_comparable
from assay.fidelity.side_by_side import Call, Compared, Role
from assay.formats.values import PROBE, Example
from assay.protocol.seeds import derive_seed
from assay.runtime.models.onnx import OnnxFile

Models = dict[Role, OnnxFile]

_MOST_PIECES = 4
_OTHER_DRAWS = 7
# A limit on outputs is first applied to this many batches of rows on each side, of that size.
_BATCHES, _BATCH_ROWS = 4, 64
# The models are loaded again for each group of the other batches, which is in memory as a whole.
_GROUP_BATCHES, _GROUP_NUMBERS = 64, 2**24
_ROWS_FOR_LAYERS = 8
# Each rounding is carried to the outputs separately, so that is done on few rows.
_STUDIED_TOKENS, _STUDIED_NUMBERS, _LEAST_ROWS_OF_TOKENS, _MOST_STUDIED_ROWS = 2**8, 2**19, 2, 64


@dataclass(frozen=True)
class Inputs:
    seen: tuple[Call, ...]
    unseen: tuple[Call, ...]
    probes: tuple[Call, ...]
    """The search sees none of these either."""
    as_compared: tuple[Call, ...]
    """The examples that `assay compare` takes, where those are cut up for the search."""
    rows: tuple[Rows, ...]
    studied: tuple[Call, ...]
    """Those on which the effect of each rounding is measured."""

    @property
    def calls(self) -> tuple[Call, ...]:
        return *self.as_compared, *self.seen, *self.unseen, *self.probes

    def showing(self, labels: Collection[str]) -> "Inputs":
        """With the first of those examples among the seen ones, and so all the rows that it has."""
        hidden = (*self.unseen, *self.probes, *self.as_compared)
        if (call := next((one for one in hidden if one.label in labels), None)) is None:
            return self
        moved, rows = [call], self.rows
        if isinstance(call, RowsCall):
            rows = tuple(one.showing(call.rows) if one.data.name == call.data else one for one in rows)
        elif any(one is call for one in self.as_compared):  # The unseen samples are its pieces.
            moved += (one for one in self.unseen if not isinstance(one, RowsCall))
        unseen, probes, as_compared = (
            tuple(one for one in calls if not any(one is other for other in moved))
            for calls in (self.unseen, self.probes, self.as_compared)
        )
        return Inputs((*self.seen, *moved), unseen, probes, as_compared, rows, (*self.studied, call))


def with_unseen_rows(models: Models, inputs: Inputs) -> Inputs:
    """For limits on outputs: with batches of the rows that the search has not seen by now."""
    unseen = [one for one in inputs.unseen if not isinstance(one, RowsCall)]
    for one in inputs.rows:
        unseen += one.calls(models[one.owner], seen=False, most=_BATCHES, size=_BATCH_ROWS)
    return replace(inputs, unseen=tuple(unseen))


def other_batches(models: Models, inputs: Inputs, *, seen: bool) -> Iterator[list[RowsCall]]:
    """In groups: those of one side that are not among the examples."""
    known = {(one.data, one.rows) for one in (*inputs.seen, *inputs.unseen) if isinstance(one, RowsCall)}
    group, numbers = list[RowsCall](), 0
    for rows in inputs.rows:
        for call in rows.all_calls(models[rows.owner], seen=seen, size=_BATCH_ROWS):
            if (call.data, call.rows) not in known:
                group.append(call)
                numbers += _elements(call)
            if len(group) == _GROUP_BATCHES or numbers > _GROUP_NUMBERS:
                yield group
                group, numbers = [], 0
    if group:
        yield group


def gather_inputs(
    models: Models, rows: tuple[Rows, ...], first_rows: Call | None, has_output_limits: bool, chosen: Chosen
) -> tuple[Inputs | Verdict, list[str]]:
    """With warnings. A verdict says why there are no inputs."""
    reading, warnings = Compared(), list[str]()
    for role, model in models.items():
        with reading.blaming(role):
            _ = model.precision  # It reads the file.
    own = [] if reading.problems else calls_of(dict(models), reading, warnings, first_rows)
    for verdict, side in reading.problems.items():
        return of_side(side, verdict), warnings
    probes = probes_of(dict(models), own[0], chosen, warnings) if chosen.any else []
    seen, unseen, whole = list[Call](), list[Call](), own
    if own[0].example.made_up:
        draws = [*own, *_other_draws(models["baseline"], own[0])]
        seen, unseen, whole = draws[::2], draws[1::2], []
    elif (call := own[0]) is first_rows:  # It is some of the first rows of the first data set.
        first = frozenset(range(FIRST_ROWS))
        whole = [RowsCall(call.label, call.example, call.owner, data=rows[0].data.name, rows=first)]
    else:
        pieces = own if len(own) > 1 else _pieces(models, own[0])
        seen, unseen, whole = pieces[::2], pieces[1::2], own * (len(pieces) > len(own))
        probes += _rolled(models, own[0]) if chosen.any and not unseen else ()
    studied = [fewer_rows(models, one) for one in seen[:1]]
    for one in rows:
        calls = one.calls(models[one.owner], seen=True, most=_BATCHES, size=_BATCH_ROWS)
        studied = [fewer_rows(models, max(calls, key=_elements))]
        if has_output_limits:
            seen += calls
        elif not seen:
            seen += one.calls(models[one.owner], seen=True, most=1, size=_ROWS_FOR_LAYERS)
    inputs = Inputs(tuple(seen), tuple(unseen), tuple(probes), tuple(whole), rows, tuple(studied))
    return with_unseen_rows(models, inputs) if has_output_limits else inputs, warnings


def _other_draws(baseline: OnnxFile, first: Call) -> Iterator[Call]:
    """Made-up inputs like the first, from other seeds."""
    plans = baseline.study.plans if baseline.study else {}
    for draw in range(1, _OTHER_DRAWS + 1):
        inputs = {name: plan.make(derive_seed(draw, name)) for name, plan in plans.items()}
        example = replace(first.example, name=f"{first.label} {draw + 1}", inputs=inputs)
        is_new = any(not np.array_equal(one, first.example.inputs[name]) for name, one in inputs.items())  # type: ignore[arg-type]
        if is_new and _suits(baseline, example):
            yield Call(example.name, example, first.owner)


def _pieces(models: Models, call: Call) -> list[Call]:
    """A lone sample, cut along its first axis. Where the models take no such pieces, it stays whole."""
    count = _rows_in(call.example)
    cuts = np.linspace(0, count, 1 + (_MOST_PIECES if count >= 4 * _MOST_PIECES else 2), dtype=int).tolist()
    pieces = [_part(call, start, end) for start, end in pairwise(cuts)]
    return pieces if count > 1 and all(_is_taken(models, one) for one in pieces) else [call]


def _rolled(models: Models, call: Call) -> Iterator[Call]:
    """Probes within a sample's own range, for a model whose fixed extents leave it few others."""
    floats = {name: np.asarray(one) for name, one in call.example.inputs.items() if is_comparable(one)}
    for thirds in (1, 2) if floats else ():
        rolled = {name: np.roll(one, one.size * thirds // 3 + 1) for name, one in floats.items()}
        name, inputs = f"{PROBE}{call.label}, rolled by {thirds}/3)", {**call.example.inputs, **rolled}
        example = replace(call.example, name=name, inputs=inputs, references={}, made_up=True, probe="range")
        if _is_taken(models, probe := Call(name, example, call.owner)):
            yield probe


def fewer_rows(models: Models, call: Call) -> Call:
    if (count := _rows_in(call.example)) < 2:
        return call
    largest = max((np.asarray(one) for one in call.example.inputs.values()), key=np.size)
    row = max(1, largest.size // count)
    fitting = (
        max(_LEAST_ROWS_OF_TOKENS, _STUDIED_TOKENS // row)
        if largest.dtype.kind == "i"
        else _STUDIED_NUMBERS // row
    )
    wanted = max(1, min(fitting, _MOST_STUDIED_ROWS))
    return part if wanted < count and _is_taken(models, part := _part(call, 0, wanted)) else call


def _elements(call: Call) -> int:
    return sum(one.size for one in call.example.inputs.values() if isinstance(one, np.ndarray))


def _rows_in(example: Example) -> int:
    """0 unless all its inputs are single numbers, or tensors with as many rows."""
    if not all(isinstance(one, np.ndarray) for one in example.inputs.values()):
        return 0
    counts = {len(one) for one in example.inputs.values() if isinstance(one, np.ndarray) and one.ndim}
    return counts.pop() if len(counts) == 1 else 0


def _part(call: Call, start: int, end: int) -> Call:
    inputs = {
        name: one[start:end] if isinstance(one, np.ndarray) and one.ndim else one
        for name, one in call.example.inputs.items()
    }
    name = f"{call.label}, rows {start:,} to {end - 1:,}"
    return Call(name, replace(call.example, name=name, inputs=inputs, references={}), call.owner)


def _is_taken(models: Models, call: Call) -> bool:
    examples = {role: example_for(one, call.example, models[call.owner])[0] for role, one in models.items()}
    fits = all(one and models[role].has_shapes_for(one) for role, one in examples.items())
    return fits and _suits(models["baseline"], examples["baseline"] or call.example)


def _suits(baseline: OnnxFile, example: Example) -> bool:
    try:
        outputs = baseline.run(example)
    except (InvalidModelError, RunError, UnsupportedModelError):  # The first evaluation meets it again.
        return False
    return not any(nonfinite_fraction(example.visible(name, one)) for name, one in outputs.items())
