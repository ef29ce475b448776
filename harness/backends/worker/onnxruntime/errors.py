"""The parts of onnxruntime's errors that change from case to case, or from release to release."""

import re

# An error is wrapped once for each node around it, in a class that differs by release.
_WRAPPING = re.compile(
    r"^.*(Status Message:|ERROR_MESSAGE:|inferencing failed:|\) , Error|"
    r"\[ONNXRuntimeError\] : \d+ : \w+ :)",
    re.DOTALL,
)
_CPP_FUNCTION = re.compile(
    r"\.(cc|cpp|h):\d+ [^()]*::[^()]*(\([^()]*\))+(::<lambda\([^()]*\)>)*( const)?"
    r"( \[(with )?\w[^\]]* = [^\]]*\])?"  # as GCC and Clang give a template's arguments
)
_MANGLED_TYPE = re.compile(r"(?<==)N\d+onnxruntime\w+")
_NAME = re.compile(
    r"\b([Nn]ode|arg|input parameter|Missing Input:|does not exist:|producing output:) "
    r"(\([^()]*\)|(?<=: )\S+)"
)
# Shape inference names the function that is called, and then the node in it that it refuses.
_CALL = re.compile(
    r"Op \([^()]*\) \[ShapeInferenceError\] Inference error\(s\): \(op_type:(\w+)[^()]*\):"
)


def unwrapped(message: str) -> str:
    return _MANGLED_TYPE.sub("#", _CPP_FUNCTION.sub(r".\1", _WRAPPING.sub("", message)))


def unnamed(message: str) -> str:
    return _NAME.sub(r"\1 #", _CALL.sub(r"Op (\1)", message))
