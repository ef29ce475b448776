"""LSTM with attention over a memory, and LSTM on 8-bit weights."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opdiff.core.expectation import Expectation
from opdiff.core.values import Array
from opdiff.operators import Context, OpId, Step, declare, oracle, require, traits
from opdiff.oracles.bounds import ANY_ZERO, Approx
from opdiff.oracles.elementary import softmax, tanh
from opdiff.oracles.microsoft.attending import size_traits
from opdiff.oracles.microsoft.fused import (
    BYTES,
    FLOAT32,
    INT32,
    named,
    operand,
    padded,
    refuse_unread,
    require_shape,
)
from opdiff.oracles.onnx.quantization.requantize import centred
from opdiff.oracles.onnx.quantization.saturation import saturation_traits
from opdiff.oracles.onnx.sequence_models.recurrent import (
    Cell,
    Layer,
    Variation,
    left_open,
    recurrent,
    recurrent_traits,
)
from opdiff.traits import Fact, Facts, holding

ATTENDING, DYNAMIC = named("AttnLSTM", "DynamicQuantizeLSTM")
_LSTM, _REALS = OpId("", "LSTM"), ("float32", "float64")
_SETTINGS = {"direction": "forward", "hidden_size": int, "input_forget": 0, "clip": float}
_SETTINGS |= {"activations": list[str], "activation_alpha": list[float]}
_SETTINGS |= {"activation_beta": list[float]}


def _declare(
    op: str, real: tuple[str, ...], weights: tuple[str, ...], more: dict[str, Any]
) -> None:
    inputs = {"X": real, "W": weights, "R": weights, "B?": real, "sequence_lens?": INT32}
    inputs |= dict.fromkeys(("initial_h?", "initial_c?", "P?"), real)
    outputs = dict.fromkeys(("Y?", "Y_h?", "Y_c?"), real)
    declare(op, inputs=inputs | more, outputs=outputs, attributes=_SETTINGS)


_declare(
    ATTENDING,
    _REALS,
    _REALS,
    dict.fromkeys(("QW?", "MW?", "V?", "M?"), _REALS) | {"memory_seq_lens?": INT32, "AW?": _REALS},
)
_declare(
    DYNAMIC,
    FLOAT32,
    BYTES,
    {"W_scale": FLOAT32, "W_zero_point": BYTES, "R_scale": FLOAT32, "R_zero_point": BYTES},
)


@dataclass(frozen=True)
class _Attending(Variation):
    """The attention state is a third one, which the gates read beside X."""

    weights: Approx  # the part of W for that state, as [direction, gate, depth, hidden]
    query: Approx
    keys: Approx  # [direction, batch, step, size]
    vector: Approx
    memory: Approx
    seen: Array
    mixer: Approx | None

    def more_state(self, like: Approx) -> list[Approx]:
        # Ruling absent-zeros.
        return [Approx(np.zeros((like.shape[0], self.weights.shape[2])), ANY_ZERO, like.precision)]

    def cell(self, side: int, cell: Cell, layer: Layer) -> Cell:
        weights, depth = self.weights[side], self.weights.shape[2]

        def step(t: int, h: Approx, c: Approx, state: Approx) -> tuple[Approx, ...]:
            terms = layer.terms + depth
            inputs = layer.inputs[t : t + 1].sum(np.asarray, depth + 1)
            inputs = left_open(inputs + state.dot(weights, np.matmul, terms))
            h, c = cell(replace(layer, inputs=inputs, terms=terms), 0, h, c)
            context = self._context(side, h)
            if self.mixer is None:
                return h, c, context
            both = Approx.joined(lambda *a: np.concatenate(a, 1), h, context)
            return h, c, both @ self.mixer[side]

        return step

    def _context(self, side: int, h: Approx) -> Approx:
        sums = left_open(self.keys[side] + (h @ self.query[side])[:, None])
        scores = tanh(sums) @ self.vector[side]
        scores = scores.where(self.seen, scores.constant(-np.inf))  # ruling padded-memory
        return (softmax(scores, 1)[:, None] @ self.memory)[:, 0]


@oracle(ATTENDING, newest=1)
def attending_lstm(
    ctx: Context, x: Array, w: Array, r: Array, *rest: Any, **given: Any
) -> tuple[Expectation, ...]:
    *usual, query, to_keys, vector, memory, lengths, mixer = padded(rest, 11)
    refuse_unread(ctx, no_attention=any(a is None for a in (query, to_keys, vector, memory)))
    require(x.ndim == r.ndim == memory.ndim == 3, "X, R and M must have rank 3")
    require(vector.ndim == 2 and (mixer is None or mixer.ndim == 3), "V or AW has a wrong rank")
    (_, batch, width), (sides, _, size), (_, steps, depth) = x.shape, r.shape, memory.shape
    require(len(memory) == batch and steps, "M needs steps for each sample")
    require_shape("V", vector, (sides, inner := vector.shape[1]))
    require_shape("QW", query, (sides, size, inner))
    require_shape("MW", to_keys, (sides, depth, inner))
    own = depth if mixer is None else mixer.shape[2]
    require_shape("AW", mixer, (sides, depth + size, own))
    require_shape("W", w, (sides, 4 * size, width + own))  # ruling attention-weights
    require_shape("memory_seq_lens", lengths, (batch,))
    lengths = np.full(batch, steps) if lengths is None else lengths
    require(((lengths > 0) & (lengths <= steps)).all(), "memory_seq_lens is out of range")
    seen = np.arange(steps) < lengths[:, None]
    values = operand(ctx, np.where(seen[..., None], memory, 0))
    # Ruling masked-in-part: padding may be skipped, or multiplied by 0.
    values = values.unknown_where(~seen[..., None] & ~np.isfinite(memory))
    variation = _Attending(
        operand(ctx, w[..., width:].reshape(sides, 4, size, own).swapaxes(2, 3)),
        operand(ctx, query),
        values @ operand(ctx, to_keys[:, None]),
        operand(ctx, vector),
        values,
        seen,
        None if mixer is None else operand(ctx, mixer),
    )
    standard = replace(ctx, op=_LSTM)
    return recurrent(standard, x, w[..., :width], r, *usual, variation=variation, **given)[:3]


def _coarse(x: Approx, *others: Array) -> Approx:
    """Ruling dynamic-lstm: as 8 bits hold it, over its own range and that of the others."""
    ends = np.concatenate([x.value - x.error, x.value + x.error, *others, 0], None)
    if not (span := np.ptp(ends)) < x.precision.largest or np.any(x.overflow):
        return left_open(x.unknown_where(True))  # ruling dynamic-range
    error = span * (0.5 / 255 + 8 * x.precision.unit) + 256 * x.precision.underflow
    return Approx(x.value, np.full(x.shape, error) + x.error, x.precision, x.overflow)


@dataclass(frozen=True)
class _Quantizing(Variation):
    initial: Array
    staggered: list[bool]  # by direction: whether a step may take each sample at another time

    def data(self, x: Approx) -> Approx:
        return _coarse(x)

    def cell(self, side: int, cell: Cell, layer: Layer) -> Cell:
        others = []
        if self.staggered[side]:  # then it may meet any state that the functions can give
            far = layer.inputs.constant([-(2.0**60), 2.0**60])
            gate, _, squashed = (np.append(f(far, None).value, 0) for f in layer.functions)
            others = [np.outer(gate, squashed), self.initial]
        return lambda t, h, c: cell(layer, t, _coarse(h, *others), c)


def _dequantized(name: str, codes: Array, scale: Array, zero: Array) -> Array:
    """In the layout of LSTM's weights."""
    require(codes.ndim == 3, f"{name} must have rank 3")
    for kind, parameter in (("scale", scale), ("zero_point", zero)):
        require_shape(f"{name}_{kind}", parameter, codes.shape[:1], codes.shape[::2])
    scale, zero = (x[:, None] if x.ndim == 2 else x[:, None, None] for x in (scale, zero))
    return np.asarray(centred(codes, zero) * scale, np.float32).swapaxes(1, 2)


