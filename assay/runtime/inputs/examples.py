"""Choose the examples that an ONNX model runs: its folder's samples, or made-up inputs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto

from assay.errors import InvalidModelError
from assay.formats.onnx_file import OnnxModel
from assay.formats.samples.reading import read_example
from assay.formats.samples.sets import SampleSet
from assay.formats.samples.tolerance_file import read_tolerances
from assay.formats.values import MADE_UP, Example, Value
from assay.protocol.tolerances import elementwise
from assay.runtime.inputs.closeness import closeness_to
from assay.settings import ModelSettings, Settings


class Claim(Enum):
    """A model's claim on the samples in its folder."""

    OWNER = auto()
    """The only model there, or `model.onnx`. Every sample must fit it."""
    BORROWER = auto()
    """Beside `model.onnx`. It takes the inputs that fit, and no reference."""
    PEER = auto()
    """One of several, none of them `model.onnx`. What fits decides."""


@dataclass(frozen=True)
class SampleUse:
    """How a model uses one set of samples."""

    samples: SampleSet
    inputs: bool = True
    references: bool = True
    contested: bool = False
    """The references may be those of another model in the folder."""
    misfit: str = ""
    """Why it does not use all of them."""


@dataclass(frozen=True)
class Samples:
    """The samples in a model's folder."""

    sets: tuple[SampleSet, ...] = ()
    tolerance_file: str | None = None
    claim: Claim = Claim.OWNER
    notes: tuple[str, ...] = ()
    """Why other files there, which half fit or are ambiguous, are not used."""

    def uses_by(self, model: OnnxModel) -> tuple[SampleUse, ...]:
        return tuple(self._use_by(model, samples) for samples in self.sets)

    def examples(
        self, model: OnnxModel, uses: tuple[SampleUse, ...], settings: ModelSettings
    ) -> Iterator[Example]:
        """One example at a time, with tolerances from the settings, then data.json, then the defaults."""
        stated = {}
        if self.tolerance_file and any(use.references for use in uses):
            stated = read_tolerances(model.path.parent / self.tolerance_file)
        stated |= settings.stated_closeness
        for use in uses:
            if use.inputs:
                example = read_example(model, use.samples, references=use.references)
                tolerances = {name: tolerance_for(one, stated) for name, one in example.references.items()}
                yield replace(example, tolerances=tolerances)

    def _use_by(self, model: OnnxModel, samples: SampleSet) -> SampleUse:
        if samples.is_found:
            return SampleUse(samples, references=samples.has_references)
        if self.claim is Claim.OWNER:  # Reading them later reports any misfit.
            return SampleUse(samples)
        misfit = ""
        for references in (True, False) if self.claim is Claim.PEER else (False,):
            try:
                read_example(model, samples, references=references)
            except InvalidModelError as error:
                misfit = str(error)
            else:
                return SampleUse(samples, references=references, misfit=misfit)
        return SampleUse(samples, inputs=False, references=False, misfit=misfit)


def tolerance_for(reference: Value, stated: dict[str, float]) -> str:
    return elementwise(replace(closeness_to(reference), **stated))


def made_up_example(model: OnnxModel, model_id: str, settings: Settings) -> Example:
    if not model.required_inputs:
        return Example("no-inputs", {})
    # It imports onnx-ir, which a model with samples is spared.
    from assay.runtime.inputs.made_up import make_up_inputs

    chosen = made_up_settings(model, model_id, settings)
    made = make_up_inputs(model, dimensions=chosen.dimensions, inputs=chosen.inputs)
    private = made.quotes_model and not settings.publish_weights
    return Example(MADE_UP, made.values, made_up=True, private=private)


def made_up_settings(model: OnnxModel, model_id: str, settings: Settings) -> ModelSettings:
    """A table for many models offers its names to those that have them. A model's own table must be right."""
    chosen, own = settings.for_model(model_id), settings.models.get(model_id, ModelSettings())
    inputs = {declared.name for declared in model.required_inputs}
    dimensions = {dim.dim_param for one in model.required_inputs for dim in one.type.tensor_type.shape.dim}
    return ModelSettings(
        dimensions={
            key: size for key, size in chosen.dimensions.items() if key in {*dimensions, *own.dimensions}
        },
        inputs={key: entry for key, entry in chosen.inputs.items() if key in {*inputs, *own.inputs}},
    )
