"""Motifs: the patterns that optimizers fuse or remove. Importing a family registers its own."""

import importlib
import pkgutil

from opdiff.strategies.graph.motifs.registry import COMMON, MOTIFS, MOVED, Motif

__all__ = ["COMMON", "MOTIFS", "MOVED", "Motif"]

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
