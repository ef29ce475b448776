"""Recurrent layers. Each is a cell, and they share the loop over directions and time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from opdiff.core.dtypes import DType
from opdiff.core.expectation import Expectation, OneOf, Unspecified, Within
from opdiff.core.values import Array
from opdiff.operators import Context, Step, oracle, require, traits
from opdiff.operators.patterns import matches
from opdiff.oracles.bounds import ANY_ZERO, Approx, is_ordinary, working_precision
from opdiff.oracles.onnx.sequence_models.attention import TOO_GENERAL
from opdiff.oracles.onnx.sequence_models.recurrent_activations import (
    DEFAULTS,
    PARAMETERS,
    Activation,
    activation_readings,
)
from opdiff.traits import Fact, Facts, Trait, about, contents, count_traits, holding, value_traits

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_BACKWARDS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


@dataclass(frozen=True)
class Layer:
    """One direction's weights, by gate. A gate's terms may be added up in any order."""

    functions: Sequence[Activation]
    clip: float | None
    inputs: Approx  # X·Wᵀ + Wb, by time and gate
    r: list[Approx]  # transposed
    rb: list[Approx]
    p: list[Approx]
    terms: int

    def weighted(self, state: Approx, weights: Approx, product: np.ufunc) -> Approx:
        """Ruling infinite-recurrence."""
        result = state.dot(weights, product, self.terms)
        return left_open(result) if np.any(weights.special) else result

    def recurrence(self, gate: int, h: Approx) -> Approx:
        return self.weighted(h, self.r[gate], np.matmul) + self.rb[gate]

    def linear(self, t: int, gate: int, h: Approx) -> Approx:
        return self.inputs[t, gate] + self.recurrence(gate, h)


Cell = Callable[..., tuple[Approx, ...]]


class Variation:
    """What an operator that is built around one of these layers changes in it."""

    def data(self, x: Approx) -> Approx:
        return x

    def more_state(self, like: Approx) -> list[Approx]:
        return []

    def cell(self, side: int, cell: Cell, layer: Layer) -> Cell:
        """As a function of the time and the state."""
        return partial(cell, layer)


_AS_IT_IS = Variation()


def _rnn(layer: Layer, t: int, h: Approx) -> tuple[Approx]:
    (f,) = layer.functions
    return (f(layer.linear(t, 0, h), layer.clip),)


def _gru(layer: Layer, t: int, h: Approx, *, linear_before_reset: int) -> tuple[Approx]:
    f, g = layer.functions
    update, reset = (f(layer.linear(t, gate, h), layer.clip) for gate in (0, 1))
    if linear_before_reset:
        new = g(layer.inputs[t, 2] + reset * layer.recurrence(2, h), layer.clip)
    else:
        new = g(layer.linear(t, 2, reset * h), layer.clip)
    mixed = (h.constant(1) - update) * new + update * h
    # As new + update * (h - new), it also rounds the difference.
    error = mixed.error + 2 * h.precision.unit * (1 + update.size) * (h.size + new.size)
    return (Approx(mixed.value, error, h.precision, mixed.overflow),)


def left_open(x: Approx) -> Approx:
    """NaN where nothing is known. A gate would bound any number, though this may be none."""
    return Approx(np.where(np.isinf(x.error), np.nan, x.value), x.error, x.precision, x.overflow)


def _lstm(
    layer: Layer, t: int, h: Approx, c: Approx, *, derived: str, clip_cell: bool
) -> tuple[Approx, Approx]:
    f, g, squash = layer.functions

    def gate(index: int, cell: Approx) -> Approx:
        peephole = layer.weighted(cell, layer.p[index], np.multiply)
        return f(layer.linear(t, index, h) + peephole, layer.clip)

    admit, keep = gate(0, c), gate(2, c)
    if derived == "forget":
        keep = h.constant(1) - admit
    elif derived == "input":
        admit = h.constant(1) - keep
    c = keep * c + admit * g(layer.linear(t, 3, h), layer.clip)
    return gate(1, c) * squash(c, layer.clip if clip_cell else None), c


def _cells(
    op: str, clipped: bool, input_forget: int = 0, linear_before_reset: int = 0
) -> list[Cell]:
    """The cell under each reading."""
    if op != "LSTM":
        return [partial(_gru, linear_before_reset=linear_before_reset) if op == "GRU" else _rnn]
    # Rulings coupled-gates and cell-clip.
    readings = product(["forget", "input"] if input_forget else [""], [True, False][: 1 + clipped])
    return [partial(_lstm, derived=gate, clip_cell=clip_cell) for gate, clip_cell in readings]


@oracle("RNN", "GRU", "LSTM", newest=22)
def recurrent(
    ctx: Context,
    x: Array,
    w: Array,
    r: Array,
    b: Array | None = None,
    sequence_lens: Array | None = None,
    initial_h: Array | None = None,
    initial_c: Array | None = None,
    p: Array | None = None,
    *,
    direction: str,
    hidden_size: int | None = None,
    layout: int = 0,
    clip: float | None = None,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    variation: Variation = _AS_IT_IS,
    **options: int,
) -> tuple[Expectation, ...]:
    require(x.ndim == r.ndim == 3, "X and R must have rank 3")
    require(direction in _BACKWARDS, f"direction must be one of {list(_BACKWARDS)}")
    require(clip is None or clip >= 0, "clip must not be negative")
    x = x.swapaxes(0, 1) if layout else x
    (length, batch, width), size = x.shape, r.shape[2] if hidden_size is None else hidden_size
    sides, gates = len(_BACKWARDS[direction]), GATES[ctx.op]
    lengths = np.full(batch, length) if sequence_lens is None else sequence_lens
    require(lengths.shape == (batch,), "sequence_lens must have one length for each sample")
    require(((lengths >= 0) & (lengths <= length)).all(), "sequence_lens is out of range")
    precision, terms = working_precision(ctx.profile, x.dtype), width + size + 3

    def operand(name: str, array: Array | None, *shape: int) -> Approx:
        if array is None:  # Ruling absent-zeros: their product with infinity may be skipped.
            return Approx(np.zeros(shape), ANY_ZERO, precision)
        require(array.shape == shape, f"{name} must have shape {list(shape)}")
        return Approx.of(array, precision)

    def by_gate(name: str, array: Array | None, count: int, *last: int) -> Approx:
        """With the axes (direction, gate, input, hidden)."""
        shape = sides, count, size, *(last or [1])
        whole = operand(name, array, sides, count * size, *last)
        return whole.moved(lambda array: array.reshape(shape).swapaxes(2, 3))

    def state(array: Array | None) -> Approx:
        if not layout:
            return operand("an initial state", array, sides, batch, size)
        return operand("an initial state", array, batch, sides, size).moved(_swapped)

    weights, recurrent_weights = by_gate("W", w, gates, width), by_gate("R", r, gates, size)
    biases, peepholes = by_gate("B", b, 2 * gates).sum(np.asarray, terms), by_gate("P", p, 3)
    data = variation.data(Approx.of(x[:, None, None], precision))
    inputs = data.dot(weights, np.matmul, terms) + biases[:, :gates]
    # Another order, such as the two biases first, may overflow where this one does not.
    reach = data.size @ weights.size + biases.size[:, :gates] + biases.size[:, gates:]
    inputs.overflow = inputs.overflow | (reach > precision.largest)
    initial = [state(initial_h), state(initial_c)][: 1 + (ctx.op == "LSTM")]

    def outputs(functions: list[Activation], cell: Cell) -> list[Within]:
        passes = []
        for side, backwards in enumerate(_BACKWARDS[direction]):
            layer = Layer(
                functions[side * each :][:each],
                clip,
                inputs[:, side],
                [recurrent_weights[side, gate] for gate in range(gates)],
                [biases[side, gates + gate] for gate in range(gates)],
                [peepholes[side, gate] for gate in range(3)],
                terms,
            )
            start = [value[side] for value in initial]
            start += variation.more_state(start[0])
            step = variation.cell(side, cell, layer)
            passes.append(_unrolled(step, start, lengths, length, backwards, x.dtype))
        y, *last = (Approx.joined(_stacked, *parts) for parts in zip(*passes, strict=True))
        # Rulings padded-steps and no-steps.
        y_axes = (2, 1, 0, 3) if layout else (1, 0, 2, 3)
        is_naive = any(f.name == "Softplus" for f in functions) and is_ordinary(
            x, w, r, b, initial_h, initial_c, p
        )
        stored = partial(_stored, dtype=x.dtype, excused=not is_naive or x.dtype == np.float16)
        return [
            stored(y, np.arange(length)[:, None] >= lengths, y_axes),
            *(stored(s, lengths == 0, (1, 0, 2) if layout else (0, 1, 2)) for s in last),
        ]

    names, each = activations or DEFAULTS[ctx.op] * sides, len(DEFAULTS[ctx.op])
    # RNN's default names two, whatever the direction.
    require(len(names) in (sides * each, 2 * (ctx.op == "RNN")), "wrong number of activations")
    readings = activation_readings(names[: sides * each], activation_alpha, activation_beta)
    if np.isnan([function[1:] for function in readings[0]]).any():
        # Ruling no-default.
        return (Unspecified("Affine and ScaledTanh have no default alpha and beta"),) * 3
    cells = _cells(ctx.op, clip is not None, **options)
    results = [outputs(functions, cell) for functions, cell in product(readings, cells)]
    return tuple(map(OneOf, zip(*results, strict=True)))


def _unrolled(
    cell: Cell, state: list[Approx], lengths: Array, length: int, backwards: bool, dtype: DType
) -> list[Approx]:
    """H at every step, and the last state. A sample keeps its state through its padding."""
    order, history = -1 if backwards else 1, [state[0]]
    for t in range(length)[::order]:
        new = [value.rounded_to(dtype) for value in cell(t, *state)]
        if not (active := t < lengths[:, None]).all():
            new = [value.where(active, old) for value, old in zip(new, state, strict=True)]
        state = new
        history.append(state[0])
    return [Approx.joined(_stacked, *history)[1:][::order], *state]


def _stored(
    result: Approx, idle: Array, axes: tuple[int, ...], dtype: DType, excused: bool
) -> Within:
    """Where a sample was idle, 0 is as right as the state that it kept."""
    # A gate makes an ordinary number of an infinity, and the next steps compute with that.
    moved = result.moved(lambda array: array.transpose(axes))
    kept = moved.stored(dtype, spoilt=np.inf, excused=excused)
    idle = np.broadcast_to(idle[..., None], result.shape).transpose(axes)
    if not idle.any():
        return kept
    return replace(kept, value=np.where(idle, dtype.type(0), kept.value), also=[kept.value])


def _stacked(*arrays: Array) -> Array:
    return np.stack(arrays)


def _swapped(array: Array) -> Array:
    return array.swapaxes(0, 1)


@traits(
    "RNN",
    "GRU",
    "LSTM",
    replaces=[TOO_GENERAL, about("hidden_size"), contents()],
    implies=[
        (about("activation"), Trait("activations", "set")),
        *(
            (Trait("activation", "kind", f"{name} by default"), Trait("activation", "kind", name))
            for name in PARAMETERS
        ),
    ],
    edge="hidden_size left out",
)
def recurrent_traits(
    step: Step, x: Array, w: Array, r: Array, *rest: Array | None, **attributes: Any
) -> Iterator[Fact]:
    length, batch, width = (_swapped(x) if attributes.get("layout") else x).shape
    counts = {"steps": length, "batch": batch, "input_size": width, "hidden_size": r.shape[2]}
    for name, count in counts.items():
        yield from count_traits(name, count) if count != 1 else []
    # All operands end up in one sum, so it is no matter which has an edge value.
    floats = [a.ravel() for a in (x, w, r, *rest) if a is not None and a.dtype == x.dtype]
    edges = value_traits("an operand", np.concatenate(floats))
    yield from (trait for trait in edges if not matches(TOO_GENERAL, trait))
    if "hidden_size" not in attributes:
        yield "hidden_size left out"
    if attributes["direction"] != "forward":
        yield "runs backwards"
    if len(rest) > 1 and (lengths := rest[1]) is not None and lengths.size:
        facts: Facts = {
            "a short sequence": lengths.min() < length,
            "only short sequences": lengths.max() < length,
            "an empty sequence": lengths.min() == 0,
            "only empty sequences": lengths.max() == 0,
        }
        yield from holding(facts)
    usual = DEFAULTS[step.op] * len(r)
    left = [len(attributes.get(f"activation_{name}", ())) for name in ("alpha", "beta")]
    for name, default in zip(attributes.get("activations", ()), usual, strict=False):
        yield from [Trait("activation", "kind", name)] if name != default else []
        for which in range(len(PARAMETERS[name])):
            left[which] -= 1
            if left[which] < 0:
                yield Trait("activation", "kind", f"{name} by default")
