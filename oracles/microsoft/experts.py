"""Mixtures of experts, and their router."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from opdiff.core.dtypes import DType
from opdiff.core.expectation import Expectation, OneOf, example_of
from opdiff.core.values import Array
from opdiff.operators import Context, Step, declare, oracle, presume, require, traits
from opdiff.oracles.bounds import Approx
from opdiff.oracles.elementary import log, maximum, minimum, sigmoid, softmax
from opdiff.oracles.microsoft.attending import size_traits
from opdiff.oracles.microsoft.blocks import as_allowed, check_block, unpacked
from opdiff.oracles.microsoft.fused import (
    FLOAT32,
    HALVES,
    finished,
    named,
    operand,
    padded,
    refuse_unread,
    require_shape,
)
from opdiff.oracles.microsoft.gates import single
from opdiff.oracles.onnx.elementwise.activations import Body, gelu_of
from opdiff.oracles.onnx.sequence_models.attention import TOO_GENERAL
from opdiff.traits import Fact, contents, holding

MOE, QUANTIZED, ROUTER = named("MoE", "QMoE", "MoEGroupRouter")
_LAYERS = ("fc1", "fc2", "fc3")
_CODES = ("uint8", "float8_e4m3fn")
_SCALES = (*HALVES, "float8_e8m0fnu", "float8_e4m3fn")
_SETTINGS = {"k": 1, "activation_type": "relu", "normalize_routing_weights": 0}
_SETTINGS |= {"swiglu_fusion": 0, "activation_alpha": 1.0, "activation_beta": 0.0}
_SETTINGS |= {"swiglu_limit": float, "swiglu_limit_after_activation": 0, "use_sparse_mixer": 0}
OF_FLOAT_CODES = [f"fc{n}_{s}_scale" for s in ("global", "act", "act_block") for n in (1, 2)]
UNREAD = ("use_sparse_mixer", "swiglu_limit_after_activation")
_LEAST_SCORE = 1e-20
_TINY = 1e-34  # 127 over a thousandth of this overflows in float32

declare(
    MOE,
    inputs={"input": HALVES, "router_probs": HALVES}
    | {
        f"{fc}_experts_{part}": HALVES
        for fc in _LAYERS
        for part in ("weights" + "?" * (fc == "fc3"), "bias?")
    },
    outputs={"output": HALVES},
    attributes=_SETTINGS,
)
declare(
    QUANTIZED,
    inputs={"input": HALVES, "router_probs": HALVES}
    | {
        f"{fc}_{part}": types
        for fc in _LAYERS
        for part, types in (
            ("experts_weights" + "?" * (fc == "fc3"), _CODES),
            ("scales?", _SCALES),
            ("experts_bias?", HALVES),
        )
    }
    | {f"{fc}_zero_points?": _CODES for fc in _LAYERS}
    | {"router_weights?": HALVES}
    | {f"{name}?": _SCALES if "block" in name else FLOAT32 for name in OF_FLOAT_CODES},
    outputs={"output": HALVES},
    attributes=_SETTINGS
    | {"expert_weight_bits": 4, "block_size": int, "quant_type": "int", "accuracy_level": 0}
    | {"weights_prepacked": -1}
    | {f"{fc}_expert_weight_bits": int for fc in _LAYERS},
)
declare(
    ROUTER,
    inputs={"logits": HALVES, "expert_bias": FLOAT32, "projection_weight?": HALVES},
    outputs={"router_probs?": HALVES, "selection_scores?": FLOAT32, "router_weights?": FLOAT32},
    attributes={"top_k": int, "n_group": 1, "topk_group": 1, "group_topk": 2}
    | {"router_sentinel": -10_000.0},
    required=["top_k"],
)


class _Projection:
    """One layer of every expert. `weights` gives an expert's matrix, as [outputs, inputs]."""

    def __init__(
        self,
        shape: tuple[int, ...],
        weights: Callable[[int], Approx],
        bias: Array | None,
        coarsened: Callable[[Approx], Approx] = lambda x: x,
    ) -> None:
        require(len(shape) == 3, "the experts' weights must have rank 3")
        require_shape("the experts' bias", bias, shape[:2])
        self.shape, self._weights, self._bias, self._coarsened = shape, weights, bias, coarsened

    def __call__(self, expert: int, x: Approx) -> Approx:
        y = self._coarsened(x) @ self._weights(expert).moved(np.transpose)
        if self._bias is None:
            return y
        return y + Approx.of(self._bias[expert], x.precision).sum(np.asarray, self.shape[2] + 1)


