"""Finds the value of another model that each value of this one stands for."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from opdiff.check.state import State
from opdiff.core.dtypes import is_float, is_integer
from opdiff.core.values import Array
from opdiff.oracles.conversions import plain_name
from opdiff.oracles.flow import Flow, lone_clips, stem

_SAMPLE = 512
LEAST_LIKENESS = 0.9  # of two values that are one and the same but for noise and a factor


class Counterpart(NamedTuple):
    name: str
    ours: Array  # both as real numbers
    theirs: Array
    is_named: bool  # both models have one name for it, so it is meant to be the same
    is_scaled: bool  # one of them gets it by multiplying codes by a scale


def matches(ours: State, theirs: State, inputs: Mapping[str, str]) -> dict[str, Counterpart]:
    """By name where both have it, and else by the operator and what it reads."""
    # A quantizer drops a Relu, as codes clip too. It then counts as a part of the node before it.
    clips = lone_clips(ours.done), lone_clips(theirs.done)
    folded = clips if len(clips[0]) != len(clips[1]) else ((), ())
    mine = Flow(ours.done, ours.values, ours.feeds, folded[0])
    other = Flow(theirs.done, theirs.values, theirs.feeds, folded[1])
    alike = defaultdict[object, list[tuple[list[str], str]]](list)
    for node, name in other.steps:
        alike[plain_name(node), other.values[name].shape].append((other.sources(node), name))
    named = {stem(name): name for name in other.origins}
    counterparts = dict(inputs)  # of origins
    for node, name in mine.steps:
        value, sources = mine.values[name], [counterparts.get(n, "") for n in mine.sources(node)]
        candidates = alike[plain_name(node), value.shape]
        wired = [own for read, own in candidates if sorted(read) == sorted(sources)]
        if (namesake := named.get(stem(name))) and other.values[namesake].shape == value.shape:
            counterparts[name] = other.origins[namesake]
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
        # The last form is what the next node reads, and the first is from before any clipping.
        is_computed = own[0] not in mine.scaled and others[0] not in other.scaled
        pairs = {own[0]: others[0]} if is_computed and min(len(own), len(others)) > 1 else {}
        pairs = {name: name for name in own} if own == others else pairs | {own[-1]: others[-1]}
        for name, counterpart in pairs.items():
            if other.values[counterpart].shape == mine.values[name].shape:
                is_scaled = name in mine.scaled or counterpart in other.scaled
                is_named = not set(map(stem, own)).isdisjoint(map(stem, others))
                values = mine.numbers(name), other.numbers(counterpart)
                found[name] = Counterpart(counterpart, *values, is_named, is_scaled)
    return found


def likeness(one: Array, other: Array) -> float:
    """Their correlation, which neither a scale nor a zero point changes."""
    if not (one.size and all(is_float(x.dtype) or is_integer(x.dtype) for x in (one, other))):
        return 0
    places = np.random.default_rng(0).integers(one.size, size=_SAMPLE)
    with np.errstate(all="ignore"):
        samples = [each.flat[places].astype(np.float64) for each in (one, other)]
        return float(np.nan_to_num(np.min(np.corrcoef(samples))))
