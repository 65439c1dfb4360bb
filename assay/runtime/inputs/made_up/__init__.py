"""Valid, sensitive inputs for a model that has no samples, the same on every run."""

from assay.runtime.inputs.made_up.inputs import make_up_inputs

__all__ = ["make_up_inputs"]
