REFERENCE = [(r"^RuntimeImplementationError", "no implementation")]
TRACT = [(r"Unimplemented\(", "no kernel")]
OPENVINO = [(r"does not support the following ONNX operations|No conversion rule", "no kernel")]
