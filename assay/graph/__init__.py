"""Analysis of ONNX graphs."""
