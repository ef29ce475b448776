"""Finds the value of another model that each value of this one stands for."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from onnx import NodeProto

from opdiff.check.state import State
from opdiff.core.dtypes import is_float, is_integer
from opdiff.core.values import Array
from opdiff.oracles.conversions import HANDS_ON, plain_name

_SAMPLE = 512
LEAST_LIKENESS = 0.9  # of two values that are one and the same but for noise and a factor


class Counterpart(NamedTuple):
    name: str
    is_named: bool  # both models have one name for it, so it is meant to be the same
    is_scaled: bool  # one of them gets it by multiplying codes by a scale


class _Flow:
    """A model's data, seen through its casts and quantizations."""

    def __init__(self, state: State) -> None:
        self.values = {n: v for n, v in state.values.items() if isinstance(v, np.ndarray)}
        # Where the data in each value was computed. Constants, scales and shapes have no origin.
        self.origins = {name: name for name in state.feeds if name in self.values}
        self.steps: list[tuple[NodeProto, str]] = []  # that compute, each with a result
        self.real: dict[str, str] = {}  # the values that hold real numbers, with their origins
        self.scaled = set[str]()
        unscaled = set[str]()  # an integer product as floats, before its scales are applied
        for node in state.done:
            data = [name for name in node.input if name in self.origins]
            is_scaling = node.op_type == "Mul" and len(data) == 1 and data[0] in unscaled
            hands_on = is_scaling or plain_name(node) in HANDS_ON
            if is_scaling or node.op_type == "DequantizeLinear" or plain_name(node) != node.op_type:
                self.scaled.update(node.output)
            for name in node.output[: 1 if hands_on else None] if data else ():
                if name not in self.values:
                    continue
                self.origins[name] = self.origins[data[0]] if hands_on else name
                self.steps += [] if hands_on else [(node, name)]
                if node.op_type == "Cast" and self.values[data[0]].dtype == np.int32:
                    unscaled.add(name)
                elif is_float(self.values[name].dtype):
                    self.real[name] = self.origins[name]
        self.real |= {n: n for n in state.feeds if n in self.values}

    def sources(self, node: NodeProto) -> list[str]:
        """Wide integers are left out, since exporters compute shapes in many ways."""
        data = (name for name in node.input if name in self.origins)
        return [self.origins[n] for n in data if self.values[n].dtype not in (np.int64, np.bool_)]


def matches(ours: State, theirs: State, inputs: Mapping[str, str]) -> dict[str, Counterpart]:
    """By name where both have it, and else by the operator and what it reads."""
    mine, other = _Flow(ours), _Flow(theirs)
    alike = defaultdict[object, list[tuple[list[str], str]]](list)
    for node, name in other.steps:
        alike[plain_name(node), other.values[name].shape].append((other.sources(node), name))
    counterparts = dict(inputs)  # of origins
    for node, name in mine.steps:
        value, sources = mine.values[name], [counterparts.get(n, "") for n in mine.sources(node)]
        candidates = alike[plain_name(node), value.shape]
        wired = [own for read, own in candidates if sorted(read) == sorted(sources)]
        if name in other.origins and other.values[name].shape == value.shape:
            counterparts[name] = other.origins[name]
        elif candidates:
            names = wired or [own for _, own in candidates]
            scores = {own: likeness(value, other.values[own]) for own in names}
            best = max(scores, key=scores.__getitem__)
            counterparts |= {name: best} if wired or scores[best] > LEAST_LIKENESS else {}
    forms, their_forms = defaultdict[str, list[str]](list), defaultdict[str, list[str]](list)
    for name, origin in mine.real.items():
        forms[counterparts.get(origin, "")].append(name)
    for name, origin in other.real.items():
        their_forms[origin].append(name)
    found = {}
    for origin in forms.keys() & their_forms.keys():
        own, others = forms[origin], their_forms[origin]
        # The last form is what the next node reads. A quantizer drops a Relu, as codes clip too.
        pairs = {own[0]: others[0]} if mine.real[own[0]] != mine.real[own[-1]] else {}
        pairs = {name: name for name in own} if own == others else pairs | {own[-1]: others[-1]}
        for name, counterpart in pairs.items():
            if other.values[counterpart].shape == mine.values[name].shape:
                is_scaled = name in mine.scaled or counterpart in other.scaled
                found[name] = Counterpart(counterpart, not set(own).isdisjoint(others), is_scaled)
    return found


def likeness(one: Array, other: Array) -> float:
    """Their correlation, which neither a scale nor a zero point changes."""
    if not (one.size and all(is_float(x.dtype) or is_integer(x.dtype) for x in (one, other))):
        return 0
    places = np.random.default_rng(0).integers(one.size, size=_SAMPLE)
    with np.errstate(all="ignore"):
        samples = [each.flat[places].astype(np.float64) for each in (one, other)]
        return float(np.nan_to_num(np.min(np.corrcoef(samples))))
