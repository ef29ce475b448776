"""Runtimes of a few lines, each wrong or lacking in one way, for testing the gate."""

import contextlib
import itertools
import os
import random
import time
from functools import partial, reduce
from pathlib import Path

import numpy as np
from plain_runtime import Runtime

KERNELS = {"Abs": np.abs, "Neg": np.negative, "Add": np.add, "Floor": np.floor}


class Mock(Runtime):
    def is_compatible(self, model):
        return model.graph.name in ("test", "graph", "g", "mine.Fatal", *KERNELS)


def mock(spoil):
    """`spoil` gets the call and its right result, and returns what the runtime does."""

    def kernel(call):
        if call.op not in KERNELS:
            raise NotImplementedError("no kernel")
        with np.errstate(all="ignore"):
            right = np.asarray(KERNELS[call.op](*call.inputs))
            return [np.asarray(spoil(call, right), right.dtype)]

    return Mock(kernel)


def refuse(words):
    raise NotImplementedError(words)


_runs = itertools.count(1)  # of this process
right = mock(lambda call, y: y)
zeros_when_worn = mock(lambda call, y: np.zeros_like(y) if next(_runs) > 50 else y)
raises_when_worn = mock(lambda call, y: y if next(_runs) <= 50 else int("worn"))
hangs_when_worn = mock(lambda call, y: y if next(_runs) <= 50 else time.sleep(600))
zeros_when_cold = mock(lambda call, y: np.zeros_like(y) if next(_runs) == 1 else y)


def _by_chance():
    """Seeded, yet never the same twice: the count of draws goes on from process to process."""
    with open("draws", "ab") as file:
        file.write(b".")
        return random.Random(file.tell()).random()


zeros_at_random = mock(lambda call, y: np.zeros_like(y) if _by_chance() < 0.005 else y)
racy_in_float16 = mock(lambda call, y: y + (y.dtype == np.float16 and _by_chance() < 0.2))


@mock
def wrong_just_once(call, y):
    with contextlib.suppress(FileExistsError):
        if y.size > 3 and np.isfinite(y).all() and np.abs(y).max() < 100:
            Path("once").touch(exist_ok=False)
            return y + 1
    return y


@mock
def hangs_just_once(call, y):
    with contextlib.suppress(FileExistsError):
        if y.size > 3:  # so not in a probe
            Path("once").touch(exist_ok=False)
            time.sleep(600)
    return y


_ranks = set()  # that this process has run


@mock
def wrong_on_scalars_after_a_matrix(call, y):
    _ranks.add(y.ndim)
    return y + 1 if y.ndim == 0 and 2 in _ranks else y


def _two_places_off(y):
    moved = np.nextafter(np.nextafter(y, np.inf), np.inf)
    return np.where((np.abs(y) > 1e-3) & (np.abs(y) < 6e4), moved, y)


half_imprecise = mock(lambda call, y: _two_places_off(y) if y.dtype == np.float16 else y)
half_zeros = mock(lambda call, y: np.zeros_like(y) if y.dtype == np.float16 else y)
half_and_int8_zeros = mock(lambda call, y: y * 0 if y.dtype in (np.float16, np.int8) else y)
abs_zeros_in_two_types = mock(
    lambda call, y: y * 0 if call.op == "Abs" and y.dtype in (np.float16, np.int8) else y
)
truncates = mock(lambda call, y: np.trunc(call.inputs[0]) if call.op == "Floor" else y)
truncates_float32 = mock(lambda call, y: np.trunc(call.inputs[0]) if y.dtype == np.float32 else y)
without_neg = mock(lambda call, y: refuse("no Neg yet") if call.op == "Neg" else y)
without_half = mock(lambda call, y: refuse("no float16") if y.dtype == np.float16 else y)
without_matrices = mock(lambda call, y: refuse("no matrices") if y.ndim == 2 else y)
without_version_13 = mock(lambda call, y: refuse("too new") if call.version == 13 else y)
always_off_by_one = mock(lambda call, y: y + 1)


@mock
def says_it_runs(call, y):
    Path("running").touch()
    time.sleep(0.01)
    return y


class _Custom(Mock):
    """Has operators of its own, for which opdiff has no oracle."""

    def prepare(self, model):
        return _Custom(self.kernel, model)

    def run_node(self, node, values):
        if node.op_type == "Fatal":
            os.abort()
        return [values[node.input[0]] * 2] if node.domain else super().run_node(node, values)


custom = _Custom(right.kernel)


class takes_any_option(Mock):
    @classmethod
    def prepare(cls, model, level=0, **ignored):
        return right.prepare(model)

    is_compatible = right.is_compatible


def trips_over_the_converter(model):
    import onnx.version_converter

    return onnx.version_converter.convert_version(model, 1)


