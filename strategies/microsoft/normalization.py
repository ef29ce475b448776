"""Normalizations, with the sums and look-ups that come before them."""

import numpy as np

from opdiff.core.dtypes import DTYPES
from opdiff.operators import generator
from opdiff.oracles.microsoft.normalization import EMBED, GATED, SIMPLIFIED, SKIP, SKIP_SIMPLIFIED
from opdiff.oracles.microsoft.quantized_encoders import QUANTIZED_EMBED
from opdiff.strategies.draft import Draft
from opdiff.strategies.onnx.quantization.requantize import codes, scale, zero_point
from opdiff.strategies.shapes import WITH_AXES, Shape

_FLOAT32, _INT32 = DTYPES["float32"], DTYPES["int32"]
_MOST_ELEMENTS = 1 << 15


def _tokens(d: Draft, ranks: dict[int, int]) -> Shape:
    d.number("epsilon", 1e-5, 1e-6, 1, 2**-10)
    simplest = 3 if 3 in ranks else 1
    return d.shape("x", ranks, simplest_rank=simplest, limit=_MOST_ELEMENTS, empty_percent=3)


@generator(SIMPLIFIED)
def simplified(d: Draft) -> None:
    shape = _tokens(d, WITH_AXES)
    d.set("axis", axis := d.axis("axis", len(shape), simplest=-1))
    d.set("stash_type", 1)
    d.tensor("x", shape)
    d.tensor("scale", shape[axis:])
    d.output("y", len(shape))
    if d.choices.flag("statistics", 30):
        d.output("inv_std_var", len(shape), _FLOAT32)


@generator(SKIP, SKIP_SIMPLIFIED)
def skip_normalization(d: Draft) -> None:
    shape = _tokens(d, {2: 1, 3: 4})
    d.tensor("x", shape)
    forms = {"same": shape, "one sample": (1, *shape[1:]), "no batch": shape[1:]}
    form = d.choices.pick("skip", dict(zip(forms, (6, 1, 1), strict=True)))
    d.tensor("skip", forms[form] if len(shape) == 3 else shape)
    d.tensor("gamma", shape[-1:])
    for name in ("beta", "bias")[d.op == SKIP_SIMPLIFIED :]:
        if d.given(name, 60):
            d.tensor(name, shape[-1:])
    d.output("y", len(shape))
    more = d.choices.pick("more outputs", {None: 4, "sum": 4, "all": 2})
    for name in ("mean", "inv_std_var") if more else ():
        d.output(name, len(shape), _FLOAT32) if more == "all" else d.skip_output()
    if more:
        d.output("sum", len(shape))


@generator(EMBED)
def embed_normalization(d: Draft) -> None:
    batch, length, width = (max(n, 1) for n in _tokens(d, {3: 1}))
    words = d.length("words", d.room_beside(width), empty_percent=0)
    places = length + d.choices.integer("spare positions", 0, 3)
    has_segments = d.choices.flag("segments", 60)

    def ids(name: str, count: int, rows: int = batch) -> None:
        d.fixed(name, d.rng().integers(count, size=(rows, length)), _INT32)

    ids("ids", words)
    ids("segment_ids", 2) if has_segments else d.skip()
    d.tensor("words", (words, width))
    d.tensor("positions", (places, width))
    d.tensor("segments", (2, width)) if has_segments else d.skip()
    d.tensor("gamma", (width,))
    d.tensor("beta", (width,))
    d.mark_weights(5)
    if has_mask := d.given("mask", 60):
        d.fixed("mask", np.arange(length) < d.rng().integers(length + 1, size=(batch, 1)), _INT32)
    if d.given("position_ids", 35):
        ids("position_ids", places, 1 if d.choices.flag("the same for all", 40) else batch)
    has_index = d.choices.pick("mask_index_type", {None: 4, 1: 1} | ({} if has_mask else {0: 2}))
    if has_index is not None:
        d.set("mask_index_type", has_index)
    d.output("y", 3)
    d.skip_output() if has_index == 0 else d.output("mask_index", 1, _INT32)
    if d.choices.flag("sum wanted", 35):
        d.output("sum", 3)


@generator(QUANTIZED_EMBED)
def quantized_embed_normalization(d: Draft) -> None:
    batch, length, width = (max(n, 1) for n in _tokens(d, {3: 1}))
    words = d.length("words", d.room_beside(width), empty_percent=0)
    places = length + d.choices.integer("spare positions", 0, 3)
    has_segments = d.choices.flag("segments", 60)
    shapes: dict[str, Shape] = {"words": (words, width), "positions": (places, width)}
    shapes |= {"segments": (2, width) * has_segments, "gamma": (width,), "beta": (width,)}
    d.fixed("ids", d.rng().integers(words, size=(batch, length)), _INT32)
    if has_segments:
        d.fixed("segment_ids", d.rng().integers(2, size=(batch, length)), _INT32)
    else:
        d.skip()
    for name, shape in shapes.items():
        codes(d, name, shape, d.dtype) if shape else d.skip()
    d.mark_weights(5)
    if d.given("mask", 60):
        d.fixed("mask", np.arange(length) < d.rng().integers(length + 1, size=(batch, 1)), _INT32)
    for name, shape in shapes.items():
        scale(d, f"{name}_scale", (), _FLOAT32, 2**-6) if shape else d.skip()
    for name, shape in shapes.items():
        zero_point(d, f"{name}_zero_point", (), d.dtype) if shape else d.skip()
    d.mark_weights(10)
    d.output("y", 3, _FLOAT32)
    d.output("mask_index", 1, _INT32)


@generator(GATED)
def gated_rms_norm(d: Draft) -> None:
    *rest, size = _tokens(d, WITH_AXES)
    d.option("activation", {"silu": 3, "sigmoid": 2, "swish": 1})
    size, heads = max(size, 1), d.choices.integer("heads", 1, 2)
    d.tensor("x", (*rest, heads * size))
    d.tensor("scale", (size,))
    d.tensor("gate", (*rest, heads * size))
    d.output("y", len(rest) + 1)
