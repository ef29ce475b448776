"""Values as they cross between processes: a tensor is its type's name, shape and bytes."""

from __future__ import annotations

import contextlib
from functools import cache
from typing import Any, NamedTuple

import numpy as np

_NAMES: dict[Any, str] = {}  # `dtype.name` is slow


class Unsupported(Exception):
    """The runtime has no kernel for the model, or declares it out of its limits."""


class RawTensor(NamedTuple):
    """A tensor of a type that this interpreter's NumPy may not know, a whole byte or more each."""

    dtype: str
    shape: tuple[int, ...]
    data: bytes


def encode(value: Any) -> tuple[Any, ...]:
    if type(value) is np.ndarray and (name := _NAMES.get(value.dtype)):
        return ("tensor", name, value.shape, value.tobytes())
    if isinstance(value, RawTensor):
        return ("tensor", *value)
    if value is None:
        return ("none",)
    if isinstance(value, (list, tuple)):
        return ("sequence", [encode(item) for item in value])
    if isinstance(value, dict):
        return ("map", [(np.asarray(key).item(), encode(item)) for key, item in value.items()])
    array = np.asarray(value)
    if array.dtype.kind in "OUST":
        return ("tensor", "string", array.shape, [_text(item) for item in array.ravel().tolist()])
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    name = _NAMES.get(array.dtype) or _NAMES.setdefault(array.dtype, array.dtype.name)
    return ("tensor", name, array.shape, array.tobytes())


def _text(item: object) -> str:
    return item.decode(errors="replace") if isinstance(item, bytes) else str(item)


def decode(message: tuple[Any, ...]) -> Any:
    """The value as NumPy holds it, in memory of its own."""
    kind = message[0]
    if kind == "none":
        return None
    if kind == "sequence":
        return [decode(item) for item in message[1]]
    if kind == "map":
        return {key: decode(item) for key, item in message[1]}
    _, name, shape, data = message
    if name == "string":
        return np.array(data, object).reshape(shape)
    return np.ndarray(shape, _dtype(name), data).copy()


@cache
def _dtype(name: str) -> Any:
    with contextlib.suppress(TypeError):
        return np.dtype(name)
    try:
        import ml_dtypes

        return np.dtype(getattr(ml_dtypes, name))
    except (ImportError, AttributeError):
        raise Unsupported(f"the worker's ml_dtypes is missing, or lacks {name}") from None
