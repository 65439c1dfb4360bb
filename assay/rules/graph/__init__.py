"""GRAPH: a graph document is sound in itself."""
