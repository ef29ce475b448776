"""Mixtures of experts, and their router."""

import math
from typing import NamedTuple

import numpy as np

from opdiff.core.dtypes import DTYPES
from opdiff.operators import generator
from opdiff.oracles.microsoft.experts import MOE, OF_FLOAT_CODES, QUANTIZED, ROUTER
from opdiff.strategies.choices import odds
from opdiff.strategies.draft import Draft
from opdiff.strategies.microsoft.blocks import packed_weights
from opdiff.strategies.onnx.quantization.requantize import scale
from opdiff.strategies.shapes import Shape

_BYTES, _FLOAT32 = DTYPES["uint8"], DTYPES["float32"]
_EXPERTS = odds({1: 3, 2: 8, 3: 6, 4: 6, 5: 1, 8: 3, 16: 1})
_CHOSEN = odds({1: 5, 2: 6, 3: 2, 4: 2, 8: 1})
_BLOCKS = {0: 10, 16: 5, 32: 5, 64: 2, 128: 1}
_MOST_WEIGHTS = 1 << 15
_LEFT_OUT = {
    "use_sparse_mixer": "the text does not say what it does",
    "swiglu_limit_after_activation": "only CUDA has it",
}


class _Sizes(NamedTuple):
    rank: int
    scores: Shape
    layers: dict[str, Shape]  # the experts, outputs and inputs of each


