"""Whether a provider works in this process. After some CUDA errors none does, though the GPU is sound."""

from assay.errors import AssayError
from assay.runtime.engines.ort.environment import runtime_with_libraries
from assay.runtime.engines.ort.errors import reason_in
from assay.runtime.engines.ort.loaded import LoadedModel, Loading
from assay.runtime.engines.ort.tf32 import settle_tf32
from assay.runtime.engines.placement import note_fault
from assay.runtime.engines.trial import TRIAL_INPUTS, is_trial_answer, trial_model
from assay.runtime.target import Target


def trial_failure(target: Target) -> str:
    """Why the trial model does not give its answer there, as a sentence. Empty if it does."""
    lead = "ONNX Runtime refuses it"
    try:
        runtime = runtime_with_libraries(target)
        settle_tf32(runtime, target)  # The answer is the same either way.
        loaded = LoadedModel(runtime, Loading(trial_model()), target)
        lead = f"A trial model fails on {target.provider_label}"
        if is_trial_answer(loaded.run(TRIAL_INPUTS)):
            return ""
        failure = f"A trial model gives a wrong answer on {target.provider_label}."
    except AssayError as error:
        failure = str(error)
    except Exception as error:
        failure = f"{lead}: {reason_in(str(error))}"
    note_fault()
    return failure
