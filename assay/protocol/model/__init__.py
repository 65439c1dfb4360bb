"""The typed form of runlocal.workload/5.1 and runlocal.graph/3.0, one module a topic.

The annotations are the only statement of the structure: `assay.protocol.structure` reads them.
"""
