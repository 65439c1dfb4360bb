"""A bundle as a `Subject`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from assay.errors import AssayError, MissingValueError
from assay.fidelity.judge import BannedShare, Outputs
from assay.fidelity.privacy import Privacy
from assay.formats.values import Example
from assay.protocol.bundle import read_bundle
from assay.protocol.model.functions import Function
from assay.runtime.models.program import open_program
from assay.runtime.target import Target
from assay.runtime.workloads.examples import BundleExample, load_example
from assay.runtime.workloads.origins import BundleOrigins
from assay.runtime.workloads.program import Program
from assay.settings import Settings
from assay.tasks.convert.drafts import WrittenBundle, written_bundle
from assay.tasks.records import Case, Job
from assay.tasks.worker.workspace import workspace_of


@dataclass
class BundleSubject:
    bundle: WrittenBundle
    scratch: Path
    settings: Settings
    target: Target
    model_id: str
    _loaded: BundleExample | None = field(default=None, init=False)
    _origins: tuple[object, BundleOrigins] | None = field(default=None, init=False)

    @cached_property
    def program(self) -> Program:
        bundle = read_bundle(self.bundle.request_file)
        return open_program(bundle, self.bundle.lookup, self.settings, self.target, self.scratch)

    @property
    def names(self) -> list[str]:
        if names := sorted(self.program.workload.request.examples):
            return names
        raise MissingValueError('The bundle has nothing to run. Add an entry to its "examples".')

    def load(self, name: str) -> BundleExample:
        if self.program.random_operators:
            self.program.forget()  # Only a new session starts from the seed.
        self._loaded = None  # Two examples at once would double the memory.
        loaded = self._loaded = load_example(self.program, name)
        return (
            loaded
            if self.settings.publish_samples
            else replace(loaded, call=replace(loaded.call, private=True))
        )

    def examples(self) -> Iterator[Example]:
        for name in self.names:
            with suppress(AssayError):  # Its trial has reported that.
                yield self.load(name).example

    def counterpart(self, example: Example | None) -> str:
        """The example whose entrypoint and weights serve that one, which may be another model's."""
        if example is None or example.name in self.names:
            return example.name if example else self.names[0]
        return min(
            self.names, key=lambda name: len(example.inputs.keys() ^ self.function_of(name).inputs.keys())
        )

    def function_of(self, name: str) -> Function:
        request = self.program.workload.request
        return request.functions[request.entrypoints[request.examples[name].entrypoint].function]

    def run(self, example: Example) -> Outputs:
        loaded = self.load(self.counterpart(example))
        return self.program.call(loaded.stated.entrypoint, example.inputs, loaded.call)

    def input_types(self, example: Example | None = None) -> Mapping[str, np.dtype[Any] | None]:
        inputs = self.load(self.counterpart(example)).example.inputs
        return {
            name: value.dtype if isinstance(value, np.ndarray) else None for name, value in inputs.items()
        }

    def privacy(self, example: Example, outputs: Outputs) -> Privacy:
        """For the example that was loaded or run last."""
        private: set[str] = set()
        if self._loaded and self._loaded.has_private_references:
            private = {*outputs, *example.references}
        elif self._loaded:
            private = {*self._origins_of(self._loaded).holding_weights(example, outputs)}
        return Privacy(
            everything=example.private or not self.settings.publish_samples,
            outputs=frozenset(private),
            stated=self.settings.for_model(self.model_id).stated_closeness,
        )

    def banned(self, example: Example) -> BannedShare:
        def share(output: str) -> float:
            return self._origins_of(self._loaded or self.load(self.counterpart(example))).banned_share(
                example, output
            )

        return share

    def _origins_of(self, loaded: BundleExample) -> BundleOrigins:
        """Examples that share their weights share the work of reading them."""
        entrypoint, weights = loaded.stated.entrypoint, loaded.call.weights
        key = entrypoint, weights.group, [bound.key for bound in weights.bound.values()]
        if self._origins is None or self._origins[0] != key:
            self._origins = (
                key,
                BundleOrigins(
                    self.program, entrypoint, weights, public_attributes=self.settings.publish_weights
                ),
            )
        return self._origins[1]

    def on(self, target: Target) -> "BundleSubject":
        self.program.forget()
        return replace(self, target=target)


@contextmanager
def bundle_subject(job: Job, case: Case) -> Iterator[BundleSubject]:
    downloads = workspace_of(job.run_id).folder(("fetched", case.found.id), lambda _: None, 0)
    with written_bundle(job, case) as bundle, downloads as scratch:
        yield BundleSubject(bundle, scratch, job.settings, job.target, case.found.id)