def refuses_on_purpose(model):
    refuse("not this one")


class Young(Runtime):
    """Has a few kernels. The words in the file `faults`, in the current folder, spoil some."""

    def is_compatible(self, model):
        return True

    def prepare(self, model):
        faults = set(Path("faults").read_text().split())
        dims = [dim for info in model.graph.input for dim in info.type.tensor_type.shape.dim]
        outputs = [dim for info in model.graph.output for dim in info.type.tensor_type.shape.dim]
        if "functions" in faults and model.functions:
            raise KeyError(model.functions[0].domain)
        if "lacks-functions" in faults and model.functions:
            refuse("no functions")
        if "unnamed-dims" in faults and not all(dim.WhichOneof("value") for dim in dims):
            raise TypeError("a dimension has no length and no name")
        if "open-dims" in faults and not all(d.HasField("dim_value") for d in (*dims, *outputs)):
            raise TypeError("every length must be known")
        if "scalars" in faults and any(
            not i.type.tensor_type.shape.dim for i in model.graph.input if i.name != "take_then"
        ):
            raise ValueError("cannot allocate a tensor of rank 0")
        if "slow" in faults:
            time.sleep(0.6)
        return Young(partial(_young_kernel, faults), model)


def _young_kernel(faults, call):
    x = call.inputs[0]
    kernels = {
        **KERNELS,
        "Ceil": np.ceil,
        "Max": lambda *xs: reduce(np.maximum, xs),
        "Mul": np.multiply,
        "Sub": np.subtract,
        "Relu": lambda x: np.maximum(x, x.dtype.type(0)),
    }
    spoilt = {
        "relu6": ("Relu", lambda x: np.clip(x, 0, 6)),
        "trunc": ("Floor", np.trunc),
        "floor-nan": ("Floor", lambda x: np.where(np.trunc(x) == np.floor(x), np.floor(x), np.nan)),
        "floor-nan-far": ("Floor", lambda x: np.where((x < -3) & (x % 1 > 0), np.nan, np.trunc(x))),
        "floor-42": ("Floor", lambda x: np.where(np.trunc(x) == np.floor(x), np.floor(x), 42)),
        "floor-flips-far": ("Floor", lambda x: np.where(x < -9, -np.trunc(x), np.trunc(x))),
        "neg-plus-1": ("Neg", lambda x: 1 - x),
        "neg-plus-2": ("Neg", lambda x: 2 - x),
        "abs-saturates": ("Abs", lambda x: np.minimum(np.abs(x), 100)),
        "neg-below": ("Neg", lambda x: np.where(x <= -20, 0, -x)),
        "neg-flushes": ("Neg", lambda x: np.where((np.abs(x) < 1e-3) & (x != 0), 0, -x)),
        "abs-tail": ("Abs", lambda x: np.abs(x) * (np.arange(x.size) < 21).reshape(x.shape)),
        "add-drops-scalar": ("Add", lambda a, b: a + b * (b.ndim > 0 or a.ndim == 0)),
        "sub-itself": ("Sub", lambda a, b: np.zeros_like(a) if a is b else a - b),
        "relu-abs": ("Relu", np.abs),
        "add-is-max": ("Add", lambda a, b: np.where(a > b, a, a + b)),
        "max-drops-nan": ("Max", lambda *xs: reduce(np.fmax, xs)),
        "max-drops-first-nan": ("Max", lambda *xs: reduce(lambda a, b: np.where(a > b, a, b), xs)),
    }
    kernels |= dict(spoilt[name] for name in faults & spoilt.keys())
    has_type = x.dtype.name in {"float32", "float64", "int32"} - faults
    if call.op not in kernels.keys() - faults or not has_type:
        refuse("no kernel")
    with np.errstate(all="ignore"):
        return [np.asarray(kernels[call.op](*call.inputs), x.dtype)]


young = Young()


def _picking(spoilt):
    """Gather and integer Div. Each check that `spoilt` names is missing."""

    def kernel(call):
        if call.op not in ("Gather", "Div") or call.inputs[0].dtype != np.int32:
            refuse("no kernel")
        a, b = call.inputs
        if call.op == "Gather":
            length = a.shape[axis := call.attributes.get("axis", 0)]
            if "clips" in spoilt:
                b = np.minimum(b, length - 1)
            if not ((b >= -length) & (b < length)).all():
                raise IndexError("an index is out of range")
            return [np.asarray(a.take(b.astype(np.int64), axis))]
        if not np.broadcast_arrays(a, b)[1].all():
            return os.abort() if "traps" in spoilt else [a * b]
        return [np.asarray(np.trunc(a / b)).astype(a.dtype)]

    return _Picking(kernel)


class _Picking(Runtime):
    def is_compatible(self, model):
        return True


careful, careless = _picking(()), _picking(("clips", "traps"))
