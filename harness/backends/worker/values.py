"""Values as they cross between processes: a tensor is its type's name, shape and bytes."""

from __future__ import annotations

import contextlib
from functools import cache
from typing import Any, NamedTuple

import numpy as np

Message = dict[str, Any]
_NAMES: dict[Any, str] = {}  # `dtype.name` is slow


class Unsupported(Exception):
    """The runtime has no kernel for the model, or declares it out of its limits."""


class RawTensor(NamedTuple):
    """A tensor of a type that this interpreter's NumPy may not know, a whole byte or more each."""

    dtype: str
    shape: tuple[int, ...]
    data: bytes


def encode(value: Any) -> Message:
    if type(value) is np.ndarray and (name := _NAMES.get(value.dtype)):
        return {"type": name, "shape": list(value.shape), "data": value.tobytes()}
    if isinstance(value, RawTensor):
        return {"type": value.dtype, "shape": list(value.shape), "data": value.data}
    if value is None:
        return {"type": "none"}
    if isinstance(value, (list, tuple)):
        return {"type": "sequence", "items": [encode(item) for item in value]}
    if isinstance(value, dict):
        items = [[np.asarray(key).item(), encode(item)] for key, item in value.items()]
        return {"type": "map", "items": items}
    array = np.asarray(value)
    if array.dtype.kind in "OUST":
        texts = [_text(item) for item in array.ravel().tolist()]
        return {"type": "string", "shape": list(array.shape), "data": texts}
    array = array.astype(array.dtype.newbyteorder("=")) if not array.dtype.isnative else array
    _NAMES[array.dtype] = array.dtype.name
    return encode(array)


def _text(item: object) -> str:
    return item.decode(errors="replace") if isinstance(item, bytes) else str(item)


def decode(message: Message) -> Any:
    """The value as NumPy holds it, in memory of its own."""
    kind = message["type"]
    if kind == "none":
        return None
    if kind == "sequence":
        return [decode(item) for item in message["items"]]
    if kind == "map":
        return {key: decode(item) for key, item in message["items"]}
    if kind == "string":
        return np.array(message["data"], object).reshape(message["shape"])
    return np.ndarray(message["shape"], _dtype(kind), message["data"]).copy()


@cache
def _dtype(name: str) -> Any:
    with contextlib.suppress(TypeError):
        return np.dtype(name)
    try:
        import ml_dtypes

        return np.dtype(getattr(ml_dtypes, name))
    except (ImportError, AttributeError):
        raise Unsupported(f"the worker's ml_dtypes is missing, or lacks {name}") from None
