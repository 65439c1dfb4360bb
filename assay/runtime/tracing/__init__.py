"""Run an ONNX graph node by node. `assay.tracing` offers the public part."""
