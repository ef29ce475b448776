"""What is right: NumPy oracles written from the specification. Private to opdiff."""

import importlib
import pkgutil

__all__: list[str] = []

# Importing a family registers its oracles.
for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
