"""What the generators of this domain share."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from opdiff.core.choice import Role
from opdiff.core.dtypes import DTYPES, STRING, DType
from opdiff.core.values import Array
from opdiff.strategies.draft import Draft
from opdiff.strategies.shapes import Shape

FLOAT32, INT64 = DTYPES["float32"], DTYPES["int64"]
_TRANSFORMS = {"NONE": 8, "LOGISTIC": 4, "SOFTMAX": 4, "SOFTMAX_ZERO": 2, "PROBIT": 2}
_WORDS = ("a", "b", "", "A", "é", "a ", "_Unused", "a long category's name")


def samples(d: Draft, *, may_be_one: bool = True, limit: int = 2**13) -> Shape:
    """The shape of a batch of samples, or at times of a single one."""
    ranks = {1: 1, 2: 9} if may_be_one else {2: 1}
    shape = d.shape("x", ranks, simplest_rank=2, limit=limit, may_be_empty=lambda axis: axis == 0)
    return shape if shape[-1] else (0, 1)  # a batch may be empty, but no model has no features


def trained(d: Draft) -> np.random.Generator:
    """For what a model has learnt, which stays the same from one run to the next."""
    return np.random.default_rng(d.choices.integer("model seed", 0, 2**16, role=Role.SEED))


def weights(d: Draft, name: str, rng: np.random.Generator, *shape: int, share: float = 0) -> Array:
    """With a `share`, they are positive and at most that, as for a probability."""
    size = math.prod(shape)
    kinds = {
        "counting": np.arange(size) % 7 + 2.0,
        "small integers": rng.integers(-3, 4, size),
        "ordinary": rng.standard_normal(size),
        "eighths": rng.integers(9, size=size) / 8,
        "zeros and ones": rng.integers(2, size=size),  # as the pure leaves of a forest have
    }
    odds = dict(zip(kinds, (1, 3, 4, 2, 2), strict=True))
    numbers = kinds[d.choices.pick(f"{name} values", odds)]
    numbers = np.abs(numbers) * share / max(np.abs(numbers).max(initial=0), 1) if share else numbers
    return np.asarray(numbers, FLOAT32).reshape(shape)


def floats(d: Draft, name: str, numbers: Array) -> None:
    d.set(name, numbers.ravel().tolist())


def transform(d: Draft) -> str:
    return d.option("post_transform", _TRANSFORMS)


def distinct(d: Draft, name: str, count: int, dtype: DType) -> Array:
    """Keys or labels: from 0 on, or else any."""
    is_odd = d.choices.flag(f"odd {name}", 50)
    listed: Sequence[Any] = range(count)
    if dtype == STRING:
        listed = [*_WORDS * is_odd, *(f"s{n}" for n in range(1, count + 1))]
    elif is_odd:
        listed = [7, -1, 0, 2**40 if dtype.itemsize == 8 else 300, *range(count + 8, 8, -1)]
    return np.array(listed[:count], dtype)


def class_labels(d: Draft, count: int, ints: str) -> DType:
    """Sets them, and returns their type. `ints` is the name of the attribute for numbers."""
    dtype = STRING if d.choices.flag("string labels", 35) else INT64
    name = "classlabels_strings" if dtype == STRING else ints
    d.set(name, distinct(d, "labels", count, dtype).tolist())
    return dtype


def classes(d: Draft, most: int) -> int:
    """Runtimes treat two apart, so that is not the simplest: a trigger can then name it."""
    return (
        2 if d.choices.flag("two classes", 45) else 2 + d.length("classes", most, empty_percent=0)
    )


def targets(d: Draft, most: int) -> int:
    """So too with one."""
    return 1 if d.choices.flag("one target", 45) else 1 + d.length("targets", most, empty_percent=0)
