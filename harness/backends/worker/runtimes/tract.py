"""tract, from Sonos."""

from __future__ import annotations

import os
import re
import tempfile
from typing import Any

import numpy as np

# How it asks to be told the shapes of the inputs.
_WANTS_SHAPES = re.compile("without a determined fact|Undetermined symbol")


def start(model: bytes | str, names: list[str], options: dict[str, str]) -> Any:
    os.environ["RUST_BACKTRACE"] = "0"  # each would take a second
    import tract

    sessions: dict[str, Any] = {}

    def session(facts: list[str]) -> Any:
        if str(facts) not in sessions:
            with tempfile.NamedTemporaryFile(suffix=".onnx", buffering=0) as file:
                file.write(b"" if isinstance(model, str) else model)  # it reads only files
                graph = tract.onnx().load(model if isinstance(model, str) else file.name)
            for slot, fact in enumerate(facts):
                graph.set_input_fact(slot, fact)
            for slot in range(graph.output_count() if facts else 0):
                graph.set_output_fact(slot, None)
            sessions[str(facts)] = graph.into_model().into_runnable()
        return sessions[str(facts)]

    def run(inputs: list[Any]) -> list[Any]:
        facts = [_fact(value) for value in inputs]
        try:
            runnable = session([])
        except tract.TractError as error:
            if not _WANTS_SHAPES.search(str(error)):
                raise
            runnable = session(facts)
        return [_to_numpy(output) for output in runnable.run(list(inputs))]

    return run


def _to_numpy(tensor: Any) -> Any:
    import tract

    try:
        return tensor.to_numpy()
    except tract.TractError as error:
        if "TDim" not in str(error):  # its own type for lengths, which ONNX has as int64
            raise
        return tensor.convert_to(tract.DatumType.I64).to_numpy()


def _fact(value: Any) -> str:
    is_plain = isinstance(value, np.ndarray) and value.dtype.isbuiltin < 2
    if not is_plain or value.dtype.kind not in "biuf":
        raise NotImplementedError("its Python API takes only NumPy's own real numbers")
    kind = "bool" if value.dtype.kind == "b" else f"{value.dtype.kind}{8 * value.itemsize}"
    return ",".join([*map(str, value.shape), kind])
