"""`--transform module:function`: a tool that makes one model of another."""

from __future__ import annotations

import re

from .adapter import Adapter, Checked, Optimization, Run, Unusable
from .module_adapter import check_keywords, imported, keywords
from .runtimes.limits import VERSION_CONVERTER


class Transform(Adapter):
    def __init__(self, spec: str, options: dict[str, str]) -> None:
        import onnx.version_converter

        self.name, self._options, self._model = spec, keywords(options), onnx.ModelProto
        self._function, self.version = imported(spec)
        if not callable(self._function):
            raise Unusable(f"transform {spec!r} is not a function")
        self._read = onnx.load
        # Another tool that trips over the converter has itself refused nothing.
        self._is_converter = self._function is onnx.version_converter.convert_version

    def check_options(self, model: bytes, how: Optimization) -> Checked:
        return check_keywords(self._function, self._options)

    def load(self, model: bytes | str, how: Optimization, threads: int, names: list[str]) -> Run:
        """Its one output is the new model, for the oracles to run."""
        import numpy as np

        rewritten = np.frombuffer(self.rewritten(model, how), np.uint8)
        return lambda inputs: [rewritten]

    def rewritten(self, model: bytes | str, how: Optimization) -> bytes:
        proto = self._read(model) if isinstance(model, str) else self._model.FromString(model)
        result = self._function(proto, **self._options)
        result = result[0] if isinstance(result, tuple) and result else result  # with a flag
        result = proto if result is None else result  # edited in place
        if not isinstance(result, self._model):
            raise TypeError(f"it returns a {type(result).__name__}, not a ModelProto")
        return result.SerializeToString()

    def limit_behind(self, error: Exception) -> str | None:
        # The converter checks what it has made, and that fails only where it has gone wrong.
        is_refusal = re.search("|".join(VERSION_CONVERTER), str(error))
        if self._is_converter and is_refusal and "failed validation" not in str(error):
            return "no conversion"
        return super().limit_behind(error)
