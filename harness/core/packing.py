"""Large tensors as short text. A shrunk case's values are regular, and so compress very well."""

import base64
import lzma

import numpy as np

from opdiff.core.values import Array

MOST_LISTED = 256  # elements; a tensor with more is packed
MOST_MODEL_BYTES = 2**14


def is_long(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.size > MOST_LISTED and value.dtype != object


def packed(array: Array) -> str:
    """The first byte of every element, then the second and so on, in xz and base64."""
    planes = np.ascontiguousarray(array).reshape(-1, 1).view(np.uint8).T
    return base64.b64encode(lzma.compress(planes.tobytes(), preset=1)).decode()


def unpacked(text: str, dtype: "np.dtype[np.generic] | str") -> Array:
    planes = np.frombuffer(lzma.decompress(base64.b64decode(text)), np.uint8)
    return planes.reshape(np.dtype(dtype).itemsize, -1).T.copy().view(dtype).ravel()
