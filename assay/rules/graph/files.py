"""The files that a graph body names."""

from collections.abc import Iterator

from assay.protocol.findings import quote
from assay.protocol.model.graph import GraphDocument
from assay.protocol.structure import resembles
from assay.rules.context import Context
from assay.rules.registry import Fault, rule


@rule("GRAPH.FILE_INVALID")
def graphs_are_model_json(context: Context) -> Iterator[Fault]:
    """A body's graph is a runlocal.graph document, in a file with the format json and the role model."""
    documents = context.workload.documents
    for use in context.graph_functions:
        name, at = use.body.graph, (*use.at, "graph")
        if (file := context.request.files.get(name)) is None:
            continue
        if file.role != "model":
            message = f"The graph file {quote(name)} has the role {quote(file.role)}."
            yield Fault(at, message, 'Give the file the role "model".')
        if file.format != "json":
            message = f"The graph file {quote(name)} has the format {quote(file.format)}."
            yield Fault(at, message, 'Name a graph in the format "json". `assay import` makes one from ONNX.')
        elif name in documents and not resembles(documents[name], GraphDocument):
            message = f"The JSON in {quote(name)} is not a graph document."
            yield Fault(at, message, 'Name a file whose "kind" is "runlocal.graph".')


@rule("GRAPH.SOURCE_INVALID")
def sources_are_model_files(context: Context) -> Iterator[Fault]:
    """The file that a graph was made from, if a body names one, has the role model."""
    for use in context.graph_functions:
        file = context.request.files.get(use.body.source or "")
        if file is not None and file.role != "model":
            message = f"The graph's source {quote(use.body.source)} has the role {quote(file.role)}."
            yield Fault((*use.at, "source"), message, 'Give the file the role "model", or name no source.')
