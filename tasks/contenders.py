"""What comparing two models needs to know of each, whatever its format. This happens in the sandbox."""

from collections.abc import Iterable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from assay.errors import InvalidModelError
from assay.fidelity.judge import Outputs
from assay.fidelity.locate.alignment import paired_names
from assay.fidelity.locate.precision import HALF, QUANTIZED, narrow_forms, narrow_forms_named
from assay.fidelity.locate.search import side_of
from assay.fidelity.locate.stepwise import Side
from assay.formats.onnx_export import export_onnx
from assay.formats.onnx_file import OnnxModel
from assay.formats.values import Example, Value
from assay.onnx_walk import SEEDED
from assay.protocol.model.bodies import GraphBody
from assay.runtime.engines import load_edited
from assay.runtime.inputs.examples import choose_samples
from assay.runtime.inputs.generators import generate
from assay.runtime.models.bundle import BundleSubject
from assay.runtime.models.onnx import OnnxSubject, Subject
from assay.runtime.randomness import random_operators, seed_random_operators
from assay.runtime.target import Target
from assay.tasks.baseline_trial import fitted
from assay.tasks.records import Claim


@dataclass
class OnnxContender:
    subject: OnnxSubject

    def samples(self, warnings: list[str]) -> Iterable[Example] | None:
        """None when no sample lies beside it. References play no part, so they need not fit."""
        subject, found = self.subject, self.subject.case.found
        uses = choose_samples(subject.model, replace(found, claim=Claim.BORROWER))
        if found.claim is not Claim.OWNER:
            warnings += (
                f"{found.id} does not take {use.samples.name}. {use.misfit}" for use in uses if use.misfit
            )
        elif misfit := next((use.misfit for use in uses if use.misfit), None):
            raise InvalidModelError(misfit)
        subject.case = replace(subject.case, uses=uses)
        return subject.examples() if any(use.inputs for use in uses) else None

    def load(self) -> None:
        self.subject.model.verify_data_files()
        if not self._seeded:
            self.subject.load()

    def draws(self, example: Example) -> Iterator[Outputs]:
        """Its outputs, and then the same again with the next random numbers each time."""
        if not self._seeded:
            yield self.subject.run(example)
            while True:
                yield self.subject.draw(example)
        model = self._seeded
        session = load_edited(model, deepcopy(model.proto), self.subject.target)
        while True:
            yield session.run(example.inputs, private=self.subject.is_private(example))

    def randomness(self) -> object:
        """Equal for two models that draw the same numbers, and false for one that draws none."""
        operators = random_operators(self.subject.model.proto)
        if self._seeded and SEEDED.issuperset(operators):
            return self.subject.target.device, seed_random_operators(self._seeded)
        return operators and object()

    def narrow_forms(self) -> set[str]:
        return narrow_forms(self.subject.model.proto)

    def graph_name(self, port: str, example: Example) -> str:
        return port

    def optional_inputs(self) -> list[str]:
        return [one.name for one in self.subject.model.proto.graph.input]

    def side(self, example: Example, scratch: Path) -> Side:
        return side_of(self.subject.path, example.inputs, self.subject.target)

    @cached_property
    def _seeded(self) -> OnnxModel | None:
        model = self.subject.model
        if SEEDED.isdisjoint(random_operators(model.proto)):
            return None
        seed_random_operators(model := deepcopy(model))
        return model


@dataclass
class BundleContender:
    subject: BundleSubject

    def samples(self, warnings: list[str]) -> Iterable[Example] | None:
        return (self.subject.load(name).example for name in self.subject.names)

    def load(self) -> None:
        self.subject.input_types()

    def draws(self, example: Example) -> Iterator[Outputs]:
        loaded = self.subject.load(self.subject.counterpart(example))
        call = replace(loaded.call, private=loaded.call.private or example.private)
        while True:
            yield self.subject.program.call(loaded.stated.entrypoint, example.inputs, call)

    def randomness(self) -> object:
        """After a run. No other model is known to draw what a bundle does."""
        return self.subject.program.random_operators and object()

    def narrow_forms(self) -> set[str]:
        request = self.subject.program.workload.request
        forms = narrow_forms_named(request.operators)
        for function in request.functions.values():
            if function.quantization.weights or function.quantization.values:
                forms.add(QUANTIZED)
            types = [port.type for port in function.weights.values()]
            if "float16" in str([*types, *(port.type for port in function.inputs.values())]):
                forms.add(HALF)
        return forms

    def graph_name(self, port: str, example: Example) -> str:
        """A port's name is an identifier, and the ONNX value behind it may be called anything."""
        body = self.subject.function_of(self.subject.counterpart(example)).body
        return {**body.inputs, **body.outputs}.get(port, port) if isinstance(body, GraphBody) else port

    def optional_inputs(self) -> list[str]:
        return []

    def side(self, example: Example, scratch: Path) -> Side:
        path, bundle = scratch / "model.onnx", self.subject.program.workload.bundle
        scratch.mkdir(parents=True)
        export_onnx(bundle, path, example=self.subject.counterpart(example), generate=generate)
        inputs = {self.graph_name(port, example): value for port, value in example.inputs.items()}
        return side_of(path, inputs, self.subject.target)


Contender = OnnxContender | BundleContender


def contender_of(subject: Subject) -> Contender:
    if isinstance(subject, OnnxSubject):
        return OnnxContender(subject)
    assert isinstance(subject, BundleSubject)
    return BundleContender(subject)


def moved(contender: Contender, target: Target) -> Contender:
    """The same model, to be loaded afresh."""
    return contender_of(contender.subject.on(target))


def renamed(
    values: Mapping[str, Value], owner: Contender, names: Iterable[str], other: Contender, example: Example
) -> dict[str, Value]:
    """One model's inputs or outputs under the other's `names`. Those with no counterpart keep their own."""
    theirs = {name if name in values else other.graph_name(name, example): name for name in names}
    ours = {name if name in theirs else owner.graph_name(name, example): name for name in values}
    pairs = paired_names(list(ours), list(theirs))
    return {theirs[pairs[key]] if key in pairs else name: values[name] for key, name in ours.items()}


def lent(example: Example, owner: Contender, other: Contender) -> Example:
    """One model's example for the other. Raises `MissingValueError` if that needs an input more."""
    if owner is other:
        return example
    inputs = renamed(example.inputs, owner, other.subject.input_types(example), other, example)
    needed = fitted(replace(example, inputs=inputs), other.subject)
    optional = {name: inputs[name] for name in other.optional_inputs() if name in inputs}
    return replace(needed, inputs={**optional, **needed.inputs})
