"""How far one value is from another."""

import re
from collections.abc import Mapping

import numpy as np

from opdiff.core.dtypes import is_complex, is_float
from opdiff.core.values import Array, Value, type_text
from opdiff.findings.comparison import Distance

_SCORES = re.compile("logit|prob|score|class|pred", re.IGNORECASE)


def distances(got: Mapping[str, Value], reference: Mapping[str, Value]) -> list[Distance]:
    return [distance(name, got[name], reference[name]) for name in got if name in reference]


def distance(name: str, got: Value, reference: Value) -> Distance:
    if _layout(got) != _layout(reference):
        problem = f"is {type_text(got)}, against {type_text(reference)}"
        return Distance(output=name, problem=problem)
    ours, theirs = _as_one(got), _as_one(reference)
    if not (_is_amount(ours) and _is_amount(theirs)):
        differs = ours.astype(object) != theirs.astype(object)
        share = float(np.mean(differs)) if ours.size else 0
        return Distance(output=name, relative=share, are_labels=True)
    found = _of_amounts(name, ours, theirs)
    are_scores = ours.ndim in (1, 2) or (ours.ndim and _SCORES.search(name))
    if are_scores and ours.shape[-1] > 1 and ours.size and not is_complex(ours.dtype):
        tops = [np.argmax(each.astype(np.float64), -1) for each in (ours, theirs)]
        found.rows, found.top_changed = np.size(tops[0]), int(np.sum(tops[0] != tops[1]))
    return found


def relative_error(got: Array, reference: Array) -> float:
    """Of two inner values. One that is not finite where the other is counts as wholly wrong."""
    found = _of_amounts("", got, reference)
    return max(found.relative, 1) if found.problem else found.relative


def size_ratio(got: Array, reference: Array) -> float:
    """Of their L2 norms, or 1 if one is zero or not finite."""
    with np.errstate(all="ignore"):
        ratio = np.linalg.norm(got.astype(float)) / np.linalg.norm(reference.astype(float))
    return float(ratio) if 0 < ratio < np.inf else 1


def _of_amounts(name: str, got: Array, reference: Array) -> Distance:
    wide = np.complex128 if is_complex(got.dtype) else np.float64
    ours, theirs = (each.astype(wide).ravel() for each in (got, reference))
    is_finite, problem = np.isfinite(ours) & np.isfinite(theirs), ""
    if not is_finite.all():
        is_alike = is_finite | (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
        if count := int(np.sum(~is_alike)):
            problem = f"has NaN or infinity on one side only, in {count:,} of {ours.size:,} places"
        ours, theirs = ours[is_finite], theirs[is_finite]
    # Scaled down first, since the squares of large numbers overflow.
    scale = float(max(np.abs(each).max(initial=0) for each in (ours, theirs))) or 1
    ours, theirs = ours / scale, theirs / scale
    errors = np.abs(ours - theirs)
    size = np.linalg.norm(theirs) or np.linalg.norm(ours) or 1
    relative, largest = np.linalg.norm(errors) / size, float(errors.max(initial=0)) * scale
    largest = min(largest, np.finfo(float).max)
    return Distance(output=name, relative=float(relative), largest=largest, problem=problem)


def _is_amount(array: Array) -> bool:
    """Codes of 8 bits are amounts, and wider integers are mostly labels or indices."""
    dtype = array.dtype
    return is_float(dtype) or is_complex(dtype) or (dtype.kind in "iu" and dtype.itemsize == 1)


def _layout(value: Value) -> object:
    if isinstance(value, list):
        return list(map(_layout, value))
    return set(value) if isinstance(value, dict) else getattr(value, "shape", None)


def _as_one(value: Value) -> Array:
    """A classifier's maps become rows of scores, and any other sequence one long tensor."""
    if isinstance(value, dict):
        return np.array([value[key] for key in sorted(value)])
    if not isinstance(value, list):
        return np.zeros(0) if value is None else value
    parts = list(map(_as_one, value))
    if all(isinstance(item, dict) for item in value):
        return np.array(parts)
    return np.concatenate(parts, axis=None).reshape(-1, 1)
