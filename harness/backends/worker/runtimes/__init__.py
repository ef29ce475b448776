"""The runtimes that opdiff knows besides onnxruntime.

Each has a module with a function `start`. repro.py gets a copy, so it imports nothing of ours.
"""

from __future__ import annotations

import importlib
import re
from importlib import metadata
from types import ModuleType
from typing import NamedTuple

from ..adapter import Adapter, Optimization, Run, Unusable
from . import limits, openvino, reference, tract


class Known(NamedTuple):
    module: ModuleType
    package: str
    imports: str  # what to import once, before any child is forked
    computes_in: tuple[tuple[str, str], ...]  # its precision profile
    limits: list[tuple[str, str]]


# OpenVINO's documentation has its CPU compute all floats in float32.
_IN_FLOAT32 = tuple((name, "float32") for name in ("float16", "bfloat16", "float64"))

RUNTIMES = {
    # NumPy and tract each do float16 arithmetic in float16.
    "reference": Known(reference, "onnx", "onnx.reference.ops", (), limits.REFERENCE),
    "tract": Known(tract, "tract", "tract", (), limits.TRACT),
    "openvino": Known(openvino, "openvino", "openvino", _IN_FLOAT32, limits.OPENVINO),
}


class Runtime(Adapter):
    def __init__(self, name: str, options: dict[str, str]) -> None:
        self.name, self._options, self._runtime = name, options, RUNTIMES[name]
        package = self._runtime.package
        try:
            importlib.import_module(self._runtime.imports)
        except ModuleNotFoundError as error:
            extra = f"install opdiff's `{name}` extra, or {package} itself"
            raise Unusable(f"backend {name!r} needs {error.name}: {extra}") from None
        if options and name != "openvino":
            raise Unusable(f"backend {name!r} takes no --option")
        self.version, self.computes_in = metadata.version(package), self._runtime.computes_in

    def load(self, model: bytes | str, how: Optimization, threads: int, names: list[str]) -> Run:
        run: Run = self._runtime.module.start(model, names, self._options)
        return run

    def limit_behind(self, error: Exception) -> str | None:
        text = f"{type(error).__name__}: {error}"
        limits = (own for pattern, own in self._runtime.limits if re.search(pattern, text, re.S))
        return next(limits, None) or super().limit_behind(error)
