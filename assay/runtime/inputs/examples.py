"""Choose the examples that an ONNX model runs: its folder's samples, or made-up inputs."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from assay.errors import InvalidModelError
from assay.fidelity.metrics.tensors import default_closeness
from assay.formats.onnx_file import OnnxModel
from assay.formats.samples import SampleSet, read_example, read_tolerances
from assay.formats.values import Example, Value, tensors_of
from assay.protocol.tolerances import elementwise
from assay.settings import ModelSettings, Settings
from assay.tasks.records import Claim, Found, SampleUse


def choose_samples(model: OnnxModel, found: Found) -> tuple[SampleUse, ...]:
    return tuple(_use_of(model, samples, found.claim) for samples in found.samples)


def _use_of(model: OnnxModel, samples: SampleSet, claim: Claim) -> SampleUse:
    if claim is Claim.OWNER:  # Reading them later reports any misfit.
        return SampleUse(samples)
    misfit = ""
    for references in (True, False) if claim is Claim.PEER else (False,):
        try:
            read_example(model, samples, references=references)
        except InvalidModelError as error:
            misfit = str(error)
        else:
            return SampleUse(samples, references=references, misfit=misfit)
    return SampleUse(samples, inputs=False, references=False, misfit=misfit)


def sample_examples(
    model: OnnxModel, found: Found, uses: tuple[SampleUse, ...], settings: ModelSettings
) -> Iterator[Example]:
    """One example at a time, with tolerances from the settings, then data.json, then the defaults."""
    stated = {}
    if found.tolerance_file and any(use.references for use in uses):
        stated = read_tolerances(model.path.parent / found.tolerance_file)
    stated |= settings.stated_closeness
    for use in uses:
        if use.inputs:
            example = read_example(model, use.samples, references=use.references)
            tolerances = {name: tolerance_for(value, stated) for name, value in example.references.items()}
            yield replace(example, tolerances=tolerances)


def tolerance_for(reference: Value, stated: dict[str, float]) -> str:
    dtype = next((tensor.dtype for tensor in tensors_of(reference)), np.dtype(np.float32))
    return elementwise(replace(default_closeness(dtype), **stated))


def made_up_example(model: OnnxModel, model_id: str, settings: Settings) -> Example:
    if not model.required_inputs:
        return Example("no-inputs", {})
    # It imports onnx-ir, which a model with samples is spared.
    from assay.runtime.inputs.made_up import make_up_inputs

    # A table for many models offers its names to those that have them. A model's own table must be right.
    chosen, own = settings.for_model(model_id), settings.models.get(model_id, ModelSettings())
    inputs = {declared.name for declared in model.required_inputs}
    dimensions = {dim.dim_param for one in model.required_inputs for dim in one.type.tensor_type.shape.dim}
    made = make_up_inputs(
        model,
        dimensions={
            key: size for key, size in chosen.dimensions.items() if key in {*dimensions, *own.dimensions}
        },
        inputs={key: entry for key, entry in chosen.inputs.items() if key in {*inputs, *own.inputs}},
    )
    private = made.quotes_model and not settings.publish_weights
    return Example("made-up", made.values, made_up=True, private=private)
