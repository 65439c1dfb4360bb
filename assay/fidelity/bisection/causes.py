"""Explain a difference between two releases: by an optimization, by a node, and by a small model."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from assay.errors import AssayError
from assay.fidelity.bisection.reproducer import Case
from assay.fidelity.bisection.searches import fewest_that_mend
from assay.fidelity.checks.release import difference_between
from assay.fidelity.locate.rewriting import save_model
from assay.fidelity.locate.search import locate
from assay.fidelity.locate.stepwise import Side, Walk
from assay.fidelity.locate.subgraphs import piece_of
from assay.fidelity.results import Located
from assay.formats.onnx_file import open_model
from assay.formats.values import Example, Value
from assay.outside_faults import raise_if_outside_fault
from assay.runtime.engines.ort.optimizations import optimizations_of
from assay.runtime.models.onnx import OnnxFile
from assay.runtime.target import Target

# How many nodes deep the parts are that are tried, before the whole model.
_DEPTHS = (1, 2, 3, 4, 8, 16)


@dataclass(frozen=True)
class Dispute:
    """An ONNX file and one example, on which two releases disagree."""

    path: Path
    example: Example
    same: Target
    changed: Target
    stated: Mapping[str, float] = field(default_factory=dict)

    def stands(self) -> bool:
        model = OnnxFile(self.path, self.same)
        return difference_between(model, self.same, self.changed, self.stated, [self.example]) is not None

    def without(self, optimizations: Sequence[str] | None) -> "Dispute":
        """On both sides, since a release can also change outputs by mending one. None is all of them."""
        same, changed = (
            replace(one, optimizer="off")
            if optimizations is None
            else replace(one, disabled_optimizations=(*optimizations,))
            for one in (self.same, self.changed)
        )
        return replace(self, same=same, changed=changed)

    def side(self, target: Target) -> Side:
        return Side.of(open_model(self.path), self.example.inputs, target)


def optimizations_behind(dispute: Dispute) -> list[str] | None:
    """None if the two differ with the optimizer off too. Empty if no named ones account for it."""
    if dispute.without(None).stands():
        return None
    names = (name for one in (dispute.changed, dispute.same) for name in optimizations_of(dispute.path, one))
    return fewest_that_mend(list(dict.fromkeys(names)), lambda some: not dispute.without(some).stands())


def node_behind(dispute: Dispute, scratch: Path) -> Located | None:
    return locate(dispute.side(dispute.same), dispute.side(dispute.changed), scratch, outputs_differ=True)


def smallest_case(dispute: Dispute, located: Located | None, scratch: Path) -> Case:
    """The fewest nodes before the located one, as the file has them, on which the two still disagree."""
    scratch.mkdir(parents=True)
    try:
        parts = _parts(dispute, located, scratch) if located else ()
        dispute = next(filter(Dispute.stands, parts), dispute)
    except AssayError as error:  # The whole model still shows it.
        raise_if_outside_fault(error)
    outputs = OnnxFile(dispute.path, dispute.same).run(dispute.example)
    return Case(open_model(dispute.path), dispute.example.inputs, outputs)


def _parts(dispute: Dispute, located: Located, scratch: Path) -> Iterator[Dispute]:
    index = (side := dispute.side(dispute.same)).index
    named = (step.writes[0] for step in index.steps if step.label == located.node)
    if (value := located.output if located.output in index.producers else next(named, None)) is None:
        return
    last, cuts = index.producers[value].depth, []
    for depth in (one for one in _DEPTHS if one <= last):
        known = {name for name, step in index.producers.items() if 0 < step.depth <= last - depth}
        steps = index.steps_for([value], known)
        given = (name for step in steps for name in step.reads if name in known or name in side.inputs)
        cuts.append((depth, steps, list(dict.fromkeys(given))))
    values: dict[str, Value] = dict(side.inputs)
    wanted = {name for *_, reads in cuts for name in reads}
    for results in Walk(side):
        values |= {name: one for name, one in results.items() if name in wanted}
        if wanted <= values.keys():
            break
    for depth, steps, reads in (cut for cut in cuts if values.keys() >= set(cut[2])):
        feeds = {name: values[name] for name in reads}
        # Many an optimization applies only where shapes are known.
        piece = piece_of(index, steps, feeds, [value], shaped=True)
        save_model(index.model, piece, path := scratch / f"{depth}.onnx")
        yield replace(dispute, path=path, example=Example(dispute.example.name, feeds))
