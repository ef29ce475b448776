"""The oracles of attention and the recurrent layers against PyTorch, on generated cases."""

import math
import random

import numpy as np
import pytest
import torch
from helpers import expected
from torch.nn import functional
from torch.nn.utils import rnn

from opdiff.judge.compare import compare
from opdiff.strategies.scope import scopes


def heads_of(x, heads):
    return x if x.ndim == 4 else x.unflatten(2, (heads, x.shape[2] // heads)).transpose(1, 2)


def attention(step, q, k, v, mask=None, past_key=None, past_value=None, nonpad=None):
    given, packed = step.attributes, q.ndim == 3
    if given.get("scale", 1) <= 0 or given["softcap"] or v.dtype != q.dtype:
        return None
    if any(x is not None and x.isinf().any() for x in (q, k, past_key)):  # spoils masked rows
        return None
    q = heads_of(q, given.get("q_num_heads"))
    k, v = (heads_of(x, given.get("kv_num_heads")) for x in (k, v))
    offsets = [0] * len(q)
    if past_key is not None:
        offsets = [past_key.shape[2]] * len(q)
        k, v = torch.cat([past_key, k], 2), torch.cat([past_value, v], 2)
    seen = torch.ones(len(q), 1, q.shape[2], k.shape[2], dtype=torch.bool)
    for sample, offset in enumerate(offsets):
        if nonpad is not None:
            offset = int(nonpad[sample]) - q.shape[2]
            seen[sample, ..., nonpad[sample] :] = False
        left, right = (
            min(given.get(f"{side}_window_size", -1), 10**6) for side in ("left", "right")
        )
        if given["is_causal"] or right >= 0:
            seen[sample] = seen[sample].tril(offset + (0 if given["is_causal"] else right))
        if left >= 0:
            seen[sample] = seen[sample].triu(offset - left)
    bias = torch.where(seen, 0, -math.inf).to(q.dtype)
    if mask is not None:
        mask = (torch.where(mask, 0, -math.inf) if mask.dtype == torch.bool else mask).to(q.dtype)
        if mask.ndim and mask.shape[-1] > 1:
            mask = functional.pad(mask, (0, k.shape[2] - mask.shape[-1]), value=-math.inf)
        bias = bias + mask
    y = functional.scaled_dot_product_attention(
        q, k, v, bias, scale=given.get("scale"), enable_gqa=True
    )
    return [y.transpose(1, 2).flatten(2) if packed else y, k, v]


def rotary_embedding(step, x, cos, sin, position_ids=None):
    """As a product of complex numbers."""
    given = step.attributes
    heads, turn = heads_of(x, given.get("num_heads")), torch.complex(cos, sin)
    turn = (turn if position_ids is None else turn[position_ids])[:, None]
    part, rest = heads.tensor_split([2 * turn.shape[-1]], 3)
    pairs = part.unflatten(3, (-1, 2)) if given["interleaved"] else part.unflatten(3, (2, -1)).mT
    pairs = torch.view_as_real(torch.complex(*pairs.unbind(4)) * turn)
    y = torch.cat([(pairs if given["interleaved"] else pairs.mT).flatten(3), rest], 3)
    return [y if x.ndim == 4 else y.transpose(1, 2).flatten(2)]


def linear_attention(step, q, k, v, state=None, decay=None, beta=None):
    """With the delta rule in its other form: S = (I - b k kᵀ) S + b k vᵀ."""
    given = step.attributes
    heads = given.get("v_num_heads") or given["kv_num_heads"]
    q, v = heads_of(q, given["q_num_heads"]), heads_of(v, heads)
    k = heads_of(k, given["kv_num_heads"]).repeat_interleave(heads // given["kv_num_heads"], 1)
    q = q.repeat_interleave(max(heads // q.shape[1], 1), 1)
    dtype, size = q.dtype if state is None else state.dtype, k.shape[3]
    state = torch.zeros(len(q), heads, size, v.shape[3]) if state is None else state
    state, k, v, states = state.double(), k.double(), v.double(), []
    for t in range(k.shape[2]):
        key, value = k[:, :, t, :, None], v[:, :, t, None, :]
        if decay is not None:
            state = state * heads_of(decay, heads)[:, :, t, :, None].double().exp()
        if beta is not None:
            rate = beta[:, t, :, None, None].double()
            state, value = (torch.eye(size) - rate * key @ key.mT) @ state, rate * value
        states.append(state := state + key @ value)
    states = torch.stack(states, 1)
    grouped = q.double().unflatten(1, (heads, -1))
    y = torch.einsum("bhgtk,bthkv->bthgv", grouped, states) * (given["scale"] or size**-0.5)
    return [y.flatten(2).to(q.dtype), state.to(dtype), states.to(dtype)]


def recurrent(step, x, w, r, b=None, lengths=None, h=None, c=None, p=None):
    """PyTorch's own layers, on what they have."""
    op, given = step.node.op_type, step.attributes
    layout, sides, size = given.get("layout"), len(r), r.shape[2]
    if (lengths is not None and not lengths.all()) or given["direction"] == "reverse":
        return None
    layer = getattr(torch.nn, op)(x.shape[2], size, bidirectional=sides == 2, dtype=x.dtype)
    order = {"RNN": [0], "GRU": [1, 0, 2], "LSTM": [0, 2, 3, 1]}[op]
    b = torch.zeros(sides, 2 * r.shape[1]) if b is None else b
    for side, parameters in enumerate(layer.all_weights):
        for parameter, value in zip(parameters, (w[side], r[side], *b[side].chunk(2)), strict=True):
            parameter.copy_(value.unflatten(0, (-1, size))[order].flatten(0, 1))
    x, h, c = (t.transpose(0, 1) if layout and t is not None else t for t in (x, h, c))
    h, c = (x.new_zeros(sides, x.shape[1], size) if t is None else t.contiguous() for t in (h, c))
    lengths = torch.full(x.shape[1:2], len(x)) if lengths is None else lengths
    packed = rnn.pack_padded_sequence(x, lengths, enforce_sorted=False)
    y, last = layer(packed, (h, c) if op == "LSTM" else h)
    y = rnn.pad_packed_sequence(y, total_length=len(x))[0].unflatten(2, (sides, size))
    last = list(last) if op == "LSTM" else [last]
    return [t.transpose(0, 1) for t in (y, *last)] if layout else [y.transpose(1, 2), *last]


PLAIN = dict.fromkeys(["clip given", "activations given", "p given"], False)
PLAIN |= {"input_forget": 0, "linear_before_reset": 1, "inside": None}


@pytest.mark.parametrize(
    ("op", "function", "dtypes", "floor"),
    [
        ("Attention", attention, ("float16", "float32", "float64"), 100),
        ("RotaryEmbedding", rotary_embedding, ("float32",), 150),
        ("LinearAttention", linear_attention, ("float16", "float32"), 200),
        *((op, recurrent, ("float32", "float64"), 150) for op in ("RNN", "GRU", "LSTM")),
    ],
)
@torch.no_grad()
def test_against_torch(op, function, dtypes, floor):
    (scope,), agreed = scopes([op], dtypes, ()), 0
    for seed in range(200):
        case = scope.build(PLAIN, random.Random(seed).randrange)
        step = expected(case).steps[0]
        arrays = [x for x in step.inputs if x is not None]
        # PyTorch has no bfloat16 from NumPy, and its own ways with NaN and empty tensors.
        if not all(x.size and x.dtype.kind != "V" and (x < np.inf).all() for x in arrays):
            continue
        inputs = [x if x is None else torch.tensor(x) for x in step.inputs]
        got = function(step, *inputs) or []
        for result, value in zip(step.outputs, got, strict=False):
            verdict = compare(result, value.numpy()).verdict
            assert verdict in ("agree", "unspecified", "imprecise"), case
            agreed += verdict == "agree"
    assert agreed > floor