@oracle(DYNAMIC, newest=1)
def dynamic_lstm(
    ctx: Context, x: Array, w: Array, r: Array, *rest: Any, **given: Any
) -> tuple[Expectation, ...]:
    w, r = _dequantized("W", w, *rest[5:7]), _dequantized("R", r, *rest[7:])
    lengths, initial = rest[1:3]
    is_uneven = lengths is not None and len(np.unique(lengths)) > 1
    staggered = [is_uneven and given["direction"] == "reverse", is_uneven]
    if not all(np.isfinite(each).all() for each in rest[:5] if each is not None):
        initial = np.array(np.nan)  # which some state may then be
    variation = _Quantizing(np.zeros(0) if initial is None else initial, staggered)
    return recurrent(replace(ctx, op=_LSTM), x, w, r, *rest[:5], variation=variation, **given)


@traits(ATTENDING, like="LSTM")
def attending_traits(step: Step, *inputs: Any, **given: Any) -> Iterator[Fact]:
    yield from recurrent_traits(replace(step, op=_LSTM), *inputs, **given)
    vector, memory, lengths = padded(inputs, 13)[10:]
    yield from size_traits(memory_steps=memory.shape[1], memory_depth=memory.shape[2])
    facts: Facts = {
        "padded memory": lengths is not None and (lengths < memory.shape[1]).any(),
        "a score may pass 88": (np.abs(vector.astype(np.float64)).sum(1) > 88).any(),
    }
    yield from holding(facts)


@traits(DYNAMIC, like="LSTM")
def dynamic_traits(
    step: Step, x: Array, w: Array, r: Array, *rest: Any, **given: Any
) -> Iterator[Fact]:
    standard = replace(step, op=_LSTM)
    yield from recurrent_traits(standard, x, w, r.swapaxes(1, 2), *rest[:5], **given)
    for codes, scale, zero in ((w, *rest[5:7]), (r, *rest[7:])):
        facts: Facts = {
            "quantized per channel": scale.ndim > 1,
            "a zero point is not 0": zero.any(),
            "zero points differ": (zero != zero.flat[0]).any(),
        }
        yield from holding(facts)
        yield from saturation_traits(np.full(1, 255, np.uint8), codes) if codes.shape[1] > 1 else []
