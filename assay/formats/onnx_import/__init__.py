"""Convert an ONNX model to a bundle whose trained weights stay private."""

from assay.formats.onnx_import.conversion import Conversion, convert_onnx

__all__ = ["Conversion", "convert_onnx"]
