"""Operators that make a tensor from a description of it."""

import math

import numpy as np
from onnx import helper
from onnx.numpy_helper import from_array

from opdiff.core.dtypes import dtype_name, float_info, integer_range, is_integer, onnx_code
from opdiff.core.values import Array
from opdiff.operators import generator
from opdiff.strategies.draft import Draft
from opdiff.strategies.shapes import RANKS

_LITERALS = {"float32": "value_float", "int64": "value_int", "string": "value_string"}


@generator("Constant")
def constant(d: Draft) -> None:
    forms, literal = {"value": 4, "sparse_value": 1}, _LITERALS.get(dtype_name(d.dtype))
    if dtype_name(d.dtype) == "float8_e8m0fnu":  # it has no zero to fill the gaps with
        del forms["sparse_value"]
    forms |= {literal: 2, f"{literal}s": 2} if literal else {}
    form = d.choices.pick("form", {name: weight for name, weight in forms.items() if d.has(name)})
    ranks = {"value": RANKS, "sparse_value": {1: 2, 2: 2, 3: 1}, literal: {0: 1}}.get(form, {1: 1})
    shape = (
        ()
        if form == literal
        else d.shape("value", ranks, limit=4096, may_be_empty=lambda axis: form != "sparse_value")
    )
    value = d.values("value", shape, d.dtype)
    if form == "sparse_value":
        d.set(form, _sparse(d, value))
    else:
        d.set(form, value if form == "value" else value.tolist())
    d.output("y", len(shape))


def _sparse(d: Draft, dense: Array) -> object:
    kept = d.choices.pick("kept", {"all": 1, "some": 6, "none": 1})
    mask = d.rng().random(dense.shape) < {"all": 1, "some": 0.5, "none": 0}[kept]
    indices = np.argwhere(mask) if d.choices.flag("coordinates", 50) else np.flatnonzero(mask)
    values, places = from_array(dense[mask], "values"), from_array(indices.astype(np.int64))
    return helper.make_sparse_tensor(values, places, dense.shape)


@generator("ConstantOfShape")
def constant_of_shape(d: Draft) -> None:
    shape = d.shape("y", empty_percent=15)
    d.fixed("shape", shape, np.int64)
    if d.dtype != np.float32 or d.choices.flag("value given", 75):
        d.set("value", d.values("value", (1,), d.dtype))
    d.output("y", len(shape))


@generator("EyeLike")
def eye_like(d: Draft) -> None:
    shape = d.shape("x", {2: 1})
    d.tensor("x", shape)
    extreme = d.choices.pick("extreme k", {None: 40, 2**31: 1, 2**32 + 1: 1, 2**63 - 1: 1})
    k = extreme or d.choices.integer("k", 0, max(shape) + 1)
    d.set("k", -k - (k == 2**63 - 1) if d.choices.flag("lower", 50) else k)
    dtype = d.dtype
    if d.choices.flag("dtype given", 50):
        dtype = d.any_dtype("y", d.schema.outputs[0].dtypes)
        d.set("dtype", onnx_code(dtype))
    d.output("y", 2, dtype)


@generator("Range")
def range_(d: Draft) -> None:
    choose = d.choices
    d.option("stash_type", {1: 1})
    count = d.length("y", 4096, empty_percent=8)
    low: float
    high: float
    starts: list[float]
    deltas: list[float]
    if is_integer(d.dtype):
        low, high = integer_range(d.dtype)
        starts = [0, 3, -7, high // 2 + 1, low, high - 9, *([2**53 + 1] * (high > 2**53))]
        deltas = [1, 2, 3, 100, high // 4 + 1, high]
    else:
        low, high = -(top := min(float(float_info(d.dtype).max), 1e30)), top
        starts, deltas = [0, 3, -7, 0.1, -2.5, 1000, 2**14], [1, 2, 0.5, 0.1, 0.3, 1e-3, 100]
    start = choose.pick("start", dict.fromkeys(starts, 1) | {0: 3, 3: 3, -7: 3})
    delta = choose.pick("delta", dict.fromkeys(deltas, 1) | {1: 3, 2: 3})
    delta *= -1 if choose.flag("falling", 35) else 1
    short = delta / 2 if choose.flag("limit between steps", 45) else 0
    limit = start + count * delta - (math.trunc(short) if is_integer(d.dtype) else short)
    # All three are "fixed", since only together do they keep the range short.
    for name, value in (("start", start), ("limit", min(max(limit, low), high)), ("delta", delta)):
        d.fixed(name, np.array(value).astype(d.dtype))
    d.output("y", 1)
