"""Exports, the `Policy` that runs them, and the HTTP server."""

# `Policy` loads these. C is for the user's own program.
FORMATS = ("saved_model", "litert", "onnx")
EXPORT_FORMATS = (*FORMATS, "c")
SUFFIXES = {"litert": ".tflite", "onnx": ".onnx"}
