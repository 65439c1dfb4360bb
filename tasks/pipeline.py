"""The order of the stages that each model goes through, between `ingest` and `record`."""

from assay.tasks.compare import compare
from assay.tasks.convert.workloads import convert
from assay.tasks.execute import execute
from assay.tasks.publish.workloads import publish
from assay.tasks.validate import validate

MODEL_STAGES = (convert, validate, execute, compare, publish)
