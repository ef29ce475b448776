"""What the worker needs of a runtime."""

from __future__ import annotations

import unittest
from collections.abc import Mapping
from typing import Any, Callable, NamedTuple

from .values import Message, decode

Run = Callable[[list[Any]], list[Any]]
# Why the options are refused, if they are, and the keys of which the runtime cannot tell.
Checked = tuple[str, list[str]]


class Optimization(NamedTuple):
    level: str  # "off", or one of the adapter's levels, of which the highest is "all"
    without: tuple[str, ...] = ()  # optimizers that are turned off


OFF, ALL = Optimization("off"), Optimization("all")
# For the requests that need a model, but are not about it.
ANY_MODEL = (
    '<ir_version: 7, opset_import: ["" : 13]> g (float[1] x) => (float[1] y) { y = Relu(x) }'
)


HARMLESS_OPERATORS = ("Identity", "Relu", "Abs")  # each hands a positive number back


class Unusable(Exception):
    """The backend cannot be tested at all. The message tells the user why."""


class Adapter:
    """Its defaults suit a runtime with no providers, and no optimizer to turn off."""

    name = version = provider = ""
    levels: tuple[str, ...] = ()  # of optimization, lowest first
    computes_in: tuple[tuple[str, str], ...] | None = None  # its precision profile, if unusual
    workarounds: Mapping[str, str] = {}  # the code that selects a level, or turns optimizers off

    def load(self, model: bytes | str, how: Optimization, threads: int, names: list[str]) -> Run:
        """A session of a model or its file, as a function from the inputs `names` to outputs."""
        raise NotImplementedError

    def check_options(self, model: bytes, how: Optimization) -> Checked:
        """Tries the user's options, on a model that any runtime has a kernel for."""
        return error_of(lambda: self.load(model, how, 1, [])), []

    def rewritten(self, model: bytes, how: Optimization) -> bytes:
        """The model as the runtime would run it."""
        return model

    def passes(self, model: bytes, how: Optimization) -> Message:
        """That model, and whether each pass changed it: true, false, or None for "perhaps"."""
        return {"model": self.rewritten(model, how), "fired": {}}

    def optimizers(self, model: bytes, how: Optimization) -> list[tuple[str, str]]:
        """The name and family of each that can be turned off, the most specific first."""
        return []

    def take(self, message: Message) -> Any:
        """An input in the form that the session wants."""
        value = decode(message)
        return {k: item.item() for k, item in value.items()} if isinstance(value, dict) else value

    def limit_behind(self, error: Exception) -> str | None:
        """The declared limit that an error stands for, or None if the error is a failure."""
        is_limit = isinstance(error, (NotImplementedError, unittest.SkipTest))
        return (str(error) or type(error).__name__) if is_limit else None

    def is_spoilt_by(self, error: Exception) -> bool:
        """Whether its process can run nothing more, which is as bad as a crash."""
        return False


def error_of(attempt: Callable[[], object]) -> str:
    try:
        attempt()
    except Exception as error:
        return str(error) or type(error).__name__
    return ""
