"""A model as later stages see it, whatever its format: it has examples, and runs them."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import onnx

from assay.fidelity.judge import BannedShare, Outputs, Randomness
from assay.fidelity.privacy import Privacy
from assay.formats.onnx_file import OnnxModel, read_structure
from assay.formats.origins.models import OnnxOrigins
from assay.formats.values import Example
from assay.runtime.engines import Session, load
from assay.runtime.inputs.examples import made_up_example, sample_examples
from assay.runtime.randomness import random_operators
from assay.runtime.target import Target
from assay.settings import Settings
from assay.tasks.convert.drafts import Draft, draft_of, has_private_data
from assay.tasks.convert.onnx_form import onnx_checkout
from assay.tasks.records import Case, Job


class Subject(Protocol):
    """It is sent to the sandbox before any use, and loads nothing until it has to."""

    def examples(self) -> Iterable[Example]: ...

    def run(self, example: Example) -> Outputs:
        """The same outputs for the same example, whatever ran before it."""

    def input_types(self, example: Example | None = None) -> Mapping[str, np.dtype[Any] | None]:
        """The inputs that a call like that example needs, in order, with the element type of each tensor."""

    def privacy(self, example: Example, outputs: Outputs) -> Privacy:
        """What the store must not have of that call."""

    def banned(self, example: Example) -> BannedShare: ...

    def on(self, target: Target) -> "Subject":
        """The same model, to be loaded afresh."""


@dataclass
class OnnxSubject:
    path: Path
    case: Case
    draft: Draft | None
    settings: Settings
    target: Target
    _session: Session | None = None
    _is_fresh: bool = True

    @cached_property
    def model(self) -> OnnxModel:
        return read_structure(self.path)

    def examples(self) -> Iterable[Example]:
        found, uses = self.case.found, self.case.uses
        if any(use.inputs for use in uses):
            return sample_examples(self.model, found, uses, self.settings.for_model(found.id))
        return [(self.draft and self.draft.made_up()) or made_up_example(self.model, found.id, self.settings)]

    def load(self) -> Session:
        """A session's random operators carry on from run to run. Only a new one starts from the seed."""
        if self._session is None or (not self._is_fresh and self._random_operators):
            self._session = None  # Two at once would double the memory.
            self._session, self._is_fresh = load(self.path, self.target), True
        return self._session

    def run(self, example: Example) -> Outputs:
        self.load()
        return self.draw(example)

    def draw(self, example: Example) -> Outputs:
        """Run the session as it is, wherever its random operators have got to."""
        session, self._is_fresh = self._session or self.load(), False
        return session.run(example.inputs, private=self.is_private(example))

    def randomness(self, example: Example) -> Randomness | None:
        operators = self._random_operators
        return Randomness(operators, partial(self.draw, example)) if operators else None

    def is_private(self, example: Example) -> bool:
        return example.private or not self.settings.publish_samples

    def privacy(self, example: Example, outputs: Outputs) -> Privacy:
        stated = self.settings.for_model(self.case.found.id).stated_closeness
        if self.settings.publish_weights:
            return Privacy(self.is_private(example), stated=stated)
        weights = self._origins.weight_inputs(example), self._origins.holding_weights(example, outputs)
        return Privacy(self.is_private(example), *weights, stated)

    def banned(self, example: Example) -> BannedShare:
        return partial(self._origins.banned_share, example)

    def input_types(self, example: Example | None = None) -> Mapping[str, np.dtype[Any] | None]:
        elements = {one.name: one.type.tensor_type.elem_type for one in self.model.required_inputs}
        return {
            name: onnx.helper.tensor_dtype_to_np_dtype(kind) if kind else None
            for name, kind in elements.items()
        }

    def on(self, target: Target) -> "OnnxSubject":
        self._session = None
        return OnnxSubject(self.path, self.case, self.draft, self.settings, target)

    @cached_property
    def _origins(self) -> OnnxOrigins:
        return OnnxOrigins(self.model)

    @cached_property
    def _random_operators(self) -> str:
        return ", ".join(random_operators(self.model.proto))


@contextmanager
def onnx_subject(job: Job, case: Case) -> Iterator[OnnxSubject]:
    with ExitStack() as stack:
        path = stack.enter_context(onnx_checkout(job, case.found))
        needs_made_up = case.converted and not any(use.inputs for use in case.uses)
        draft = stack.enter_context(draft_of(job, case)) if needs_made_up else None
        settings = job.settings
        if settings.publish_weights and has_private_data(job, case, path):
            settings = replace(settings, publish_weights=False)
        yield OnnxSubject(path, Case(case.found, uses=case.uses), draft, settings, job.target)
