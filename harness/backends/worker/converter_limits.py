"""The errors by which onnx.version_converter refuses a model on purpose.

It raises them as assertions, as it does its own faults. So a pattern belongs here only if its words
say that there is no conversion. A check that calls a valid model malformed is a finding.
"""

import re

_REFUSALS = (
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
_REFUSAL = re.compile("|".join(_REFUSALS))


def is_refusal(error: str) -> bool:
    # It checks what it has made, and that fails only where it has gone wrong.
    return bool(_REFUSAL.search(error)) and "failed validation" not in error
