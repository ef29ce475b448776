"""Backends with planted faults: `planted:NAME`, `planted:ONE__TWO` for several, `planted:sound`."""

import functools

import numpy as np
from faults import FAULTS
from plain_runtime import Runtime, compute


def _with_fault(kernel, name):
    planted = FAULTS[name]

    def faulty(call):
        with np.errstate(all="ignore"):
            outputs = planted.apply(call, kernel) if call.op == planted.op else None
        return kernel(call) if outputs is None else outputs

    return faulty


def __getattr__(name):
    names = [] if name == "sound" else name.split("__")
    if not set(names) <= set(FAULTS):
        raise AttributeError(f"no such fault: {name}")
    return Runtime(functools.reduce(_with_fault, names, compute))
