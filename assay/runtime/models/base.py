"""The one interface through which a check runs a model."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np

from assay.formats.values import Example, Outputs, Value
from assay.runtime.target import Target

InputTypes = Mapping[str, np.dtype[Any] | None]


@dataclass(frozen=True)
class Privacy:
    """Which values of one call stay out of the store."""

    everything: bool = False
    inputs: frozenset[str] = frozenset()
    """Those that stand in for a weight."""
    outputs: frozenset[str] = frozenset()
    """Those that hold private values whoever has the inputs, and their references."""
    stated: Mapping[str, float] = field(default_factory=dict)
    """The user's rtol and atol, which a sketch is made to suit."""
    sketched: bool = False
    """The outputs hold no weight, but together with others they would let one be worked out."""

    def among(self, outputs: Iterable[str]) -> frozenset[str]:
        """The private ones of these outputs."""
        return frozenset(outputs) if self.everything else self.outputs


class Model(Protocol):
    """A model on one target. It is sent to the sandbox before any use, and loads nothing until it has to."""

    target: Target

    def examples(self) -> Iterable[Example]:
        """Its samples, or else made-up inputs; and then the probes that it was given."""

    def samples(self, warnings: list[str]) -> Iterable[Example] | None:
        """The inputs of the samples beside it, if any, whether or not their references fit."""

    def load(self, example: Example | None = None) -> None:
        """Get ready for a call like that example, with the random numbers at their start."""

    def draw(self, example: Example) -> Outputs:
        """Run an example with the next random numbers."""

    def run(self, example: Example) -> Outputs:
        """The same outputs for the same example, whatever ran before it."""
        self.load(example)
        return self.draw(example)

    def release(self) -> None:
        """Give back the memory of what is loaded."""

    def on(self, target: Target) -> Self:
        """The same model, to be loaded afresh. This one is released, since two would double the memory."""

    def seeded_alike(self, other: "Model") -> tuple["Model", "Model"] | None:
        """Copies of two random models that draw the same numbers, if there can be such."""
        return None

    def input_types(self, example: Example | None = None) -> InputTypes:
        """The inputs that a call like that example needs, in order, with the element type of each tensor."""

    def has_shape_for(self, name: str, value: Value) -> bool:
        """Whether that input's declared shape allows the value."""
        return True

    def has_shapes_for(self, example: Example) -> bool:
        return all(self.has_shape_for(name, value) for name, value in example.inputs.items())

    @property
    def optional_inputs(self) -> Collection[str]:
        return ()

    def graph_name(self, port: str, example: Example) -> str:
        """What the ONNX graph behind an input or an output calls it."""
        return port

    @property
    def precision(self) -> set[str]:
        """The ways in which it computes with fewer bits than 32."""

    @property
    def random_operators(self) -> Collection[str]:
        """Complete only after a run."""

    @property
    def is_steady(self) -> bool:
        """Whether it is known, before any run, to draw no random numbers."""
        return False

    def privacy(self, example: Example, outputs: Outputs) -> Privacy:
        """For the example that ran last."""

    def banned_share(self, example: Example, output: str) -> float:
        """The most of that output that the model sets to minus infinity on purpose."""

    def as_onnx(self, example: Example, scratch: Path) -> tuple[Path, Example]:
        """An ONNX file that computes that example, and the example by that file's names."""
