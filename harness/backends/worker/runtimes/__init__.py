"""The runtimes that opdiff knows besides onnxruntime.

Each has a module with a function `start`. repro.py gets a copy, so it imports nothing of ours.
"""

from __future__ import annotations

from types import ModuleType
from typing import NamedTuple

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
