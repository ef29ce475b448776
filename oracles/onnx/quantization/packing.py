"""Packing small codes into words, and unpacking them."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from opdiff.core.dtypes import DType, dtype_of
from opdiff.core.expectation import Expectation, Unspecified
from opdiff.core.values import Array
from opdiff.operators import Context, Step, oracle, require, traits
from opdiff.traits import Fact, Facts, holding, that


class Grouping:
    """`size` digits in base `radix` make an index of `width` bits."""

    def __init__(
        self, bits: int | None = None, radix: int | None = None, group_size: int | None = None
    ) -> None:
        if bits is not None:
            require(radix is None and group_size is None, "bits excludes radix and group_size")
            require(1 <= bits <= 8, "bits must be from 1 to 8")
            radix, group_size = 2**bits, 1
        self.radix, self.size = radix or 0, group_size or 0
        require(
            2 <= self.radix <= 256 and 0 < self.size < 63, "needs bits, or radix and group_size"
        )
        self.limit: int = self.radix**self.size
        require(self.limit < 2**63, "a group must fit in int64")
        self.width = (self.limit - 1).bit_length()
        self.places = self.radix ** np.arange(self.size)

    def groups(self, count: int) -> int:
        return -(-count // self.size)


def _in_runs(rows: Array, length: int) -> Array:
    """The last axis cut into runs of this length, with zeros to fill the last."""
    runs = -(-rows.shape[-1] // length)
    padded = np.zeros((*rows.shape[:-1], runs * length), rows.dtype)
    padded[..., : rows.shape[-1]] = rows
    return padded.reshape(*rows.shape[:-1], runs, length)


def _joined(runs: Array) -> Array:
    return runs.reshape(*runs.shape[:-2], runs.shape[-2] * runs.shape[-1])


def _rewritten(rows: Array, width: int, new_width: int) -> Array:
    """Numbers of `width` bits as one stream, lowest bit first, read as numbers of `new_width`."""
    stream = _joined(rows[..., None].astype(np.int64) >> np.arange(width) & 1)
    return np.asarray(_in_runs(stream, new_width) @ (1 << np.arange(new_width)))


def _rows(x: Array, axis: int) -> Array:
    require(-x.ndim <= axis < x.ndim, f"there is no axis {axis}")
    return np.moveaxis(x, axis, -1)


@oracle("Pack", newest=29)
def pack(ctx: Context, x: Array, *, axis: int, output_type: int, **spelling: int) -> Expectation:
    grouping, dtype = Grouping(**spelling), dtype_of(output_type)
    require(dtype in (np.uint8, np.uint32), "words are uint8 or uint32")
    if int(x.max(initial=0)) >= grouping.radix:
        return Unspecified("a code is not below the radix")
    return packed(x, axis, grouping, dtype)


def packed(x: Array, axis: int, grouping: Grouping, dtype: DType) -> Array:
    indices = _in_runs(_rows(x, axis), grouping.size) @ grouping.places
    words = _rewritten(indices, grouping.width, 8 * dtype.itemsize)
    return np.moveaxis(words, -1, axis).astype(dtype)


@oracle("Unpack", newest=29)
def unpack(ctx: Context, x: Array, count: Array, *, axis: int, **spelling: int) -> Expectation:
    grouping, words, word = Grouping(**spelling), _rows(x, axis), 8 * x.dtype.itemsize
    require(count.ndim == 0 and count >= 0, "count must be a scalar, and not negative")
    groups = grouping.groups(int(count))
    needed = -(-groups * grouping.width // word)
    require(words.shape[-1] == needed, f"{count} codes take {needed} words")
    indices = _rewritten(words, word, grouping.width)[..., :groups]
    if int(indices.max(initial=0)) >= grouping.limit:
        return Unspecified("a group's index is out of range")
    digits = _joined(indices[..., None] // grouping.places % grouping.radix)
    return np.moveaxis(digits[..., : int(count)], -1, axis).astype(np.uint8)


@traits("Pack", "Unpack", replaces=that("=", "bits", "radix"))
def packing_traits(step: Step, x: Array, count: Any = None, **given: Any) -> Iterator[Fact]:
    grouping = Grouping(*map(given.get, ("bits", "radix", "group_size")))
    codes = x.shape[given["axis"]] if count is None else int(count)
    facts: Facts = {
        "groups straddle bytes": 8 % grouping.width,
        "groups wider than 32 bits": grouping.width > 32,
        "partial group": codes % grouping.size,
        "not the last axis": given["axis"] % x.ndim < x.ndim - 1,
    }
    yield from holding(facts)
