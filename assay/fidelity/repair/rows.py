"""The rows of a data set, of which a search sees some and the others verify its result."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from assay.fidelity.evaluation.estimates import evaluation_of
from assay.fidelity.evaluation.feeding import Batch, Feeder, alike_rows
from assay.fidelity.evaluation.functions import scored_by
from assay.fidelity.evaluation.plans import Plan
from assay.fidelity.evaluation.running import Runner, tally_of
from assay.fidelity.evaluation.scores import scores_of
from assay.fidelity.evaluation.tallies import Tally
from assay.fidelity.results import Evaluation
from assay.fidelity.side_by_side import Call, Role
from assay.formats.data_sets.files import DataFile
from assay.formats.values import Array
from assay.runtime.models.onnx import OnnxFile

# Its multiples spread evenly, so rows that are sorted or that take turns fall on both sides.
_GOLDEN = 0.6180339887498949


@dataclass(frozen=True)
class Rows:
    data: DataFile
    plan: Plan
    owner: Role
    """The model whose names the plan has."""
    unseen_share: float = 0.5
    shown: frozenset[int] = frozenset()
    """Rows that the search sees whatever that share is."""

    def is_seen(self, rows: Array) -> Array:
        return np.asarray((rows * _GOLDEN % 1 < 1 - self.unseen_share) | np.isin(rows, list(self.shown)))

    def count(self, *, seen: bool) -> int:
        return int(np.count_nonzero(self.is_seen(np.arange(self.plan.rows)) == seen))

    def widened(self) -> "Rows":
        """The search also gets half of the rows that it has not seen."""
        return replace(self, unseen_share=self.unseen_share / 2)

    def showing(self, rows: Iterable[int]) -> "Rows":
        return replace(self, shown=self.shown.union(rows))

    def batches(self, *, seen: bool) -> Iterator[Batch]:
        for chunk in self.data.chunks(self.plan.columns, range(self.plan.rows), self.plan.chunk):
            for alike in alike_rows(chunk, self.plan.inputs.values()):
                if (places := np.flatnonzero(self.is_seen(alike.rows) == seen)).size:
                    yield alike.part(places)

    def calls(self, owner: OnnxFile, *, seen: bool, most: int, size: int) -> list["RowsCall"]:
        """The first `most` batches of at most `size` rows, as examples."""
        return list(islice(self.all_calls(owner, seen=seen, size=size), most))

    def all_calls(self, owner: OnnxFile, *, seen: bool, size: int) -> Iterator["RowsCall"]:
        feeder = Feeder(owner, self.plan.inputs, self.data.name)
        for alike in self.batches(seen=seen):
            for batch in _cut(alike, min(size, feeder.suitable_rows(alike))):
                yield self._call(owner, feeder, batch)

    def call_of(self, owner: OnnxFile, row: int) -> Call:
        chunk = next(self.data.chunks(self.plan.columns, range(row, row + 1), 1))
        batch = next(alike_rows(chunk, self.plan.inputs.values()))
        return self._call(owner, Feeder(owner, self.plan.inputs, self.data.name), batch)

    def tally(self, models: Mapping[Role, OnnxFile], *, seen: bool) -> Tally:
        runner, tally = Runner(models, self.owner, self.data.name, self.plan), Tally()
        for alike in self.batches(seen=seen):
            for batch in _cut(alike, runner.rows_at_once(alike)):
                tally.add(self.plan, batch, scores_of(self.plan, runner.answered(batch)))
        return tally

    def as_compared(self, models: Mapping[Role, OnnxFile]) -> Evaluation:
        """Of all rows, in the batches of `assay compare`. Dynamic quantization depends on those."""
        tally = tally_of(models, self.owner, self.data, self.plan, range(self.plan.rows))
        return evaluation_of(self.data.name, self.plan, tally, baseline="baseline", is_private=False)

    def evaluation(self, *tallies: Tally) -> Evaluation | None:
        """Of those rows together. None if there are none."""
        whole = Tally()
        for tally in tallies:
            whole.merge(tally)
        if not whole.sums:
            return None
        plan = replace(self.plan, rows=int(whole.sums["rows"].sum()))
        if plan.function:
            whole = Tally(sums=whole.sums | scored_by(plan.function, whole.kept, ["baseline", "candidate"]))
        return evaluation_of(self.data.name, plan, whole, baseline="baseline", is_private=False)

    def _call(self, owner: OnnxFile, feeder: Feeder, batch: Batch) -> "RowsCall":
        first, *others = rows = batch.rows.tolist()
        name = f"{self.data.name}, row {first:,}" + f" and {len(others):,} more" * bool(others)
        example = owner.described(replace(feeder.example(batch), name=name))
        return RowsCall(name, example, self.owner, data=self.data.name, rows=frozenset(rows))


@dataclass(frozen=True, kw_only=True)
class RowsCall(Call):
    data: str
    rows: frozenset[int]


def _cut(batch: Batch, size: int) -> Iterator[Batch]:
    return (batch.part(slice(at, at + size)) for at in range(0, len(batch.rows), size))
