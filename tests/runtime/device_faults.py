"""Work for a sandbox, which cannot import a test module."""

import os
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from assay.errors import AssayError, RunError
from assay.runtime.engines import load
from assay.runtime.sandbox.child import checkpoint
from assay.runtime.target import Target
from tests.fleets import X, model

FILL = "(int64[1] n) => (float[N] y) { y = ConstantOfShape(n) }"


def fill(count):
    """The error is swallowed, as a trial does with each example's."""
    with suppress(RunError):
        load(model(FILL).SerializeToString(), Target()).run({"n": np.array([count])})
    return os.getpid()


def negate_on(*targets):
    """It carries on after an error, as many a check does."""
    checkpoint("negating")
    negation = model("(float[N,3] x) => (float[N,3] y) { y = Neg(x) }").SerializeToString()
    for target in targets:
        with suppress(AssayError):
            load(negation, target).run({"x": X})


_sessions = []


def load_elsewhere(text):
    """In the tests' own environment, as if it were another. The result is the process that holds it."""
    _sessions.append(load(model(text).SerializeToString(), Target(python=Path(sys.executable))))
    return psutil.Process().children()[0].pid


def run_elsewhere(inputs):
    _sessions[0].run(inputs)
