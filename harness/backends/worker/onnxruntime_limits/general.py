"""Limits that hold for any operator, and those of the first five."""

LIMITS = [
    # Kernels are registered by operator, version and type; there is none for this node.
    (r"Could not find an implementation for|Failed to find kernel for", "no kernel"),
    # Each release says which opsets and IR versions it supports.
    (r"official support for domain \S+ is till opset", "opset too new"),
    (r"Unsupported model IR version", "IR version too new"),
    # ONNX has at times added to an opset after a release of onnxruntime had taken it in.
    (r"No Op registered for", "newer than its ONNX"),
    # It promises nothing below opset 7. The float16 casts that it inserts there are not valid,
    # and that error only comes before the one which says that there is no kernel.
    (r"Mismatched attribute type in 'Inserted\w*Cast\w* : to'", "opset too old"),
    # Complex numbers are left out of the build.
    (r"MLDataType for: \S+ is not currently registered or supported", "type not built in"),
    (r"NOT_IMPLEMENTED :\s*$", "type not built in"),  # all that it says of a complex constant
    # We turned the fall-back off, and the provider does not claim the node.
    (r"fallback to CPU EP has been explicitly disabled", "the provider does not take the node"),
    # OpenVINO's provider takes an If whole, and only then finds that it lacks what is inside.
    (r"OpenVINO does not support the following ONNX", "the provider does not take the node"),
    # pool_attributes.h enforces both before it looks at any data.
    (r"Pad should be smaller than kernel", "pooling with a pad as long as the kernel"),
    (r"Only N can be zero", "pooling an input that is empty on another axis than the batch"),
    # batch_norm.h enforces this when the kernel is made.
    (
        r"Training mode does not support non-spatial BN|Training mode only supports spatial BN",
        "training with spatial=0",
    ),
    # scatter_nd.cc has a kernel for each of these whose whole body is this refusal.
    (
        r"CPU execution provider: (MLFloat16|BFloat16|bool|string) data type is not supported with",
        "this reduction on float16, bfloat16, bool or string",
    ),
]
