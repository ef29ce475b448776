"""What the worker needs of a runtime."""

from __future__ import annotations

import unittest
from collections.abc import Mapping
from typing import Any, Callable, NamedTuple, Protocol

from .values import Message, decode

Run = Callable[[list[Any]], list[Any]]
# Why the options are refused, if they are, and the keys of which the runtime cannot tell.
Checked = tuple[str, list[str]]


class Optimization(NamedTuple):
    level: str  # "off", or one of the adapter's levels, of which the highest is "all"
    without: tuple[str, ...] = ()  # optimizers that are turned off


OFF, ALL = Optimization("off"), Optimization("all")


class Unusable(Exception):
    """The backend cannot be tested at all. The message tells the user why."""


class Adapter(Protocol):
    name: str
    version: str
    provider: str
    levels: tuple[str, ...]  # of optimization, lowest first; none if it cannot be turned off
    computes_in: tuple[tuple[str, str], ...] | None  # its precision profile; None for the usual
    workarounds: Mapping[str, str]  # the code that selects each level, or turns optimizers off

    def load(
        self, model: bytes | str, optimization: Optimization, threads: int, names: list[str]
    ) -> Run:
        """A session of a model or its file, as a function from the inputs `names` to outputs."""

    def rewritten(self, model: bytes, optimization: Optimization) -> bytes:
        """The model as the runtime would run it. Asked only of one that has levels."""

    def optimizers(self, model: bytes, optimization: Optimization) -> list[tuple[str, str]]:
        """The name and family of each that can be turned off, the most specific first. Likewise."""

    def check_options(self, model: bytes, optimization: Optimization) -> Checked:
        """Tries the user's options, on a model that any runtime has a kernel for."""

    def take(self, message: Message) -> Any:
        """An input in the form that the session wants."""

    def limit_behind(self, error: Exception) -> str | None:
        """The runtime's declared limit that an error stands for, or None if it is no such thing."""


def error_of(attempt: Callable[[], object]) -> str:
    try:
        attempt()
    except Exception as error:
        return str(error) or type(error).__name__
    return ""


class PlainAdapter:
    """The common part of those that have no providers and no optimizer to turn off."""

    name = version = provider = ""
    levels: tuple[str, ...] = ()
    computes_in: tuple[tuple[str, str], ...] | None = None
    workarounds: Mapping[str, str] = {}

    def rewritten(self, model: bytes, optimization: Optimization) -> bytes:
        return model

    def optimizers(self, model: bytes, optimization: Optimization) -> list[tuple[str, str]]:
        return []

    def take(self, message: Message) -> Any:
        return decode(message)

    def limit_behind(self, error: Exception) -> str | None:
        if isinstance(error, (NotImplementedError, unittest.SkipTest)):
            return str(error) or type(error).__name__
        return None


def create(settings: dict[str, Any]) -> Adapter:
    name, options = settings["backend"], settings["options"]
    if settings["transform"]:
        from .transform_adapter import Transform

        return Transform(settings["transform"], options)
    if name == "onnxruntime":
        from .onnxruntime.adapter import OnnxRuntime

        return OnnxRuntime(settings["provider"], settings["library"], options)
    if ":" not in name:
        from .runtime_adapter import Runtime

        return Runtime(name, options)
    from .module_adapter import ModuleBackend

    return ModuleBackend(name, options)
