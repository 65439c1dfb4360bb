"""One output against its accepted value, or against that value's sketch."""

from assay.fidelity.compare import compare, compare_with_sketch
from assay.fidelity.metrics.tolerances import default_tolerance
from assay.formats.values import Example

SAMPLE = Example("sample", {})


def by_value(new, old, stated, **how):
    return compare("history", SAMPLE, "y", new, old, default_tolerance(old, stated), **how)


def by_sketch(new, sketch, stated, **how):
    return compare_with_sketch(SAMPLE, "y", new, sketch, stated, **how)
