"""`--transform module:function`: a tool that makes one model of another."""

from __future__ import annotations

import re

from .adapter import Optimization, PlainAdapter, Run, Unusable
from .module_adapter import imported, keywords
from .values import Unsupported

# How onnx.version_converter says that it has no conversion, or that there can be none. It refuses
# by assertion, in other words for each operator.
_NO_CONVERSION = re.compile(
    r"No Adapter|No Op registered for|Sparse tensors not supported|version_converter/.*Assertion"
)


class Transform(PlainAdapter):
    def __init__(self, spec: str, options: dict[str, str]) -> None:
        import onnx

        self.name, self._options, self._model = spec, keywords(options), onnx.ModelProto
        self._function, self.version = imported(spec)
        if not callable(self._function):
            raise Unusable(f"transform {spec!r} is not a function")
        self._read = onnx.load

    def load(
        self, model: bytes | str, optimization: Optimization, threads: int, names: list[str]
    ) -> Run:
        """Its one output is the new model, for the oracles to run."""
        import numpy as np

        rewritten = np.frombuffer(self.rewritten(model, optimization), np.uint8)
        return lambda inputs: [rewritten]

    def rewritten(self, model: bytes | str, optimization: Optimization) -> bytes:
        proto = self._read(model) if isinstance(model, str) else self._model.FromString(model)
        result = self._function(proto, **self._options)
        result = result[0] if isinstance(result, tuple) and result else result  # with a flag
        result = proto if result is None else result  # edited in place
        if not isinstance(result, self._model):
            raise Unsupported(f"it returns a {type(result).__name__}, not a ModelProto")
        return result.SerializeToString()

    def limit_behind(self, error: Exception) -> str | None:
        return "no conversion" if _NO_CONVERSION.search(str(error)) else super().limit_behind(error)
