"""Recurrent layers."""

import math
from typing import NamedTuple

import numpy as np

from opdiff.operators import generator
from opdiff.oracles.onnx.sequence_models.recurrent import GATES
from opdiff.oracles.onnx.sequence_models.recurrent_activations import DEFAULTS, PARAMETERS
from opdiff.strategies.draft import Draft
from opdiff.strategies.onnx.sequence_models.attention import some_lengths
from opdiff.strategies.onnx.sequence_models.scaling import Scaled
from opdiff.strategies.shapes import Shape

_MOST_STEPS = 9  # the bound grows with each, and so does the oracle's time
_VALUES = {"alpha": (0.5, 2.0, 0.25, 1.0, -0.5, 0.0), "beta": (0.25, 0.75, 1.0, -1.0, 0.0)}


class Outline(NamedTuple):
    cell: str
    x: Shape  # with time first
    sides: int
    size: int
    batch_first: int


@generator("RNN", "GRU", "LSTM")
def recurrent(d: Draft) -> None:
    _, (length, batch, width), sides, size, batch_first = outline = outlined(d, d.op)
    values, gates = Scaled(d), GATES[d.op]
    values.tensor("x", (batch, length, width) if batch_first else (length, batch, width), 1)
    values.tensor("w", (sides, gates * size, width), max(width, 1) ** -0.75)
    values.tensor("r", (sides, gates * size, size), 0.7 / size)
    complete(d, outline, values)


def outlined(d: Draft, cell: str) -> Outline:
    """Chooses a layer's lengths and sets its attributes."""
    choose = d.choices
    length, batch, width = d.shape("x", {3: 1}, simplest_rank=3, limit=2048, empty_percent=5)
    size = d.length("hidden", min(129, 8192 // max(width, length * batch, 1)), empty_percent=0)
    length = min(length, _MOST_STEPS)
    if not choose.flag("hidden_size left out", 2):
        d.set("hidden_size", size)
    direction = d.option("direction", {"forward": 4, "reverse": 3, "bidirectional": 3})
    sides = 1 + (direction == "bidirectional")
    batch_first = d.option("layout", {0: 12, 1: 1})
    d.option("linear_before_reset", {0: 10, 1: 9, 2: 1})
    d.option("input_forget", {0: 4, 1: 1})
    if choose.flag("clip given", 25):
        d.set("clip", choose.pick("clip", {0.5: 12, 0.125: 6, 1.5: 8, 100.0: 3, 0.0: 1}))
    if choose.flag("activations given", 55):
        _activations(d, DEFAULTS[cell] * sides)
    return Outline(cell, (length, batch, width), sides, size, batch_first)


def complete(d: Draft, outline: Outline, values: Scaled) -> None:
    """Adds the optional inputs that follow R, and the outputs."""
    cell, (length, batch, _), sides, size, batch_first = outline
    if d.given("b", 60):
        values.tensor("b", (sides, 2 * GATES[cell] * size), 0.3)
    if d.given("lengths", 45):
        d.fixed("lengths", some_lengths(d, "lengths", batch, length), np.int32)
    states = ["h", "c"] if cell == "LSTM" else ["h"]
    for name in states:
        if d.given(f"initial_{name}"):
            shape = (batch, sides, size) if batch_first else (sides, batch, size)
            values.tensor(f"initial_{name}", shape, 1)
    if cell == "LSTM" and d.given("p", 40):
        values.tensor("p", (sides, 3 * size), 0.5)
    d.output("y", 4, values.dtype)
    for name in states:
        d.output(f"y_{name}", 3, values.dtype)


def _activations(d: Draft, usual: list[str]) -> None:
    choose = d.choices
    # One unusual function at a time keeps a wrong one from hiding the rest.
    stay = choose.bias({11 * len(usual) - 10: 3, 1: 1})
    names = [
        choose.pick(f"activation {place}", dict.fromkeys([name, *PARAMETERS], 1) | {name: stay})
        for place, name in enumerate(usual)
    ]
    d.attributes["activations"] = names
    for which, (parameter, options) in enumerate(_VALUES.items()):
        takers = [place for place, name in enumerate(names) if len(PARAMETERS[name]) > which]
        values = []
        for place in takers:
            # The list can only stop short, so leaving one out leaves out all that follow.
            rest = [PARAMETERS[names[later]][which] for later in takers if later >= place]
            percent = 1 if any(map(math.isnan, rest)) else 40
            if choose.flag(f"{parameter} {place} left out", percent):
                break
            values.append(choose.pick(f"{parameter} {place}", dict.fromkeys(options, 1)))
        if values:
            d.set(f"activation_{parameter}", values)
