"""An ONNX file as a `Model`."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
import onnx

from assay.errors import InvalidModelError, MissingValueError, UsageError
from assay.formats.fitting import shape_fits
from assay.formats.onnx_file import OnnxModel, open_model
from assay.formats.origins.models import OnnxOrigins
from assay.formats.origins.recent import origins_of_file
from assay.formats.values import Example, Order, Outputs, Value
from assay.onnx_walk import SEEDED
from assay.runtime.engines import Session, load, load_edited
from assay.runtime.inputs.examples import Claim, Samples, SampleUse, made_up_example, made_up_settings
from assay.runtime.inputs.given import fitted
from assay.runtime.models.base import InputTypes, Model, Privacy
from assay.runtime.models.precision import narrow_forms
from assay.runtime.models.traits import open_order, weight_count
from assay.runtime.randomness import random_operators, seed_random_operators
from assay.runtime.target import Target
from assay.settings import Settings

if TYPE_CHECKING:
    from assay.runtime.inputs.probes.study import Study

# A model with fewer might be solved from the inputs and outputs of its probes.
_SOLVABLE_WEIGHTS = 2**17
# The cached properties that are the same on every target.
_OF_THE_FILE = frozenset({"structure", "precision", "random_operators"})


@dataclass
class OnnxFile(Model):
    path: Path
    target: Target
    settings: Settings = field(default_factory=Settings)
    model_id: str = ""
    beside: Samples = field(default_factory=Samples)
    uses: tuple[SampleUse, ...] = ()
    made_up: Callable[[], Example | None] | None = None
    """Gives the example that converting the model made up, which is slow to make again."""
    probes: tuple[Example, ...] = ()
    seeded: OnnxModel | None = None
    """A copy to run, whose random operators have seeds. Accepted outputs rest on the runtime's own."""
    given: Example | None = None
    """A caller's inputs, in place of its samples."""
    read_samples: Callable[[], list[Example] | None] | None = None
    """Gives its samples as converting the model read them, if they were small enough to keep."""
    _session: Session | None = field(default=None, init=False)
    _has_drawn: bool = field(default=False, init=False)

    @cached_property
    def structure(self) -> OnnxModel:
        return open_model(self.path)

    @property
    def operators(self) -> onnx.ModelProto:
        """A model that has at least its kinds of node."""
        return self.structure.proto

    @cached_property
    def study(self) -> "Study | None":
        """What the graph says of its inputs. None if no values can be made up for them."""
        # It imports onnx-ir, which takes a while.
        from assay.runtime.inputs.probes.study import Study

        with suppress(MissingValueError, UsageError):
            settings = made_up_settings(self.structure, self.model_id, self.settings)
            study = Study(self.structure, settings, is_public=self.settings.publish_weights)
            return study if study.plans else None
        return None

    def examples(self) -> Iterable[Example]:
        if self.given:
            own = iter([fitted(self.structure, self.given)])
        elif read := self.read_samples and self.read_samples():
            own = iter(read)
        elif any(use.inputs for use in self.uses):
            own = self.beside.examples(self.structure, self.uses, self.settings.for_model(self.model_id))
        else:
            made_up = self.made_up and self.made_up()
            own = iter([made_up or made_up_example(self.structure, self.model_id, self.settings)])
        return chain(map(self.described, own), self.probes)

    def described(self, example: Example) -> Example:
        """With what of its outputs is no part of the answer: hidden positions, and the order of ties."""
        example = replace(example, order=self._order)
        if example.made_up or not _may_hide(example) or self.study is None:
            return example
        from assay.runtime.inputs.probes.masks import find_mask

        mask = find_mask(self.study)
        return replace(example, padding=mask.padding_in(example) if mask and mask.is_certain else None)

    def samples(self, warnings: list[str]) -> Iterable[Example] | None:
        if self.given:
            return self.examples()
        uses = replace(self.beside, claim=Claim.BORROWER).uses_by(self.structure)
        for use in (use for use in uses if use.misfit):
            if self.beside.claim is Claim.OWNER:
                raise InvalidModelError(use.misfit)
            warnings.append(f"{self.model_id} does not take {use.samples.name}. {use.misfit}")
        return replace(self, uses=uses).examples() if any(use.inputs for use in uses) else None

    def load(self, example: Example | None = None) -> None:
        # A session's random operators carry on from run to run. Only a new one starts from the seed.
        if self.random_operators and (self._has_drawn or (example and example.probe)):
            self.release()
        self._loaded(is_probe=bool(example and example.probe))

    def draw(self, example: Example) -> Outputs:
        session, self._has_drawn = self._loaded(), True
        return session.run(example.inputs, private=self._is_private(example))

    def release(self) -> None:
        self._session, self._has_drawn = None, False

    def on(self, target: Target) -> Self:
        self.release()
        moved = replace(self, target=target)
        vars(moved).update((name, vars(self)[name]) for name in _OF_THE_FILE & vars(self).keys())
        return moved

    def seeded_alike(self, other: Model) -> tuple[Model, Model] | None:
        if not isinstance(other, OnnxFile) or not self.target.draws_like(other.target):
            return None
        if self.is_steady or not SEEDED.issuperset([*self.random_operators, *other.random_operators]):
            return None
        ours, theirs = deepcopy(self.structure), deepcopy(other.structure)
        seeds = [seed_random_operators(model, in_file_order=True) for model in (ours, theirs)]
        return (replace(self, seeded=ours), replace(other, seeded=theirs)) if seeds[0] == seeds[1] else None

    def input_types(self, example: Example | None = None) -> InputTypes:
        elements = {one.name: one.type.tensor_type.elem_type for one in self.structure.required_inputs}
        return {
            name: onnx.helper.tensor_dtype_to_np_dtype(kind) if kind else None
            for name, kind in elements.items()
        }

    def has_shape_for(self, name: str, value: Value) -> bool:
        declared = next(one.type for one in self.structure.proto.graph.input if one.name == name)
        return not isinstance(value, np.ndarray) or shape_fits(value, declared.tensor_type)

    @property
    def optional_inputs(self) -> set[str]:
        return {one.name for one in self.structure.proto.graph.input} - self.input_types().keys()

    @cached_property
    def precision(self) -> set[str]:
        return narrow_forms(self.operators)

    @cached_property
    def random_operators(self) -> list[str]:
        return random_operators(self.operators)

    @property
    def is_steady(self) -> bool:
        return not self.random_operators

    def privacy(self, example: Example, outputs: Outputs) -> Privacy:
        stated = self.settings.for_model(self.model_id).stated_closeness
        if self.settings.publish_weights:
            return Privacy(self._is_private(example), stated=stated)
        weights = self._origins.weight_inputs(example), self._origins.holding_weights(example, outputs)
        is_telling = example.probe == "magnitude" or (bool(example.probe) and self._is_small)
        return Privacy(self._is_private(example), *weights, stated, is_telling)

    def banned_share(self, example: Example, output: str) -> float:
        return self._origins.banned_share(example, output)

    def as_onnx(self, example: Example, scratch: Path) -> tuple[Path, Example]:
        return self.path, replace(example, private=self._is_private(example))

    def _loaded(self, *, is_probe: bool = False) -> Session:
        if self._session is None and (seeded := self.seeded or (is_probe and self._seeded_for_probes)):
            self._session = load_edited(seeded, deepcopy(seeded.proto), self.target)
        elif self._session is None:
            self._session = load(self.path, self.target)
        return self._session

    def _is_private(self, example: Example) -> bool:
        return example.private or not self.settings.publish_samples

    @cached_property
    def _seeded_for_probes(self) -> OnnxModel | None:
        """So that they draw the same numbers in any export of the network."""
        model = deepcopy(self.structure) if self.random_operators else None
        return model if model and seed_random_operators(model, in_file_order=True) else None

    @cached_property
    def _is_small(self) -> bool:
        return weight_count(self.structure.proto) < _SOLVABLE_WEIGHTS

    @cached_property
    def _order(self) -> Order | None:
        return open_order(self.structure.proto, self.operators)

    @cached_property
    def _origins(self) -> OnnxOrigins:
        return origins_of_file(self.structure)


def _may_hide(example: Example) -> bool:
    """Whether some input looks like lengths, or like a mask. That spares most models the study."""
    tensors = [value for value in example.inputs.values() if isinstance(value, np.ndarray) and value.size]
    masks = (one for one in tensors if 2 <= one.ndim <= 4 and one.dtype.kind in "biuf")
    has_lengths = any(one.ndim == 1 and one.dtype.kind in "iu" for one in tensors)
    return len(tensors) > 1 and (has_lengths or any(len(np.unique(one.flat[: 2**16])) == 2 for one in masks))
