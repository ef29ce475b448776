"""What to try. `cases` and `graphs` are public; the rest is private to opdiff."""

import importlib
import pkgutil

from opdiff.strategies._hypothesis import cases, graphs

__all__ = ["cases", "graphs"]

# Importing a family registers its generators.
for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