def _best(scores: Approx, count: int) -> tuple[Array, Array]:
    """Which `count` of each row are the highest, and whether rounding or a tie leaves that open."""
    order = np.argsort(-scores.value, -1, kind="stable")
    is_best = np.argsort(order, -1) < count
    least = np.where(is_best, scores.value - scores.error, np.inf).min(-1, initial=np.inf)
    most = np.where(is_best, -np.inf, scores.value + scores.error).max(-1, initial=-np.inf)
    return is_best, ~(least > most) | np.isnan(scores.value).any(-1)


def _routed(ctx: Context, logits: Array, given: Any, own: Array | None) -> tuple[Array, Approx]:
    """Ruling router-logits. The chosen experts of each token, and the weight of each."""
    scores = operand(ctx, logits)
    # Two logits this close may round to one probability.
    blurred = Approx(scores.value, 8 * scores.precision.unit * (1 + scores.size), scores.precision)
    is_chosen, is_open = _best(blurred, given["k"])
    weights = softmax(scores, 1) if own is None else operand(ctx, own)
    weights = weights.rounded_to(logits.dtype).where(is_chosen, weights.constant(0))
    if given["normalize_routing_weights"]:
        weights = weights / weights.sum(lambda array: array.sum(1, keepdims=True), given["k"])
    is_open |= ~np.isfinite(weights.value).all(1)
    return is_chosen, weights.rounded_to(logits.dtype).unknown_where(is_open[:, None])


def _activated(gate: Approx, line: Approx | None, dtype: DType, gelu: str, given: Any) -> Approx:
    kind, zero = given["activation_type"], gate.constant(0)
    if kind == "swiglu":
        assert line
        limit = gate.constant(given.get("swiglu_limit", np.inf))
        gate, line = minimum(gate, limit), minimum(maximum(line, -limit), limit)
        opening = sigmoid(Approx.attribute(given["activation_alpha"], gate.precision) * gate)
        return gate * opening * (line + gate.constant(given["activation_beta"]))
    forms = {
        "relu": lambda: maximum(gate, zero),
        "gelu": lambda: gelu_of(Body(dtype, gate.precision), gate, gelu),
        "silu": lambda: gate * sigmoid(gate),
        "identity": lambda: gate,
    }
    return forms[kind]() * line if line else forms[kind]()


def _mixture(
    ctx: Context, x: Array, logits: Array, layers: list[_Projection], given: Any, own: Any = None
) -> OneOf:
    kind, fusion = given["activation_type"], given["swiglu_fusion"]
    unread = {name: bool(given[name]) for name in UNREAD}
    refuse_unread(ctx, **unread, such_an_activation=kind in ("relu2", "geglu"))
    require(kind in ("relu", "gelu", "silu", "identity", "swiglu"), f"no activation {kind}")
    require(fusion in (0, 1, 2) and x.ndim in (2, 3), "swiglu_fusion or the input's rank is wrong")
    (first, second, *third), rows = layers, x.reshape(np.prod(x.shape[:-1]), x.shape[-1])
    experts, width, inner = second.shape
    require(not (kind == "swiglu" and fusion and third), "fused weights leave no room for fc3")
    is_fused = kind == "swiglu" and not third
    # Models that were exported before the attribute have fused weights, and leave it at 0.
    refuse_unread(ctx, fused_weights_in_no_stated_order=is_fused and not fusion)
    # Models from before the text's layout have the last two axes of their weights swapped.
    presume(rows.shape[1] == width or rows.shape[1] != inner, "the weights are in the old layout")
    require(width == rows.shape[1], "fc2 does not fit the input")
    require(first.shape == (experts, inner * (1 + is_fused), width), "fc1 does not fit fc2")
    require(all(layer.shape == first.shape for layer in third), "fc3 does not fit fc1")
    require_shape("router_probs", logits, (len(rows), experts))
    require_shape("router_weights", own, logits.shape)
    require(0 < given["k"] <= experts, "k is out of range")
    is_chosen, weights = _routed(ctx, logits, given, own)

    def share(expert: int, gelu: str) -> Approx:
        tokens = is_chosen[:, expert]
        data = operand(ctx, rows[tokens])
        gate, *line = (layer(expert, data).rounded_to(x.dtype) for layer in (first, *third))
        if is_fused:
            halves = np.s_[::2, 1::2] if fusion == 1 else np.s_[:inner, inner:]
            gate, *line = (gate[:, half] for half in halves)
        hidden = _activated(gate, padded(line, 1)[0], x.dtype, gelu, given).rounded_to(x.dtype)
        # Rulings max-nan and limit-at-infinity.
        for part in (gate, *line):
            hidden = hidden.unknown_where(~np.isfinite(part.value))
        y = second(expert, hidden).rounded_to(x.dtype) * weights[tokens, expert, None]

        def among_all(array: Array) -> Array:
            whole = np.zeros(rows.shape)
            whole[tokens] = array
            return whole

        return y.rounded_to(x.dtype).moved(among_all)

    def reading(gelu: str) -> Any:
        shares = Approx.joined(lambda *a: np.stack(a), *(share(n, gelu) for n in range(experts)))
        y = shares.sum(lambda array: array.sum(0), given["k"] + 1)
        y = y.unknown_where(~np.isfinite(y.value))  # an expert with a weight of 0 may be skipped
        return finished(y.moved(lambda array: array.reshape(x.shape)), x.dtype)

    return OneOf(list(map(reading, ("tanh", "none")[: 1 + (kind == "gelu")])))  # ruling expert-gelu


