"""Backends that misbehave in ways other than a wrong formula."""

import os
import subprocess
import sys
import time
import unittest

import numpy as np
from plain_runtime import Runtime, compute

HOSTILE = (
    '</pre></details><script>window.hacked=1</script><img src=x onerror="window.hacked=1"> '
    "``` [x](http://example.invalid) ]]> ''' \"\"\" \\ \x00\x1b[31m \ud800 "
    "[/bold] {{ 7*7 }} $(id) é"
)


def backend(kernel):
    return Runtime(kernel)


def _is_matrix(call):
    return call.inputs[0].ndim == 2


@backend
def hostile(call):
    if _is_matrix(call):
        raise ValueError(HOSTILE)
    if call.inputs[0].ndim == 3:
        raise NotImplementedError(HOSTILE)
    (result,) = compute(call)
    return [
        np.full_like(result, HOSTILE.replace("\ud800", "")) if result.dtype == object else result
    ]


hostile.__version__ = HOSTILE


@backend
def chatty(call):
    print("noise" * 1000)
    print("noise", file=sys.stderr)
    return compute(call)


@backend
def skipping(call):
    raise unittest.SkipTest("not today")


class Incompatible(Runtime):
    def is_compatible(self, model):
        return False


incompatible = Incompatible()


@backend
def without_float64(call):
    if call.inputs[0].dtype == np.float64:
        raise NotImplementedError("float64")
    return compute(call)


@backend
def hungry(call):
    hoard = []
    while _is_matrix(call):
        hoard.append(np.ones(1 << 22))
    return compute(call)


@backend
def stuck(call):
    """Hangs with a child of its own, and leaves the ids of both."""
    child = subprocess.Popen(["sleep", "600"])
    with open("stuck.pids", "a") as file:
        print(os.getpid(), child.pid, file=file)
    time.sleep(600)


@backend
def slow_when_large(call):
    time.sleep(call.inputs[0].size / 500 if call.inputs[0].size > 64 else 0)
    return compute(call)


_calls = []


@backend
def crashes_when_worn(call):
    _calls.append(None)
    if len(_calls) == 150:
        os.abort()
    return compute(call)


_buffers = {}


@backend
def reuses_its_output(call):
    (result,) = compute(call)
    buffer = _buffers.setdefault((result.shape, result.dtype), result.copy())
    buffer[...] = result
    return [buffer]


@backend
def recording(call):
    with open(f"seen-{os.getpid()}.txt", "a") as file:
        print(call.version, call.inputs[0].dtype, [v.shape for v in call.inputs], file=file)
    return compute(call)


@backend
def hangs_and_counts(call):
    with open("hangs.txt", "a") as file:
        print(os.getpid(), file=file)
    time.sleep(600)
