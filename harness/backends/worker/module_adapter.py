"""`module:Name`: anything that follows `onnx.backend.base.Backend`."""

from __future__ import annotations

import ast
import contextlib
import functools
import importlib
import inspect
import os
import sys
from collections.abc import Mapping
from typing import Any, Callable

from .adapter import Adapter, Checked, Optimization, Run, Unusable, error_of
from .values import Unsupported


def imported(spec: str) -> tuple[Any, str]:
    """What `module:name` names, and its version."""
    module_name, _, attribute = spec.partition(":")
    sys.path.append(os.getcwd())  # as a user who has just written the module expects
    module = importlib.import_module(module_name)
    found: Any = functools.reduce(getattr, attribute.split("."), module)
    owners = (found, module, sys.modules[module_name.partition(".")[0]])
    return found, next((str(o.__version__) for o in owners if hasattr(o, "__version__")), "")


def keywords(options: dict[str, str]) -> dict[str, Any]:
    """Each value as the Python literal that it is, or else as text."""
    values: dict[str, Any] = dict(options)
    for key, text in options.items():
        with contextlib.suppress(ValueError, SyntaxError):
            values[key] = ast.literal_eval(text)
    return values


def check_keywords(function: Callable[..., Any], options: dict[str, Any]) -> Checked:
    """By its signature. What only `**kwargs` takes may well be ignored."""
    try:
        signature = inspect.signature(function)
    except ValueError:  # it is compiled, and has none
        return "", list(options)
    refusal = error_of(lambda: signature.bind(None, **options))
    return refusal, [key for key in options if key not in signature.parameters]


class ModuleBackend(Adapter):
    def __init__(self, spec: str, options: dict[str, str]) -> None:
        import onnx

        self.name, self._options = spec, keywords(options)
        self._backend, self.version = imported(spec)
        if not callable(getattr(self._backend, "prepare", None)):
            raise Unusable(f"backend {spec!r} has no prepare() method")
        self._parse, self._read = onnx.ModelProto.FromString, onnx.load
        if (profile := getattr(self._backend, "computes_in", None)) is not None:
            self.computes_in = tuple((str(given), str(used)) for given, used in profile.items())

    def check_options(self, model: bytes, how: Optimization) -> Checked:
        return check_keywords(self._backend.prepare, self._options)

    def load(self, model: bytes | str, how: Optimization, threads: int, names: list[str]) -> Run:
        proto = self._parse(model) if isinstance(model, bytes) else self._read(model)
        output_names = [info.name for info in proto.graph.output]
        is_compatible = getattr(self._backend, "is_compatible", None)
        if is_compatible and not is_compatible(proto):
            raise Unsupported("is_compatible() is false")
        session = self._backend.prepare(proto, **self._options)

        def run(inputs: list[Any]) -> list[Any]:
            outputs = session.run(list(inputs))
            if isinstance(outputs, Mapping):
                return [outputs[name] for name in output_names]
            return list(outputs) if isinstance(outputs, (list, tuple)) else [outputs]

        return run
