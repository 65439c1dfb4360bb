"""A bundle as a `Model`."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from assay.errors import AssayError, MissingValueError
from assay.formats.onnx_export import export_onnx
from assay.formats.values import Example, Outputs
from assay.protocol.bundle import read_bundle
from assay.protocol.file_bytes import Lookup
from assay.protocol.model.bodies import GraphBody
from assay.protocol.model.functions import Function
from assay.runtime.inputs.generators import generate
from assay.runtime.models.base import InputTypes, Model, Privacy
from assay.runtime.models.precision import narrow_forms_of_request
from assay.runtime.models.program import open_program
from assay.runtime.target import Target
from assay.runtime.workloads.examples import BundleExample, load_example
from assay.runtime.workloads.origins import BundleOrigins
from assay.runtime.workloads.program import Program
from assay.settings import Settings


@dataclass
class BundleModel(Model):
    request_file: Path
    lookup: Lookup | None
    downloads: Path
    settings: Settings
    target: Target
    model_id: str
    _loaded: BundleExample | None = field(default=None, init=False)
    _origins: tuple[object, BundleOrigins] | None = field(default=None, init=False)

    @cached_property
    def program(self) -> Program:
        bundle = read_bundle(self.request_file)
        return open_program(bundle, self.lookup, self.settings, self.target, self.downloads)

    @property
    def names(self) -> list[str]:
        """Of its examples."""
        if names := sorted(self.program.workload.request.examples):
            return names
        raise MissingValueError('The bundle has nothing to run. Add an entry to its "examples".')

    def load_named(self, name: str) -> BundleExample:
        if self.program.random_operators:
            self.program.forget()  # Only a new session starts from the seed.
        self._loaded = None  # Two examples at once would double the memory.
        loaded = load_example(self.program, name)
        private = loaded.call.private or not self.settings.publish_samples
        self._loaded = replace(loaded, call=replace(loaded.call, private=private))
        return self._loaded

    def examples(self) -> Iterator[Example]:
        for name in self.names:
            with suppress(AssayError):  # The check against references has reported that.
                yield self.load_named(name).example

    def samples(self, warnings: list[str]) -> Iterator[Example]:
        return (self.load_named(name).example for name in self.names)

    def load(self, example: Example | None = None) -> None:
        self.load_named(self._counterpart(example))

    def draw(self, example: Example) -> Outputs:
        loaded = self._loaded_for(example)
        if loaded.example is example:  # Only its own values are held to all that the example states.
            return loaded.run()
        call = replace(loaded.call, private=loaded.call.private or example.private)
        return self.program.call(loaded.stated.entrypoint, example.inputs, call)

    def release(self) -> None:
        self._loaded = None
        if "program" in vars(self):
            self.program.forget()

    def on(self, target: Target) -> Self:
        self.release()
        return replace(self, target=target)

    def input_types(self, example: Example | None = None) -> InputTypes:
        inputs = self._loaded_for(example).example.inputs
        return {
            name: value.dtype if isinstance(value, np.ndarray) else None for name, value in inputs.items()
        }

    def graph_name(self, port: str, example: Example) -> str:
        body = self._function_of(self._counterpart(example)).body
        return {**body.inputs, **body.outputs}.get(port, port) if isinstance(body, GraphBody) else port

    @property
    def precision(self) -> set[str]:
        return narrow_forms_of_request(self.program.workload.request)

    @property
    def random_operators(self) -> list[str]:
        return sorted(self.program.random_operators)

    def privacy(self, example: Example, outputs: Outputs) -> Privacy:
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

    def banned_share(self, example: Example, output: str) -> float:
        return self._origins_of(self._loaded_for(example)).banned_share(example, output)

    def as_onnx(self, example: Example, scratch: Path) -> tuple[Path, Example]:
        path, name = scratch / "model.onnx", self._counterpart(example)
        scratch.mkdir(parents=True, exist_ok=True)
        export_onnx(self.program.workload.bundle, path, example=name, generate=generate)
        body = self._function_of(name).body
        assert isinstance(body, GraphBody)  # Nothing else exports.
        return path, replace(
            example,
            inputs={body.graph_input(port): value for port, value in example.inputs.items()},
            references={body.graph_output(port): value for port, value in example.references.items()},
            private=example.private or self._loaded_for(example).call.private,
        )

    def _counterpart(self, example: Example | None) -> str:
        """The example whose entrypoint and weights serve that one, which may be another model's."""
        if example is None or example.name in self.names:
            return example.name if example else self.names[0]
        return min(
            self.names, key=lambda name: len(example.inputs.keys() ^ self._function_of(name).inputs.keys())
        )

    def _loaded_for(self, example: Example | None) -> BundleExample:
        name = self._counterpart(example)
        return self._loaded if self._loaded and self._loaded.example.name == name else self.load_named(name)

    def _function_of(self, name: str) -> Function:
        request = self.program.workload.request
        return request.functions[request.entrypoints[request.examples[name].entrypoint].function]

    def _origins_of(self, loaded: BundleExample) -> BundleOrigins:
        """Examples that share their weights share the work of reading them."""
        entrypoint, weights = loaded.stated.entrypoint, loaded.call.weights
        key = entrypoint, weights.group, [bound.key for bound in weights.bound.values()]
        if self._origins is None or self._origins[0] != key:
            public = self.settings.publish_weights
            self._origins = key, BundleOrigins(self.program, entrypoint, weights, public_attributes=public)
        return self._origins[1]
