"""Gates, and the mixes of several residual streams."""

from opdiff.core.dtypes import DTYPES, DType
from opdiff.operators import generator
from opdiff.oracles.microsoft import gates as ops
from opdiff.strategies.draft import Draft
from opdiff.strategies.shapes import WITH_AXES, Shape

_FLOAT32 = DTYPES["float32"]
_MOST_ELEMENTS = 1 << 15
_EPSILONS = (1e-6, 1, 2**-10)


@generator(ops.GATED_ADD, left_out={"gate_weight": "only CUDA has it, in bfloat16"})
def gated_add(d: Draft) -> None:
    shape = d.shape("x", WITH_AXES)
    d.tensor("x", shape)
    d.tensor("y", shape)
    d.tensor("gate", (*shape[:-1], 1))
    d.output("sum", len(shape))


@generator(ops.SILU)
def scaled_silu(d: Draft) -> None:
    shape = d.elements("x")
    d.number("alpha", 2, 0.25, 1.702, -1, 0)
    if d.given("scale", 40):
        d.tensor("scale", (), d.other_dtype("scale", 1))
    d.output("y", len(shape))


@generator(ops.DECAY)
def decay(d: Draft) -> None:
    shape = d.shape("a", {3: 1}, simplest_rank=3, empty_percent=4)
    d.tensor("a", shape)
    d.tensor("dt_bias", shape[2:], _FLOAT32)
    d.tensor("decay_scale", shape[2:], _FLOAT32)
    d.mark_weights(2)
    d.output("decay", 3)
    if d.given("b", 65):
        d.tensor("b", shape)
        d.output("beta", 3)


@generator(ops.ENGRAM)
def engram(d: Draft) -> None:
    shape = d.shape(
        "key", {4: 1}, simplest_rank=4, limit=_MOST_ELEMENTS, may_be_empty=lambda axis: axis < 2
    )
    d.number("epsilon", *_EPSILONS)
    d.tensor("key", shape)
    d.tensor("query", shape)
    d.tensor("value", (*shape[:2], shape[3]))
    d.tensor("key_norm_scale", shape[2:])
    d.tensor("query_norm_scale", shape[2:])
    d.mark_weights(2)
    d.output("y", 4)
    if d.given("conv_norm_scale", 55):
        d.tensor("conv_norm_scale", shape[2:])
        d.mark_weights()
        d.output("normed", 4)


def _streams(d: Draft) -> tuple[Shape, Shape]:
    """Adds them. Returns their shape as [..., branches, width], and as it is written."""
    ranks = {2: 2, 3: 4, 4: 4, 5: 1}
    *rows, count, width = d.shape("x", ranks, simplest_rank=2, limit=_MOST_ELEMENTS // 4)
    count, width = min(max(count, 1), 33), max(width, 1)
    is_flat = d.choices.flag("flattened", 40)
    d.set("num_branches", count * is_flat)
    d.tensor("x", written := (*rows, count * width) if is_flat else (*rows, count, width))
    return (*rows, count, width), written


def _one_of(d: Draft, name: str, slot: int, shapes: dict[str, Shape]) -> DType:
    form = d.choices.pick(f"{name} form", dict.fromkeys(shapes, 1))
    return d.tensor(name, shapes[form], d.other_dtype(name, slot)).dtype


def _gates(shape: Shape) -> dict[str, Shape]:
    return {"by branch": shape[:-1], "a column": (*shape[:-1], 1), "by feature": shape}


@generator(ops.BRANCH_NORM)
def branch_norm(d: Draft) -> None:
    (*_, count, width), written = _streams(d)
    d.number("epsilon", *_EPSILONS)
    if d.given("scale", 75):
        forms = {"flat": (count * width,), "grouped": (count, width), "shared": (width,)}
        _one_of(d, "scale", 1, forms)
        d.mark_weights()
    d.output("y", len(written))


@generator(ops.PRE_MIX)
def pre_mix(d: Draft) -> None:
    shape, written = _streams(d)
    d.number("reduction_scale", 0.25, 2, 0.3, -1)
    _one_of(d, "pre_mix", 1, _gates(shape) | {"as the streams": written})
    d.output("y", len(shape) - 1)


@generator(ops.POST_MIX)
def post_mix(d: Draft) -> None:
    shape, written = _streams(d)
    d.tensor("block_output", (*shape[:-2], shape[-1]))
    dtype = _one_of(d, "post_mix", 2, _gates(shape))
    if d.given("stream_mix", 60):
        d.tensor("stream_mix", (*shape[:-1], shape[-2]), dtype)
    d.output("y", len(written))
