"""Importing this registers the built-in generators, as importing a plug-in does its own."""

import importlib
import pkgutil

from opdiff.strategies import microsoft, ml, onnx

for _domain in (onnx, ml, microsoft):
    for _module in pkgutil.walk_packages(_domain.__path__, f"{_domain.__name__}."):
        importlib.import_module(_module.name)
