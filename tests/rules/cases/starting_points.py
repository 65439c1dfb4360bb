"""The builders' requests are valid as they come."""

from tests.rules import builders
from tests.rules.catalog import keeps


@keeps(
    "SCHEMA.DOCUMENT_INVALID", each=["black_box_request", "graph_request", "steps_request", "torch_request"]
)
def untouched(name):
    return getattr(builders, name)()
