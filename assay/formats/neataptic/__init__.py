"""The ONNX-like JSON of NeatapticTS, in and out. Recognising a file needs none of the rest."""
