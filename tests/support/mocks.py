"""Runtimes of a few lines, each wrong or lacking in one way, for testing the gate."""

import contextlib
import itertools
import os
import random
import time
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
