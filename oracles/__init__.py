"""What is right: NumPy oracles written from the specification. Private to opdiff."""

import importlib
import pkgutil

__all__: list[str] = []

# Importing a family registers its oracles.
for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
