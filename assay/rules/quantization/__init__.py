"""QUANTIZATION: the overlays that quantize weights and values."""
