"""What to try. `cases` is public; the rest is private to opdiff."""

import importlib
import pkgutil

from opdiff.strategies._hypothesis import cases

__all__ = ["cases"]

# Importing a family registers its generators.
for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
