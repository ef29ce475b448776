"""What the worker needs of a runtime."""

from __future__ import annotations

from typing import Any, Callable, NamedTuple, Protocol

Run = Callable[[list[Any]], list[Any]]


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

    def load(
        self, model: bytes | str, optimization: Optimization, threads: int, names: list[str]
    ) -> Run:
        """A session of a model or its file, as a function from the inputs `names` to outputs."""

    def rewritten(self, model: bytes, optimization: Optimization) -> bytes:
        """The model as the runtime would run it. Asked only of one that has levels."""

    def optimizers(self, model: bytes, optimization: Optimization) -> list[str]:
        """The names of those that can be turned off, the most specific first. Likewise."""

    def take(self, message: tuple[Any, ...]) -> Any:
        """An input in the form that the session wants."""

    def limit_behind(self, error: Exception) -> str | None:
        """The runtime's declared limit that an error stands for, or None if it is no such thing."""


def create(settings: dict[str, Any]) -> Adapter:
    if settings["backend"] == "onnxruntime":
        from .onnxruntime_adapter import OnnxRuntime

        return OnnxRuntime(settings["provider"])
    from .module_adapter import ModuleBackend

    return ModuleBackend(settings["backend"])
