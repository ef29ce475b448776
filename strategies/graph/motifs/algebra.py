"""Identities of arithmetic and logic."""

from itertools import pairwise
from typing import Any

import numpy as np

from opdiff.core.dtypes import DTYPES
from opdiff.core.net import INPUT
from opdiff.strategies.graph.growth import repeat
from opdiff.strategies.graph.motifs.layers import activation
from opdiff.strategies.graph.motifs.registry import ANY, COMMON, NUMBERS, motif
from opdiff.strategies.graph.sketch import ANY_RANK, Sketch

_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1, "Pow": 1}
_UNDONE_BY = {"Neg": "Neg", "Reciprocal": "Reciprocal", "Exp": "Log", "Abs": "Sqrt", "Relu": "Relu"}
_ENCODER = "ai.onnx.ml.LabelEncoder"
_COMPARISONS = "Greater Less Equal GreaterOrEqual LessOrEqual"


@motif("", "Add Sub Mul Div Pow Neg Abs Relu", dtypes=NUMBERS, nodes=1, weight=4, enclosed=85)
def neutral_operand(g: Sketch) -> None:
    x = g.data(empty_percent=2)
    for _ in range(g.pick((1, 1, 2))):
        op = g.one_of("Add Add Sub Mul Mul Div Pow")
        x = g(op, x, np.full(g.pick(((), (), (1,))), _NEUTRAL[op], x.dtype))


@motif("Div Mul", dtypes=NUMBERS, weight=1.5)
def times_a_reciprocal(g: Sketch) -> None:
    b = g.data()
    (1 / g.input(g.pick((b.shape, b.shape[-1:], ())), positive=True)) * b


@motif("", "Add Sub Mul Div Max Min", dtypes=NUMBERS, nodes=3)
def two_constants_in_a_row(g: Sketch) -> None:
    x = g.data()
    for _ in range(g.pick((2, 3))):
        constant = g.weight(*g.pick(((), (), (1,), x.shape[-1:])), positive=True)
        x = g(g.one_of("Add Sub Mul Div Max Min"), x, constant)


@motif("", "Neg Reciprocal Exp Log Abs Sqrt Relu", nodes=2, weight=0.4)
def done_and_undone(g: Sketch) -> None:
    op = g.one_of(list(_UNDONE_BY))
    g(_UNDONE_BY[op], g(op, g.input(g.rng.shape(2), positive=op == "Reciprocal")))


@motif("Relu Clip", dtypes=NUMBERS, weight=2)
def relu_and_clip(g: Sketch) -> None:
    x = g.data()
    for op in g.pick((("Relu", "Clip"),) * 6 + (("Clip", "Relu"), ("Clip", "Clip"))):
        x = activation(g, x, op)


@motif("Not Where", _COMPARISONS, dtypes=NUMBERS, weight=1.2)
def where_not(g: Sketch) -> None:
    x = g.data()
    if g.wants(op := g.one_of(_COMPARISONS), 50):
        condition = g(op, x, g.weight())
    else:
        condition = g.input(g.pick((x.shape, x.shape[-1:])), np.dtype(bool))
    negated = g("Not", condition)
    g.dtype = np.dtype(bool) if g.chance(10) else g.dtype
    for _ in range(g.pick((1, 1, 2))):
        g(
            "Where",
            negated,
            x if x.dtype == g.dtype else g.input(x.shape),
            g.either(g.pick((x.shape, ()))),
        )


@motif("Unsqueeze", "Add Mul Concat", dtypes=NUMBERS, weight=0.6)
def unsqueezed_constant(g: Sketch) -> None:
    y = g.drawn("Unsqueeze", g.weight(*g.rng.shape(g.pick((0, 1, 2)))))
    op = g.one_of("Add Mul Concat")
    g(op, g.input(y.shape), y, axis=0 if op == "Concat" else None)


@motif("", "Add Mul Sub Cast", dtypes=NUMBERS, nodes=4, weight=0.8)
def equal_constants(g: Sketch) -> None:
    """Which are stored once, and must then keep their own types and shapes."""
    x, number = g.data(), g.pick((0, 1, 2, 2, 3))
    shape = g.pick(((), (1,), x.shape[-1:]))
    for _ in range(g.pick((2, 3))):
        x = g(g.one_of("Add Mul Sub"), x, np.full(shape, number, x.dtype))


@motif("", ANY, dtypes=NUMBERS, nodes=3)
def one_node_twice(g: Sketch) -> None:
    op = g.one_of(sorted(g.wanted) or COMMON)
    g.drawn(op, g.data() if g.made else g.input(g.shape_for(op, ANY_RANK)))
    repeat(g)


@motif(_ENCODER, nodes=2, weight=0.3, opsets=range(13, 24))
def encoded_twice(g: Sketch) -> None:
    kinds = [g.pick(("int64", "string")) for _ in range(3)]

    def labels(kind: str, count: int) -> list[int] | list[str]:
        numbers = g.rng.sample(range(4), count)
        return numbers if kind == "int64" else [f"s{number}" for number in numbers]

    x = g.leaf(np.array(labels(kinds[0], 4), DTYPES[kinds[0]]), INPUT)
    for given, made in pairwise(kinds):
        count = g.pick((1, 2, 3))
        table: dict[str, Any] = {
            f"keys_{given}s": labels(given, count),
            f"values_{made}s": labels(made, count),
            f"default_{made}": labels(made, 1)[0] if g.chance(60) else None,
        }
        x = g(_ENCODER, x, **table)
