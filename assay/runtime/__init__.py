"""Running models on ONNX Runtime, inside a sandbox."""
