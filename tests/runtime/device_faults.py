"""Work for a sandbox, which cannot import a test module."""

import os
from contextlib import suppress

import numpy as np

from assay.errors import RunError
from assay.runtime.engines.ort.session import Session
from assay.runtime.target import Target
from tests.fleets import model

FILL = "(int64[1] n) => (float[N] y) { y = ConstantOfShape(n) }"


def fill(count):
    """The error is swallowed, as a trial does with each example's."""
    with suppress(RunError):
        Session(model(FILL).SerializeToString(), Target()).run({"n": np.array([count])})
    return os.getpid()
