"""The domain com.microsoft, from onnxruntime's ContribOperators.md."""
