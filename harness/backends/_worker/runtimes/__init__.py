"""The runtimes that opdiff knows besides onnxruntime, a module each.

A module has `PACKAGE`, its precision profile `COMPUTES_IN`, its declared `LIMITS`, and `load`.
repro.py gets a copy of `load`, so that may use no global but `np`.
"""

from types import ModuleType

from . import openvino, reference, tract

RUNTIMES: dict[str, ModuleType] = {"reference": reference, "openvino": openvino, "tract": tract}
