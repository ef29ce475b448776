"""onnx.reference, the evaluator that comes with ONNX."""

from __future__ import annotations

from typing import Any


def start(model: bytes | str, names: list[str], options: dict[str, str]) -> Any:
    import onnx.reference

    proto = onnx.load(model) if isinstance(model, str) else onnx.load_from_string(model)
    session = onnx.reference.ReferenceEvaluator(proto)
    return lambda inputs: list(session.run(None, dict(zip(names, inputs))))
