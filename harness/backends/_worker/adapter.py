"""What the worker needs of a runtime."""

from __future__ import annotations

from typing import Any, Callable, Protocol

Run = Callable[[list[Any]], list[Any]]


class Unusable(Exception):
    """The backend cannot be tested at all. The message tells the user why."""


class Adapter(Protocol):
    name: str
    version: str
    provider: str
    has_optimizer: bool

    def load(self, model: bytes, optimized: bool, threads: int, names: list[str]) -> Run:
        """A session, as a function from inputs to outputs. `names` are those of the inputs."""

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