@oracle(MOE, newest=1)
def moe(ctx: Context, x: Array, logits: Array, *rest: Any, **given: Any) -> OneOf:
    def projection(weights: Array, bias: Array | None) -> _Projection:
        return _Projection(weights.shape, lambda expert: operand(ctx, weights[expert]), bias)

    rest = tuple(padded(rest, 6))
    pairs = zip(rest[::2], rest[1::2], strict=True)
    return _mixture(ctx, x, logits, [projection(w, b) for w, b in pairs if w is not None], given)


@oracle(QUANTIZED, newest=1)
def quantized_moe(ctx: Context, x: Array, logits: Array, *rest: Any, **given: Any) -> OneOf:
    operands, block = padded(rest, 13), given.get("block_size", 0)
    widths = [given.get(f"{fc}_expert_weight_bits", given["expert_weight_bits"]) for fc in _LAYERS]
    # Ruling expert-layout.
    is_raw = given["weights_prepacked"] == 0 or (given["weights_prepacked"], x.itemsize) == (-1, 4)
    refuse_unread(ctx, prepacked_weights=not is_raw, three_bits=3 in widths)
    refuse_unread(ctx, codes_that_are_floats=given["quant_type"] != "int")
    if block:
        check_block(block)

    def projection(codes: Array, scales: Any, bias: Any, zeros: Any, bits: int) -> _Projection:
        require(codes.dtype == np.uint8 and codes.ndim == 3, "needs uint8 weights of rank 3")
        require(bits in (2, 4, 8) and scales is not None, "needs 2, 4 or 8 bits, and scales")
        shape = (*codes.shape[:2], codes.shape[2] * 8 // bits)
        require(not block or shape[2] % block == 0, "the blocks must divide the rows")
        each = (*shape[:2], shape[2] // block) if block else shape[:2]
        require_shape("the scales", scales, each)
        require_shape("the zero points", zeros, (*each[:-1], -(-each[-1] * bits // 8)))
        points = np.full(each, 2 ** (bits - 1)) if zeros is None else unpacked(zeros, bits)

        def weights(expert: int) -> Approx:
            def by_cell(parameter: Array) -> Array:
                own = parameter[expert, ..., : each[-1]]
                return own.repeat(block, 1) if block else own[:, None]

            steps = single(ctx, by_cell(scales))
            numbers = unpacked(codes[expert], bits) - by_cell(points).astype(np.float64)
            # The zero point's share may be scaled apart, and taken off last.
            w = steps.constant(numbers) * steps
            error = w.error + 2**bits * steps.size * steps.precision.unit * (shape[2] + 2)
            return Approx(w.value, error, w.precision, w.overflow).rounded_to(x.dtype)

        def coarsened(data: Approx) -> Approx:
            level = 4 if block and (bits == 8 or given["accuracy_level"] == 4) else 0
            data = as_allowed(data, level, block)
            # The products with the codes may be added up before they are scaled.
            overflow = data.overflow | (data.size * 2**bits * shape[2] > data.precision.largest)
            return Approx(data.value, data.error, data.precision, overflow)

        return _Projection(shape, weights, bias, coarsened)

    layers = [
        projection(*operands[3 * n : 3 * n + 3], operands[9 + n], bits)  # type: ignore[call-arg]
        for n, bits in enumerate(widths)
        if operands[3 * n] is not None
    ]
    return _mixture(ctx, x, logits, layers, given, operands[12])


@oracle(ROUTER, newest=1)
def router(
    ctx: Context, logits: Array, bias: Array, projection: Any = None, **given: Any
) -> tuple[Expectation, ...]:
    is_full, groups = any(ctx.wanted[1:]), given["n_group"]
    wanted = [slot for slot, is_wanted in enumerate(ctx.wanted) if is_wanted]
    require(wanted in ([0], [1, 2]), "it gives router_probs, or else the other two")
    require(logits.ndim and bias.ndim == 1, "an operand has a wrong rank")
    scores = single(ctx, logits.reshape(np.prod(logits.shape[:-1], dtype=int), logits.shape[-1]))
    if projection is not None:
        require(is_full and logits.ndim == 2, "a projection needs a matrix, and gives full scores")
        require(logits.shape[1] and logits.shape[1] % 256 == 0, "the width must be 256s")
        require_shape("projection_weight", projection, (len(bias), logits.shape[1]))
        scores = scores @ single(ctx, projection.T)
    (tokens, experts), count = scores.shape, given["top_k"]
    require(experts == len(bias), "expert_bias needs a value for each expert")
    require(0 < given["topk_group"] <= groups and experts % groups == 0, "the groups do not fit")
    size = experts // groups
    require(0 < count <= given["topk_group"] * size and given["group_topk"] > 0, "a count is wrong")
    weights = sigmoid(scores)
    biased = weights + single(ctx, bias)
    if is_full:
        require(groups == 1 and experts <= 512, "full scores need one group, of 512 at most")
        return None, finished(biased, bias.dtype), finished(weights, bias.dtype)
    grouped = biased.moved(lambda array: array.reshape(tokens, groups, size))
    # A tie among the best of a group changes their sum by no more than their errors.
    leading = grouped.where(_best(grouped, given["group_topk"])[0], grouped.constant(0))
    totals = leading.sum(lambda array: array.sum(2), min(given["group_topk"], size))
    is_active, is_open = _best(totals, given["topk_group"])
    # Sums that overflow tie at infinity, however far apart they are.
    for infinite in (totals.overflow & (totals.value < 0), totals.overflow & (totals.value > 0)):
        is_open |= (infinite & is_active).any(1) & (infinite & ~is_active).any(1)
    eligible = biased.where(is_active.repeat(size, 1), biased.constant(-np.inf))
    is_chosen, is_tied = _best(eligible, count)

    def logarithm(score: Approx) -> Approx:
        y = log(maximum(score, score.constant(_LEAST_SCORE, rounded=True)))
        return y.where(is_chosen, y.constant(np.float32(given["router_sentinel"])))

    # The logarithm needs a small score's last digits, which Sigmoid's usual bound lets go.
    error = 8 * weights.precision.unit * weights.size * (1 + np.abs(scores.value).clip(max=100))
    y = logarithm(Approx(weights.value, error, weights.precision))
    is_open |= is_tied | ~np.isfinite(biased.value).all(1)
    y = y.unknown_where(is_open[:, None])
    return y.stored(logits.dtype, unstable=(logarithm(weights),)), None, None


@traits(MOE, replaces=TOO_GENERAL)
def expert_traits(step: Step, x: Array, logits: Array, *_: Any, **given: Any) -> Iterator[Fact]:
    yield from size_traits(tokens=len(logits), experts=logits.shape[1], width=x.shape[-1])
    yield from holding({"an expert is passed over": given["k"] < logits.shape[1]})


_PACKED = (f"{fc}_{part}" for fc in _LAYERS for part in ("experts_weights", "zero_points"))


@traits(QUANTIZED, replaces=[TOO_GENERAL, contents(*_PACKED)])
def quantized_traits(step: Step, x: Array, logits: Array, *rest: Any, **given: Any) -> Any:
    yield from expert_traits(step, x, logits, **given)
    operands, scores = padded(rest, 13), logits.astype(np.float64)
    layers = [n for n in range(3) if operands[3 * n] is not None]
    has_zeros = {operands[9 + n] is not None for n in layers}
    weights = np.exp(scores - scores.max(1, keepdims=True))
    weights = weights if operands[12] is None else operands[12].astype(np.float64)
    chosen = np.take_along_axis(weights, np.argsort(-scores, 1)[:, : given["k"]], 1)
    sizes = np.abs(np.append(x, np.asarray(example_of(step.outputs[0]))).astype(np.float64))
    yield from holding(
        {
            "data or results near the least float": ((sizes > 0) & (sizes < _TINY)).any(),
            "a layer's outputs are 128s": any(operands[3 * n].shape[1] % 128 == 0 for n in layers),
            "zero points for only some layers": len(has_zeros) > 1,
            "a chosen expert's weight is tiny or negative": (chosen < 1e-7).any(),
        }
    )


@traits(ROUTER)
def router_traits(step: Step, logits: Array, bias: Array, *_: Any, **given: Any) -> Iterator[Fact]:
    yield from size_traits(experts=len(bias))
    yield from holding({"a logit is below -2": (logits.astype(np.float64) < -2).any()})
