"""Generated cases as ONNX test folders."""
