"""ONNX Runtime. No other package imports it."""
