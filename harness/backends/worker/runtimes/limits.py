"""The errors by which each runtime declares a limit: a pattern of the text, and what it stands for.

An entry belongs here only if the runtime refuses the case on purpose, in words that say so. Any
other error on a valid model is a finding.
"""

REFERENCE = [
    (r"No (registered )?implementation (found )?for", "no kernel"),
    (r"[Nn]ot implemented for|is not supported with auto_pad", "a setting that is not implemented"),
    # Its RNN has Tanh and Affine alone.
    (r"Unknown activation function", "an activation that is not implemented"),
]

TRACT = [
    (r"Unimplemented\(", "no kernel"),
    # It has NumPy's real types and strings, and only tensors of them.
    (r"Unknown DatumType|unknown ONNX TensorProto\.DataType", "a type that it lacks"),
    (r"has no type value", "a sequence or an optional"),
    (r"Unsupported DatumType in the public API", "its Python API cannot return the type"),
    (r"does not support [A-Z]\w+|[A-Z]\w+ is not a number", "no kernel for the type"),
    (r"is not supported|not implemented", "a setting that is not supported"),
    (r"Unknown scatter reduction", "a setting that is not supported"),
    # It works every shape out before it runs, so what decides one must be a constant.
    (
        r"(?i)to be (a )?const|must be (a )?const|non[ -]constant|expects a const|is variable"
        r"|only if \w+ is a const|expect constant|expected \w+ as a constant|are not const"
        r"|can ?not be (typed|converted to a typed)",
        "an operand that is not a constant",
    ),
]

OPENVINO = [
    (r"does not support the following ONNX operations|No conversion rule", "no kernel"),
    # Its reader has no complex types, and only some of the narrow ones.
    (r"Loading input model\s+Unsupported type|Unsupported data type", "a type that it lacks"),
    (
        r"Not Implemented:\s+Cannot fallback|does not support string"
        r"|unsupported '\w+' input precision"
        r"|[Ii]nput element type must be",
        "no kernel for the type",
    ),
    # A NullNode is its own stand-in for an omitted input, which it should never have let through.
    (r"doesn't support (?!NullNode)\w+ operation with dynamic rank", "a rank that is not static"),
    (
        r"needs to be known\(static\)|must be static|requires static|must be a constant"
        r"|Non-constant \w+ input is not supported",
        "an operand or a shape that is not a constant",
    ),
    (
        r"is (not|only) supported for|Unsupported (value of attribute|padding mode|activation)"
        r"|doesn't support case",
        "a setting that is not supported",
    ),
]

# It raises these as assertions, as it does its own faults, so only their words can tell.
VERSION_CONVERTER = (
    # No adapter has been written, or the operator is newer than the target.
    r"No Adapter (For|From Version|To Version) ",
    r"No Previous Version of \w+ exists",
    r"Sparse (tensors|initializers are) not supported",
    # The target opset lacks the type, the attribute, its value, an input or an output.
    r"(is|are) (unallowed|not supported)",
    r"Unsupported (Input Type|Output Type|conversion|\w+ (direction|axes) for Version)",
    r"cannot be (downgraded|upgraded|represented|converted to attributes)",
    r"can't express|not representable in opset|cannot include Indices",
    r"Attribute \w+ must (not )?have value|must be '\w+' when converting",
    r"downgrade( to opset \d+ requires|: node )",
    r"in opset \d+ (requires|supports only)",
    # Old opsets broadcast less, or not at all.
    r"does not have broadcastable inputs|can only broadcast between|and neither's value is 1",
    # What the target has as an attribute or a rule must be known before the model runs.
    r"No initializer or constant input to|must be a constant or initializer",
    r"Dimension is a param instead of an int|Shape of input \d+ is not available",
)
