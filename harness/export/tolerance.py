"""One `rtol` and `atol` for a whole case, as runners other than opdiff want them."""

import numpy as np

from opdiff.core.dtypes import float_info, is_complex, is_float
from opdiff.core.values import Array, Value, tensors_in, widened
from opdiff.core.verdict import IMPRECISE_MULTIPLE
from opdiff.oracles.bounds import ANY_ZERO

# A tolerance stays this far below the numbers, or within a few units in a coarse type's last place.
_MOST_SHARE, _MOST_PLACES = 1 / 64, 4
_MOST_RTOL = 1 / 4
_MARGIN = 1.01  # a runner works its tolerance out in the output's own type


def sharp_tolerance(values: list[Value], bounds: list[Array]) -> dict[str, float] | None:
    """A tolerance that passes every right result, and none that opdiff would call wrong."""
    tensors = ((t, bound) for v, bound in zip(values, bounds, strict=True) for t in tensors_in([v]))
    parts = [_elements(tensor, bound) for tensor, bound in tensors if tensor.dtype != object]
    size, least, most = np.concatenate([np.zeros((3, 0)), *parts], axis=1)
    if not least.any():
        return {"rtol": 0, "atol": 0}
    most_atol = _MOST_SHARE * min(1, *(part[0].max(initial=0) or 1 for part in parts))
    floor, found = least[size == 0].max(initial=0), []
    with np.errstate(all="ignore"):
        for atol in np.unique(np.maximum([0, *np.quantile(least, np.linspace(0, 1, 9))], floor)):
            rtol = ((least - atol) / size)[size > 0].max(initial=0)
            tolerance = _MARGIN * (atol + rtol * size)
            if atol <= most_atol and rtol <= _MOST_RTOL and (tolerance <= most).all():
                found.append((np.nan_to_num(tolerance / most).mean(), rtol, atol))
    if not found:
        return None
    _, rtol, atol = min(found)
    return {"rtol": float(_MARGIN * rtol), "atol": float(_MARGIN * atol)}


def _elements(tensor: Array, bound: Array) -> Array:
    """Three rows, for each finite element: its size, and the least and most error to allow it."""
    with np.errstate(all="ignore"):
        size = np.abs(widened(tensor) * 1.0).ravel()
    least = np.broadcast_to(bound, tensor.shape).ravel()
    if is_float(tensor.dtype) or is_complex(tensor.dtype):
        place = float(float_info(tensor.dtype).eps)
        # An exact element beside rounded ones is held as if it had been rounded once.
        most = IMPRECISE_MULTIPLE * np.where(least > ANY_ZERO, least, place * size + ANY_ZERO)
        most = np.minimum(most, max(_MOST_SHARE, _MOST_PLACES * place) * (size.max(initial=0) or 1))
    else:
        most = np.floor(least) + 0.99
    return np.stack([size, least, most])[:, np.isfinite(size)]
