"""tract, from Sonos."""

from __future__ import annotations

from typing import Any

import numpy as np

PACKAGE = "tract"
COMPUTES_IN: tuple[tuple[str, str], ...] = ()  # it has float16 arithmetic of its own
LIMITS = [
    (r"Unimplemented\(", "no kernel"),
]


def load(model: bytes | str, names: list[str], options: dict[str, str]) -> Any:
    import tempfile

    import tract

    with tempfile.NamedTemporaryFile(suffix=".onnx", buffering=0) as file:  # it reads only files
        file.write(b"" if isinstance(model, str) else model)
        graph = tract.onnx().load(model if isinstance(model, str) else file.name)
    runnable = graph.into_model().into_runnable()

    def run(inputs: list[Any]) -> list[Any]:
        for value in inputs:
            if (
                not isinstance(value, np.ndarray)
                or value.dtype.kind not in "biuf"
                or value.dtype.isbuiltin == 2
            ):
                raise NotImplementedError("its Python API takes only NumPy's own real numbers")
        return [output.to_numpy() for output in runnable.run(list(inputs))]

    return run
