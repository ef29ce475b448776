"""Values: what flows along the edges of a model."""

import math
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from opdiff.core.dtypes import STRING, dtype_name, is_complex, is_float, is_integer

Array: TypeAlias = NDArray[Any]
# A tensor, a sequence, a map or an empty optional. A full optional is just its element.
Value: TypeAlias = Array | list[Any] | dict[Any, Any] | None
Feeds: TypeAlias = dict[str, Value]  # one run's inputs, by name

_FEW = 12


def widened(array: Array) -> Array:
    """The same numbers in a type that NumPy can do arithmetic on and print."""
    if is_float(array.dtype):
        with np.errstate(invalid="ignore"):  # a signalling NaN is still a NaN
            return array.astype(np.float64)
    if is_complex(array.dtype):
        return array.astype(np.complex128)
    if is_integer(array.dtype) and array.dtype != np.uint64:
        return array.astype(np.int64)
    return array


def tensors_in(values: Iterable[object]) -> list[Array]:
    """Those among these values, and those in the sequences among them."""
    items = (item for value in values for item in (value if isinstance(value, list) else [value]))
    return [item for item in items if isinstance(item, np.ndarray)]


def type_text(value: Value) -> str:
    if isinstance(value, np.ndarray):
        return f"{dtype_name(value.dtype)}[{','.join(map(str, value.shape))}]"
    if value is None:
        return "none"
    return f"{'sequence' if isinstance(value, list) else 'map'}[{len(value)}]"


def element_texts(array: Array) -> list[str]:
    """Each element in the fewest digits that tell it from its neighbours."""
    if array.dtype == STRING:
        return [repr(text) for text in array.flat]
    if is_float(array.dtype):
        # The small types print too few digits of their own.
        floats = array if array.dtype.itemsize >= 4 else array.astype(np.float32)
        return [str(number).removesuffix(".0") for number in floats.flat]
    return [str(element) for element in (array if is_complex(array.dtype) else widened(array)).flat]


def value_text(value: Value, limit: int = 64, hidden: Array | None = None, focus: int = 0) -> str:
    """A value on one line; past `limit` elements, a few at `focus`. `hidden` ones show as ?."""
    if isinstance(value, list):
        return "[" + ", ".join(value_text(item, limit) for item in value) + "]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{k!r}: {value_text(v, limit)}" for k, v in value.items()) + "}"
    if value is None:
        return "none"
    if value.size == 0:
        return "[]"
    start = max(focus - 2, 0) * (value.size > limit)
    window = slice(start, start + (min(limit, _FEW) if value.size > limit else limit))
    texts = element_texts(value.ravel()[window])
    if hidden is not None:
        texts = ["?" if h else text for text, h in zip(texts, hidden.flat[window], strict=False)]
    if value.size <= limit:
        return _nested(texts, value.shape)
    after = value.size - start - len(texts)
    texts = [f"{start} before ..."] * bool(start) + texts + [f"... {after} more"] * bool(after)
    return f"[{', '.join(texts)}]"


def _nested(texts: list[str], shape: tuple[int, ...]) -> str:
    if not shape:
        return texts[0]
    step = math.prod(shape[1:])
    rows = (_nested(texts[i * step : (i + 1) * step], shape[1:]) for i in range(shape[0]))
    return "[" + ", ".join(rows) + "]"
