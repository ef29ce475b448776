"""Fourier transforms."""

import math
from collections.abc import Callable

import numpy as np

from opdiff.core.choice import Role
from opdiff.core.values import Array
from opdiff.operators import generator
from opdiff.strategies.choices import odds
from opdiff.strategies.draft import Draft

_MOST_SAMPLES = 4200
# Powers of two, their neighbours, primes and mixed radices each have an algorithm of their own.
_LENGTHS = odds(
    dict.fromkeys((1, 2, 3, 4, 5, 6, 8), 8)
    | dict.fromkeys((7, 9, 10, 12, 15, 16, 17, 32), 3)
    | dict.fromkeys((30, 31, 64, 100, 128, 256, 400, 512), 1)
)


def _finite(d: Draft) -> Callable[[Array], Array] | None:
    """Usually takes out NaN and infinity, which leave their whole transform unspecified."""
    if d.choices.flag("may be infinite", 15):
        return None
    return lambda x: np.where(np.isfinite(x.astype(np.float64)), x, np.ones_like(x))


@generator("DFT")
def dft(d: Draft) -> None:
    choose = d.choices
    # Version 17 has a batch axis before the signal's.
    ranks = {1: 4} if d.version >= 20 else {}
    ranks |= {2: 10, 3: 6, 4: 2, 5: 1, 6: 1}
    shape = list(d.shape("x", ranks, simplest_rank=min(ranks), limit=256, empty_percent=5))
    rank, default = len(shape), 1 if d.has("axis") else len(shape) - 1
    axis = (default + choose.integer("axis", 0, rank - 1)) % rank
    room = _MOST_SAMPLES // math.prod(max(n, 1) for i, n in enumerate(shape) if i != axis)
    if shape[axis] and choose.flag("own signal length", 75):
        shape[axis] = d.length("signal", room, _LENGTHS, empty_percent=0)
    inverse, onesided = d.option("inverse", {0: 3, 1: 2}), d.option("onesided", {0: 3, 1: 2})
    is_complex = inverse if onesided else choose.flag("complex", 55)
    d.tensor("x", (*shape, 1 + is_complex), adjust=_finite(d))

    no_length = shape[axis] <= (inverse and onesided)
    if d.given("dft_length", 95 if no_length else 45):
        if choose.flag("dft_length near the signal's", 35):
            whole = 2 * (shape[axis] - 1) if inverse and onesided else shape[axis]
            length = max(whole + choose.pick("dft_length step", {0: 1, 1: 1, -1: 1}), 1)
        else:
            length = d.length("dft_length", room, _LENGTHS, empty_percent=0)
        d.fixed("dft_length", length, d.index_dtype("dft_length", 1))
    written = axis - (rank + 1) * choose.flag("axis flipped", 35)
    if d.has("axis"):
        d.set("axis", written)
    elif axis != default or choose.flag("axis given", 40):
        d.fixed("axis", written, np.int64)
    d.output("y", rank + 1)


@generator("STFT")
def stft(d: Draft) -> None:
    choose = d.choices
    batch = d.length("batch", 4)
    length = d.length("frame", 512, _LENGTHS, empty_percent=0)
    # The simplest case gives the length, since not every runtime has the default.
    source = choose.pick("frame given by", {"length": 6, "window": 6, "both": 6, "neither": 1})
    step = d.length("frame_step", 512, odds({1: 4, 2: 4, 3: 3, 4: 2, 5: 1, 8: 1}), empty_percent=0)
    samples = length
    if source != "neither":
        frames = d.length("frames", _MOST_SAMPLES // max(length, step), empty_percent=1)
        left_over = choose.integer("left over", 0, step - 1, role=Role.NUMBER)
        samples = max(length + (frames - 1) * step + left_over, 0)
    is_complex = not d.option("onesided", {1: 2, 0: 3}) and choose.flag("complex", 60)
    integers, finite = d.index_dtype("lengths", 1), _finite(d)
    if samples >= length and choose.flag("extreme frame_step", 3):
        step = int(np.iinfo(integers).max)

    d.tensor("signal", (batch, samples, 1 + is_complex), adjust=finite)
    d.fixed("frame_step", step, integers)
    if source in ("window", "both"):
        d.tensor("window", (length,), adjust=finite)
    else:
        d.skip()
    if source in ("length", "both"):
        d.fixed("frame_length", length, integers)
    d.output("y", 4)