def _scores(d: Draft, name: str, shape: Shape) -> None:
    """Mostly distinct within a row, since a tie leaves the choice of experts open."""
    if d.choices.flag(f"{name} free", 30):
        d.tensor(name, shape)
        return
    ranks = np.broadcast_to(np.arange(shape[-1]), shape)
    if d.choices.flag(f"{name} shuffled", 90):
        ranks = d.rng().permuted(ranks, axis=-1)
    step = d.choices.pick(f"{name} step", {2**-1: 3, 2**-4: 1})
    d.fixed(name, (ranks - shape[-1] // 2) * step, d.dtype)


def _activation(d: Draft) -> tuple[int, bool]:
    """How many projections fc1 holds, and whether there is an fc3."""
    # The interleaved SwiGLU of deployed models comes first: it is all that some kernels take.
    kinds = {"swiglu": 12, "relu": 2, "gelu": 2, "silu": 2, "identity": 1}
    d.set("activation_type", kind := d.choices.pick("activation_type", kinds))
    if kind != "swiglu":
        return 1, d.choices.flag("gated", 10)
    d.set("swiglu_fusion", fusion := d.choices.pick("swiglu_fusion", {1: 16, 2: 1, 0: 1}))
    d.number("activation_alpha", 1.702, 0.5)
    d.number("activation_beta", 1, -0.5)
    if d.choices.flag("limited", 50):
        d.number("swiglu_limit", 7, 1, 0.25)
    return 1 + bool(fusion), not fusion


def _tokens(d: Draft, multiple: int = 1) -> _Sizes:
    """Adds the input and the router's scores. The widths are whole numbers of `multiple`."""
    *rows, width = d.shape("x", {2: 3, 3: 2}, simplest_rank=2, limit=2**11, empty_percent=3)

    def whole(length: int) -> int:
        return multiple * (min(length, 3) if length < 8 else -(-length // multiple))

    width = whole(max(width, 1)) if multiple > 1 else max(width, 1)
    most = min(d.room_beside(width, multiple, limit=_MOST_WEIGHTS), 64)
    experts = d.length("experts", min(most, d.room_beside(*rows)), _EXPERTS, empty_percent=0)
    inner = d.length("inner", d.room_beside(experts, width, limit=_MOST_WEIGHTS), empty_percent=0)
    inner = whole(inner) if multiple > 1 else inner
    d.set("k", d.choices.integer("k", 1, experts, _CHOSEN))
    d.option("normalize_routing_weights", {0: 1, 1: 1})
    fused, has_third = _activation(d)
    d.tensor("x", (*rows, width))
    _scores(d, "router_probs", scores := (math.prod(rows), experts))
    layers = {"fc1": (experts, fused * inner, width), "fc2": (experts, width, inner)}
    return _Sizes(len(rows) + 1, scores, layers | ({"fc3": layers["fc1"]} if has_third else {}))


def _bias(d: Draft, layer: str, shape: Shape) -> None:
    if d.given(f"{layer}_bias", 45):
        d.tensor(f"{layer}_bias", shape[:2])
        d.mark_weights()


@generator(MOE, left_out=_LEFT_OUT)
def moe(d: Draft) -> None:
    sizes = _tokens(d)
    for layer, shape in sizes.layers.items():
        d.tensor(f"{layer}_weights", shape)
        d.mark_weights()
        _bias(d, layer, shape)
    d.output("y", sizes.rank)


@generator(
    QUANTIZED,
    left_out=_LEFT_OUT
    | dict.fromkeys(OF_FLOAT_CODES, "only for codes that are floats, which have no oracle")
    | dict.fromkeys(("no fc1_scales", "no fc2_scales"), "integer codes need their scales"),
)
def quantized_moe(d: Draft) -> None:
    choose = d.choices
    usual = d.option("expert_weight_bits", {4: 6, 8: 3, 2: 2})
    bits = dict.fromkeys(("fc1", "fc2", "fc3"), usual)
    if choose.flag("own widths", 15):
        for layers in (("fc1", "fc3"), ("fc2",)):  # fused into fc1, fc3 must have its width
            own = choose.pick(f"{layers[0]} bits", {4: 1, 8: 1, 2: 1})
            bits |= dict.fromkeys(layers, own)
        for layer, own in bits.items():
            d.set(f"{layer}_expert_weight_bits", own, default=usual)
    if block := choose.pick("block_size", _BLOCKS):
        d.set("block_size", block)
    d.option("accuracy_level", {0: 5, 4: 4, 1: 1})
    d.set("quant_type", "int")
    # Ruling expert-layout.
    d.set("weights_prepacked", -1 * (d.dtype == _FLOAT32 and not choose.flag("said raw", 40)))
    sizes = _tokens(d, block or 8 // min(bits.values()))
    real = _FLOAT32 if choose.flag("float32 scales", 15) else d.dtype
    each = {n: (*s[:2], s[2] // block) if block else s[:2] for n, s in sizes.layers.items()}
    for layer, shape in sizes.layers.items():
        packed_weights(d, f"{layer}_weights", (*shape[:2], shape[2] * bits[layer] // 8), _BYTES)
        about = choose.pick(f"{layer}_scales about", {1: 1, 2**-5: 2}) / 2 ** (bits[layer] - 1)
        scale(d, f"{layer}_scales", each[layer], real, about)
        d.mark_weights()
        _bias(d, layer, shape)
    for _ in range(3 * ("fc3" not in each)):
        d.skip()
    is_asymmetric = choose.flag("asymmetric", 45)
    for layer, width in bits.items():
        if layer in each and is_asymmetric and not choose.flag(f"no {layer}_zero_points", 10):
            *rows, count = each[layer]
            packed_weights(d, f"{layer}_zero_points", (*rows, -(-count * width // 8)), _BYTES)
        else:
            d.skip()
    if d.given("router_weights", 25):
        d.tensor("router_weights", sizes.scores, nonnegative=not choose.flag("signed weights", 15))
    d.output("y", sizes.rank)


@generator(ROUTER)
def router(d: Draft) -> None:
    choose = d.choices
    form = choose.pick("form", {"routed": 6, "full": 2, "projected": 2})
    ranks = {2: 1} if form == "projected" else {1: 1, 2: 6, 3: 3}
    *rows, size = d.shape("x", ranks, simplest_rank=2, limit=512, empty_percent=3)
    size, groups, active = min(max(size, 1), 512), 1, 1
    if form == "routed":
        d.set("n_group", groups := choose.integer("n_group", 1, 8, odds({1: 3, 2: 4, 3: 2, 8: 2})))
        d.set("topk_group", active := choose.integer("topk_group", 1, groups))
        d.option("group_topk", {2: 5, 1: 2, 3: 1, 100: 1})
        d.number("router_sentinel", -30, 0)
    d.set("top_k", choose.integer("top_k", 1, active * size, _CHOSEN))
    if form == "projected":
        width = 256 * choose.integer("width in 256s", 1, 2)
        d.tensor("x", (*rows, width))
    else:
        _scores(d, "x", (*rows, groups * size))
    # A real bias only nudges the choice: a large one would leave the logits no say.
    nudge = None if choose.flag("bias of any size", 30) else lambda bias: np.tanh(bias) / 4
    d.tensor("expert_bias", (groups * size,), _FLOAT32, adjust=nudge)
    if form == "projected":
        d.tensor("projection_weight", (size, width), adjust=lambda weights: weights / 64)
        d.mark_weights()
    if form == "routed":
        d.output("router_probs", 2)
    else:
        d.skip_output()
        for name in ("selection_scores", "router_weights"):
            d.output(name, 2, _FLOAT32, omittable=False)
