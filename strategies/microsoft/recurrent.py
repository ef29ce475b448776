"""LSTM with attention over a memory, and LSTM on 8-bit weights."""

import numpy as np

from opdiff.core.dtypes import DTYPES
from opdiff.operators import generator
from opdiff.oracles.microsoft.recurrent import ATTENDING, DYNAMIC
from opdiff.strategies.draft import Draft
from opdiff.strategies.onnx.quantization.requantize import codes, scale, zero_point
from opdiff.strategies.onnx.sequence_models.attention import some_lengths
from opdiff.strategies.onnx.sequence_models.recurrent import complete, outlined
from opdiff.strategies.onnx.sequence_models.scaling import Scaled

_FLOAT32 = DTYPES["float32"]
_NEEDED = "the schema marks it optional, but the text has no attention without it"


@generator(ATTENDING, left_out=dict.fromkeys(("no QW", "no MW", "no V", "no M"), _NEEDED))
def attending_lstm(d: Draft) -> None:
    _, x, sides, size, _ = outline = outlined(d, "LSTM")
    (_, batch, width), values = x, Scaled(d)
    steps = d.length("memory steps", min(d.room_beside(batch, limit=256), 40), empty_percent=0)
    most = min(d.room_beside(batch, steps, limit=2**12), 40)
    depth, inner = (d.length(name, most, empty_percent=0) for name in ("depth", "attention"))
    has_mixer = d.choices.flag("AW given", 50)
    own = d.length("attention state", 40, empty_percent=0) if has_mixer else depth
    values.tensor("x", x, 1)
    values.tensor("w", (sides, 4 * size, width + own), (width + own) ** -0.75)
    values.tensor("r", (sides, 4 * size, size), 0.7 / size)
    complete(d, outline, values)
    values.tensor("qw", (sides, size, inner), 1 / size)
    values.tensor("mw", (sides, depth, inner), depth**-0.5)
    values.tensor("v", (sides, inner), inner**-0.75)
    values.tensor("m", (batch, steps, depth), 1)
    if d.given("memory lengths", 60):
        d.fixed("memory_lengths", some_lengths(d, "memory", batch, steps).clip(min=1), np.int32)
    if has_mixer:
        values.tensor("aw", (sides, depth + size, own), 1 / (depth + size))


@generator(DYNAMIC)
def dynamic_lstm(d: Draft) -> None:
    _, x, sides, size, _ = outline = outlined(d, "LSTM")
    values = Scaled(d, _FLOAT32)
    values.tensor("x", x, 1)
    weights = {n: codes(d, n, (sides, k, 4 * size), d.dtype) for n, k in (("w", x[2]), ("r", size))}
    complete(d, outline, values)
    each = (sides, 4 * size) if d.choices.flag("per channel", 40) else (sides,)
    for name, own in weights.items():
        point = f"{name}_zero_point"
        if d.choices.flag(f"any {point}", 70 if d.dtype == np.uint8 and len(each) == 1 else 8):
            zero = zero_point(d, point, each, d.dtype)
        else:  # as quantizers write it
            d.fixed(point, zero := np.full(each, 128 * (d.dtype == np.uint8), d.dtype))
        # The error of 8 bits grows at each step with the sum of a gate's weights.
        reach = np.abs(own - zero.mean()).sum(1).mean()
        scale(d, f"{name}_scale", each, _FLOAT32, (1 if name == "w" else 0.5) / max(reach, 1))
        d.operands[-2:] = d.operands[:-3:-1]  # the scale comes first
