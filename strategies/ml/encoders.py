"""Operators that look values up, and those that turn maps into tensors and back."""

import numpy as np
from onnx import TypeProto, helper

from opdiff.core.dtypes import DTYPES, STRING, DType, dtype_name, is_float, onnx_code
from opdiff.core.values import Array
from opdiff.operators import generator
from opdiff.strategies.draft import Draft, Operand, Result
from opdiff.strategies.ml.parts import FLOAT32, INT64, class_labels, distinct, samples

_LISTS = {"string": "strings", "int64": "int64s", "float32": "floats"}
_DEFAULTS = {"string": "default_string", "int64": "default_int64", "float32": "default_float"}


def _keys(d: Draft, dtype: DType) -> Array:
    keys = distinct(d, "keys", d.length("keys", 300, empty_percent=0), dtype)
    if is_float(dtype):
        edges = {None: 6, "nan": 4, "-0.0": 1, "inf": 1, "0.1": 2}
        keys[-1] = float(d.choices.pick("last key", edges) or keys[-1])
    return keys


def _repeated(d: Draft, keys: Array) -> Array:
    return np.append(keys, keys[:1]) if d.choices.flag("repeated key", 12) else keys


def _sought(d: Draft, keys: Array, *, strangers: bool = True, limit: int = 2**14) -> int:
    """Adds an input of these keys and some other values, and returns its rank."""
    shape = d.shape("x", limit=limit)
    others = d.values("x", shape, d.dtype)
    counting = np.arange(others.size).reshape(shape)
    places = d.rng().integers(99_999, size=shape) if d.choices.flag("any order", 60) else counting
    share = d.choices.pick("strangers", {0: 2, 3: 5, 1: 1}) if strangers else 0
    is_other = counting % share == 0 if share else False
    x = np.where(is_other, others, keys.astype(d.dtype)[places % len(keys)])
    d.fixed("x", x, d.dtype)
    return len(shape)


def _default(d: Draft, dtype: DType) -> None:
    if d.choices.flag("own default", 50):
        value = np.array(["none" if dtype == STRING else 42], dtype)
        is_tensor = dtype_name(dtype) not in _DEFAULTS or "values_tensor" in d.attributes
        is_tensor |= d.has("default_tensor") and d.choices.flag("default as a tensor", 20)
        d.set(
            *(
                ("default_tensor", value)
                if is_tensor
                else (_DEFAULTS[dtype_name(dtype)], value.item())
            )
        )


@generator("ai.onnx.ml.CategoryMapper")
def category_mapper(d: Draft) -> None:
    keys, other = _keys(d, d.dtype), INT64 if d.dtype == STRING else STRING
    for listed in (keys, distinct(d, "values", len(keys), other)):
        d.set(f"cats_{_LISTS[dtype_name(listed.dtype)]}", listed.tolist())
    _default(d, other)
    d.output("y", _sought(d, keys), other)


def _table(d: Draft, side: str, listed: Array) -> None:
    kind = _LISTS.get(dtype_name(listed.dtype))
    if kind and not (d.has("keys_tensor") and d.choices.flag(f"{side} as a tensor", 30)):
        d.set(f"{side}_{kind}", listed.tolist())
    else:
        d.set(f"{side}_tensor", listed)


@generator("ai.onnx.ml.LabelEncoder")
def label_encoder(d: Draft) -> None:
    if d.version == 1:
        keys, other = _keys(d, STRING), INT64 if d.dtype == STRING else STRING
        d.set("classes_strings", keys.tolist())
        keys = keys if d.dtype == STRING else np.arange(len(keys))
    else:
        keys, other = _repeated(d, _keys(d, d.dtype)), d.any_dtype("y", d.schema.outputs[0].dtypes)
        _table(d, "keys", keys)
        _table(d, "values", distinct(d, "values", len(keys) + 1, other)[1:])
    _default(d, other)
    d.output("y", _sought(d, keys), other)


@generator("ai.onnx.ml.OneHotEncoder")
def one_hot_encoder(d: Draft) -> None:
    keys = _keys(d, STRING if d.dtype == STRING else DTYPES["int32"])
    d.set("cats_strings" if d.dtype == STRING else "cats_int64s", keys.tolist())
    zeros = d.option("zeros", {1: 3, 0: 1})
    rank = _sought(d, keys, strangers=bool(zeros), limit=d.room_beside(len(keys)))
    d.output("y", rank + 1, FLOAT32)


def _map_type(keys: DType, values: DType) -> TypeProto:
    scalar = helper.make_tensor_type_proto(onnx_code(values), [])
    return helper.make_map_type_proto(onnx_code(keys), scalar)


def _add_map(d: Draft, keys: Array, values: Array) -> None:
    """With some of the keys, in an order that is not theirs."""
    step = d.choices.pick("keys in the map", {1: 3, -1: 3, 2: 2, -3: 2})
    entries = {key: np.array(values[n], d.dtype) for n, key in enumerate(keys[::step].tolist())}
    d.operands.append(Operand("x", entries, "fixed", _map_type(keys.dtype, d.dtype)))


@generator("ai.onnx.ml.DictVectorizer")
def dict_vectorizer(d: Draft) -> None:
    # The keys and the values never have one type.
    key_type = d.choices.pick("key", {t: 1 for t in (INT64, STRING) if t != d.dtype})
    words = _keys(d, key_type)
    d.set(f"{dtype_name(key_type)}_vocabulary", words.tolist())
    _add_map(d, words, d.values("x", words.shape, d.dtype))
    d.output("y", 2)


@generator("ai.onnx.ml.CastMap")
def cast_map(d: Draft) -> None:
    casts = {"TO_FLOAT": FLOAT32, "TO_INT64": INT64, "TO_STRING": STRING}
    dtype, keys = casts[d.option("cast_to", dict.fromkeys(casts, 1))], _keys(d, INT64)
    if d.option("map_form", {"DENSE": 1, "SPARSE": 1}) == "SPARSE":
        keys = np.arange(len(keys)) + d.choices.integer("first key", 0, 3)
        d.set("max_map", int(keys[-1]) + 1 + d.choices.integer("room after the keys", 0, 3))
    values = d.values("x", keys.shape, d.dtype)
    if d.dtype == STRING != dtype:
        ending = d.choices.pick("decimals", {"": 2, ".5": 1}) if dtype == FLOAT32 else ""
        values = np.array([f"{(-1) ** n * (n + 1)}{ending}" for n in range(len(keys))], STRING)
    _add_map(d, keys, values)
    d.output("y", 2, dtype)


@generator("ai.onnx.ml.ZipMap")
def zip_map(d: Draft) -> None:
    x = d.tensor("x", samples(d, limit=2**9))
    key_type = class_labels(d, x.shape[-1], "classlabels_int64s")
    declared = helper.make_sequence_type_proto(_map_type(key_type, FLOAT32))
    d.results.append(Result("z", FLOAT32, 0, declared))
