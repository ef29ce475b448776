"""Operators that look values up, and those that turn maps into tensors and back."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from opdiff.core.dtypes import DTYPES, STRING, dtype_name, is_float
from opdiff.core.expectation import OneOf, Within
from opdiff.core.values import Array, Value
from opdiff.operators import Context, Step, oracle, presume, require, traits
from opdiff.oracles.bounds import exactly
from opdiff.oracles.ml.scores import FLOAT32, as_batch, one_of
from opdiff.traits import Fact, Trait, about, count_traits, holding, several

_INT64 = DTYPES["int64"]
_DECIMAL = re.compile(r"-?\d{1,9}(\.\d+)?")
_CASTS = {"TO_FLOAT": FLOAT32, "TO_INT64": _INT64, "TO_STRING": STRING}


def _places(x: Array, keys: Array) -> tuple[Array, Array]:
    """The last key that each element is, or -1, and whether there is an earlier one too."""
    wanted, listed = x.ravel().tolist(), keys.tolist()
    last = {key: place for place, key in enumerate(listed)}
    repeated = {key for place, key in enumerate(listed) if last[key] != place}
    places = np.array([last.get(each, -1) for each in wanted], int)
    return places.reshape(x.shape), np.array([e in repeated for e in wanted], bool).reshape(x.shape)


def _looked_up(places: Array, values: Array, default: Any) -> Array:
    return np.asarray(np.append(values, np.array([default], values.dtype))[places], values.dtype)


def _bits(numbers: Array) -> Array:
    return numbers.view(f"u{numbers.itemsize}")


@oracle("ai.onnx.ml.CategoryMapper", newest=1)
def category_mapper(
    ctx: Context, x: Array, *, cats_strings: Any = (), cats_int64s: Any = (), **defaults: Any
) -> Within:
    require(len(cats_strings) == len(cats_int64s), "the two lists must have one length")
    keys, values = np.array(cats_strings, STRING), np.array(cats_int64s, _INT64)
    keys, values = (keys, values) if x.dtype == STRING else (values, keys)
    places, is_repeated = _places(x, keys)  # ruling repeated-key
    default = defaults[f"default_{dtype_name(values.dtype)}"]
    return exactly(_looked_up(places, values, default), is_repeated)


def _table(attributes: dict[str, Any], side: str) -> Array:
    kinds = ("strings", "int64s", "floats", "tensor")
    return one_of(**{f"{side}_{kind}": attributes.get(f"{side}_{kind}") for kind in kinds})


@oracle("ai.onnx.ml.LabelEncoder", newest=4)
def label_encoder(ctx: Context, x: Array, **attributes: Any) -> Within:
    if ctx.version == 1:
        classes = attributes.pop("classes_strings", [])
        numbers = range(len(classes))
        return category_mapper(ctx, x, cats_strings=classes, cats_int64s=numbers, **attributes)
    keys, values = _table(attributes, "keys"), _table(attributes, "values")
    require(keys.dtype == x.dtype, "the keys must have the input's type")
    require(keys.ndim == 1 and keys.shape == values.shape, "needs a value for each key")
    kind = "string" if values.dtype == STRING else "float" if is_float(values.dtype) else "int64"
    default = attributes[f"default_{kind}"]
    if (tensor := attributes.get("default_tensor")) is not None:
        require((tensor.size, tensor.dtype) == (1, values.dtype), "default_tensor does not fit")
        default = tensor.item()
    is_open: Any = False
    if is_float(x.dtype):
        if ctx.version >= 4:  # which no longer says that bits are compared, nor that numbers are
            zeros = keys[keys == 0]
            is_open = (x == 0) & (np.signbit(x)[..., None] != np.signbit(zeros)).any(-1)
            x, keys = (np.where(np.isnan(each), x.dtype.type(np.nan), each) for each in (x, keys))
        x, keys = _bits(x), _bits(keys)
    places, is_repeated = _places(x, keys)
    is_open = is_open | (is_repeated & (ctx.version < 4))  # ruling repeated-key
    return exactly(_looked_up(places, values, default), is_open)


@oracle("ai.onnx.ml.OneHotEncoder", newest=1)
def one_hot_encoder(
    ctx: Context, x: Array, *, zeros: int, cats_strings: Any = None, cats_int64s: Any = None
) -> Within:
    keys = one_of(cats_strings=cats_strings, cats_int64s=cats_int64s)
    require((keys.dtype == STRING) == (x.dtype == STRING), "the categories have the wrong type")
    is_lost = ~(np.abs(x) < 2**63) if is_float(x.dtype) else np.zeros(x.shape, bool)
    places, is_repeated = _places(np.where(is_lost, 0, x).astype(keys.dtype), keys)
    require(zeros or ((places >= 0) & ~is_lost).all(), "an element is in no category")
    hot = (places[..., None] == np.arange(len(keys))).astype(FLOAT32)
    return exactly(hot, np.broadcast_to((is_lost | is_repeated)[..., None], hot.shape))


def _as_a_row(values: Array, is_open: Any = False) -> OneOf:
    """Ruling one-row."""
    is_open = np.broadcast_to(is_open, values.shape)
    return OneOf([exactly(values[None], is_open[None]), exactly(values, is_open)])


def _keys_and_values(x: dict[Any, Array]) -> tuple[Array, Array]:
    require(x, "an empty map has no type")
    keys = np.array(list(x), STRING if isinstance(next(iter(x)), str) else _INT64)
    return keys, np.stack(list(x.values())).ravel()


@oracle("ai.onnx.ml.DictVectorizer", newest=1)
def dict_vectorizer(
    ctx: Context,
    x: dict[Any, Array],
    *,
    string_vocabulary: Any = None,
    int64_vocabulary: Any = None,
) -> OneOf:
    words = one_of(string_vocabulary=string_vocabulary, int64_vocabulary=int64_vocabulary)
    keys, values = _keys_and_values(x)
    require(x.keys() <= set(words.tolist()), "a key is not in the vocabulary")
    found = _looked_up(_places(words, keys)[0], values, "" if values.dtype == STRING else 0)
    return _as_a_row(found, _places(words, words)[1])


@oracle("ai.onnx.ml.CastMap", newest=1)
def cast_map(
    ctx: Context, x: dict[int, Array], *, cast_to: str, map_form: str, max_map: int
) -> OneOf:
    require(cast_to in _CASTS and map_form in ("DENSE", "SPARSE"), "has no such form or type")
    keys, values = _keys_and_values(dict(sorted(x.items())))
    dtype, is_open = _CASTS[cast_to], np.zeros(len(keys), bool)
    if values.dtype == STRING != dtype:  # ruling cast-from-text
        is_open = np.array([not _DECIMAL.fullmatch(text) for text in values])
        values = np.where(is_open, "0", values).astype(np.float64)
        is_open |= (values % 1 != 0) & (dtype == _INT64)
    elif dtype == STRING != values.dtype:  # ruling map-text
        values, is_open = values.astype(str), ~is_open
    elif dtype == _INT64:
        is_open = ~(np.abs(values) < 2**63)
    values = np.where(is_open & (dtype == _INT64), values.dtype.type(0), values).astype(dtype)
    if map_form == "DENSE":
        return _as_a_row(values, is_open)
    presume(0 <= keys[0] <= keys[-1] < max_map, "a key is beyond max_map")
    places = _places(np.arange(max_map), keys)[0]
    gap = "0" if dtype == STRING else 0
    return _as_a_row(_looked_up(places, values, gap), _looked_up(places, is_open, dtype == STRING))


@oracle("ai.onnx.ml.ZipMap", newest=1)
def zip_map(
    ctx: Context, x: Array, *, classlabels_strings: Any = None, classlabels_int64s: Any = None
) -> Value:
    keys = one_of(strings=classlabels_strings, int64s=classlabels_int64s).tolist()
    rows = as_batch(x)
    require(len(set(keys)) == len(keys) == rows.shape[1], "needs one key for each column")
    return [dict(zip(keys, map(np.asarray, row), strict=True)) for row in rows]


_OPS = "CategoryMapper LabelEncoder OneHotEncoder DictVectorizer CastMap ZipMap"
_LISTS = ("cats", "keys", "values", "classlabels")


@traits(
    *(f"ai.onnx.ml.{op}" for op in _OPS.split()),
    enabling=several("keys"),
    replaces=about("int64_vocabulary", "default_int64", *(f"{name}_int64s" for name in _LISTS)),
    edge=["repeated key", "-0 against 0"],
)
def encoder_traits(step: Step, x: Any, **attributes: Any) -> Iterator[Fact]:
    if isinstance(x, dict):
        yield Trait("dtype", "=", dtype_name(_keys_and_values(x)[1].dtype))
    tables = {name: v for name, v in attributes.items() if isinstance(v, list | np.ndarray)}
    keys = next((tables[name] for name in sorted(tables) if not name.startswith("def")), [])
    yield from count_traits("keys", len(keys))
    yield from holding({"repeated key": len(set(map(repr, keys))) < len(keys)})
    if step.op.name == "LabelEncoder" and step.schema.version > 1:
        keys = _table(attributes, "keys")
        yield Trait("to", "kind", dtype_name(_table(attributes, "values").dtype))
        if is_float(x.dtype):
            signs = (set(np.signbit(each[each == 0]).tolist()) for each in (x, keys))
            yield from holding({"NaN key": np.isnan(keys).any(), "-0 against 0": _differ(*signs)})


def _differ(one: set[bool], other: set[bool]) -> bool:
    return bool(one and other and len(one | other) > 1)
