"""The list that maps a graph's external-data locations to files."""

from collections import Counter
from collections.abc import Iterator

from assay.protocol.findings import quote, quote_all
from assay.rules.context import Context, derived
from assay.rules.registry import Fault, rule


@rule("FILES.EXTERNAL_DATA_FILE_INVALID")
def external_data_is_in_model_files(context: Context) -> Iterator[Fault]:
    """Each external-data location maps to a file with the role model."""
    for use in context.graph_functions:
        for position, entry in enumerate(use.body.external_data):
            file = context.request.files.get(entry.file)
            if file is not None and file.role != "model":
                message = (
                    f"{quote(entry.file)} holds tensors of the graph, and has the role {quote(file.role)}."
                )
                at = (*use.at, "external_data", position, "file")
                yield Fault(at, message, 'Give the file the role "model".')


@rule("FILES.EXTERNAL_DATA_MISMATCH")
def external_data_lists_the_used_locations(context: Context) -> Iterator[Fault]:
    """A body lists each location that its graph's tensors use, once and in order, and lists no other."""
    for use in context.graph_functions:
        at = (*use.at, "external_data")
        listed = Counter(entry.location for entry in use.body.external_data)
        if repeated := [location for location, count in listed.items() if count > 1]:
            yield Fault(at, f"The list repeats {quote_all(repeated)}.", "Keep one entry for each location.")
        if list(listed) != sorted(listed):
            repair = f"Write them in this order: {quote_all(sorted(listed), most=100)}."
            yield Fault(at, "The locations are out of order.", repair)
        if use.index is None:
            continue
        used, needed = _locations(context)[use.index.file]
        unused = sorted(listed.keys() - used)
        if missing := sorted(needed - listed.keys()):
            message = f"The graph's tensors lie in {quote_all(missing)}, which the body does not list."
            instead = f" in place of {quote_all(unused)}, which no tensor uses" if unused else ""
            yield Fault(at, message, f'Add an entry with the "location" and its "file"{instead}.')
        elif unused:
            yield Fault(at, f"No tensor of the graph lies in {quote_all(unused)}.", "Remove the entry.")


@derived
def _locations(context: Context) -> dict[str, tuple[set[str], set[str]]]:
    """By graph file: the locations that tensors name, and those that are a tensor's only source of data."""
    found = {}
    for file, graph in context.graphs.items():
        tensors = [tensor for scope in graph.scopes for tensor, _ in scope.tensors]
        found[file] = (
            {tensor.external.location for tensor in tensors if tensor.external},
            {tensor.external.location for tensor in tensors if tensor.external and tensor.values is None},
        )
    return found
