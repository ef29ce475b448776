"""What to try. `cases` and `graphs` are public; the rest is private to opdiff."""

import importlib
import pkgutil

from opdiff.strategies.search_strategies import cases, graphs

__all__ = ["cases", "graphs"]

# Importing a family registers its generators.
for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
