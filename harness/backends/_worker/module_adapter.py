"""`module:Name`: anything that follows `onnx.backend.base.Backend`."""

from __future__ import annotations

import functools
import importlib
import os
import sys
import unittest
from collections.abc import Mapping
from typing import Any

from .adapter import Optimization, Run, Unusable
from .values import Unsupported, decode


class ModuleBackend:
    provider = ""
    levels: tuple[str, ...] = ()

    def __init__(self, spec: str) -> None:
        import onnx

        module_name, _, attribute = spec.partition(":")
        sys.path.append(os.getcwd())  # as a user who has just written the module expects
        module = importlib.import_module(module_name)
        self._backend: Any = functools.reduce(getattr, attribute.split("."), module)
        if not callable(getattr(self._backend, "prepare", None)):
            raise Unusable(f"backend {spec!r} has no prepare() method")
        self._parse, self._read = onnx.ModelProto.FromString, onnx.load
        self.name = spec
        self.version = str(
            getattr(self._backend, "__version__", getattr(module, "__version__", ""))
        )

    def load(
        self, model: bytes | str, optimization: Optimization, threads: int, names: list[str]
    ) -> Run:
        proto = self._parse(model) if isinstance(model, bytes) else self._read(model)
        output_names = [info.name for info in proto.graph.output]
        is_compatible = getattr(self._backend, "is_compatible", None)
        if is_compatible and not is_compatible(proto):
            raise Unsupported("is_compatible() is false")
        session = self._backend.prepare(proto)

        def run(inputs: list[Any]) -> list[Any]:
            outputs = session.run(list(inputs))
            if isinstance(outputs, Mapping):
                return [outputs[name] for name in output_names]
            return list(outputs) if isinstance(outputs, (list, tuple)) else [outputs]

        return run

    def rewritten(self, model: bytes, optimization: Optimization) -> bytes:
        return model

    def optimizers(self, model: bytes, optimization: Optimization) -> list[str]:
        return []

    def take(self, message: tuple[Any, ...]) -> Any:
        return decode(message)

    def limit_behind(self, error: Exception) -> str | None:
        if isinstance(error, (NotImplementedError, unittest.SkipTest)):
            return str(error) or type(error).__name__
        return None
