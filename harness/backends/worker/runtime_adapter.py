"""Any of `runtimes`: those that have no optimizer to turn off."""

from __future__ import annotations

import importlib
import re
from importlib import metadata

from .adapter import Adapter, Optimization, Run, Unusable
from .runtimes import RUNTIMES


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
