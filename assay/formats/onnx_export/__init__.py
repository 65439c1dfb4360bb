"""Turn graph documents and bundles back into ONNX models."""

from assay.formats.onnx_export.equivalence import structural_difference
from assay.formats.onnx_export.export import export_onnx
from assay.formats.onnx_export.model_proto import model_from_document

__all__ = ["export_onnx", "model_from_document", "structural_difference"]
