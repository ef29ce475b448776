"""Nodes that only move or convert data, which optimizers merge, push aside or remove."""

import contextlib
from typing import Any

import numpy as np
from onnx.numpy_helper import from_array

from opdiff.core.dtypes import DTYPES, is_float, onnx_code
from opdiff.core.net import INITIALIZER, INPUT
from opdiff.strategies.graph.builder import Call, Misfit, Tensor
from opdiff.strategies.graph.motifs.layers import cast, inverse, transposed
from opdiff.strategies.graph.motifs.registry import (
    ANY,
    COMMON,
    MOVED,
    MOVES,
    NUMBERS,
    REDUCTIONS,
    motif,
)
from opdiff.strategies.graph.sketch import Sketch

_WITH_AXES = {1: 10, 2: 35, 3: 35, 4: 20}
_END = 2**63 - 1
_CAST_TO = {"float32": 6, "float16": 6, "float64": 3, "int32": 3, "int64": 3, "bool": 2}
_CAST_TO |= dict.fromkeys(("uint8", "int8", "int16", "uint16", "uint32", "uint64", "bfloat16"), 1)
_PUSHED_THROUGH = (
    f"{MOVES} {REDUCTIONS} Add Mul Where Softmax LogSoftmax Resize Shape Clip Cast Sum"
)


@motif("", f"{MOVES} Cast Identity", dtypes=MOVED, nodes=3, weight=3)
def chain_of_moves(g: Sketch) -> None:
    x, op = g.data(empty_percent=12), g.one_of(MOVES)
    for _ in range(g.pick((2, 2, 3, 4))):
        op = op if g.chance(45) else g.one_of(f"{MOVES} Cast Identity")
        with contextlib.suppress(Misfit):
            x = cast(g, x, g.pick(_CAST_TO)) if op == "Cast" else g.drawn(op, x)


@motif("Reshape", "Squeeze Unsqueeze Flatten", dtypes=NUMBERS, nodes=2, weight=1.5)
def chain_of_reshapes(g: Sketch) -> None:
    x = g.data(empty_percent=25)
    for _ in range(g.pick((2, 2, 3))):
        # Merging the nodes may make a 0 copy a length, where it was meant as it stands.
        zeros = {"allowzero": 1, "inferred": False} if not x.value.size and g.chance(50) else {}
        x = g.drawn(g.one_of("Reshape Reshape Reshape Squeeze Unsqueeze Flatten"), x, None, **zeros)


def _is_signed(x: Tensor) -> bool:
    return is_float(x.dtype) and bool((x.value < 0).any())


@motif("Cast", ANY, dtypes=NUMBERS | {"float16": 30}, nodes=8, weight=3)
def chain_of_casts(g: Sketch) -> None:
    """On values that each narrower type would change."""
    shape = g.rng.shape(g.pick((1, 2)))
    numbers = g.rng.numbers.uniform(g.pick((-1, 0)), 1, shape) * g.pick(
        (3, 100, 100, 3000, 2**27, 2**40)
    )
    x = (
        g.leaf(np.asarray(numbers).astype(g.dtype), INPUT)
        if g.chance(70) and np.abs(numbers).max() < 2 ** (8 * g.dtype.itemsize - 1)
        else g.data()
    )
    others = sorted(g.wanted - {"Cast"})
    between = 75 if others else 35
    for _ in range(g.pick((2, 2, 3, 4))):
        with contextlib.suppress(Misfit):
            x = cast(g, x, g.pick(_CAST_TO) if g.chance(50) else g.pick((x.dtype, g.dtype)))
            while g.chance(between) and len(g.nodes) < 12:
                op = g.one_of(others or "Add Mul Div Sqrt Relu Neg Transpose Reshape Max Floor")
                x = g.drawn(op, g("Abs", x) if op in ("Sqrt", "Log") and _is_signed(x) else x)
                between -= 10


@motif("Transpose", ANY, dtypes=NUMBERS, nodes=5, weight=6)
def transposed_around(g: Sketch) -> None:
    ranks, others = {2: 20, 3: 40, 4: 35, 5: 5}, sorted(g.wanted - {"Transpose"})
    ops = [
        g.one_of(others if others and g.chance(90) else g.pick((_PUSHED_THROUGH, COMMON)))
        for _ in range(g.pick((1, 1, 1, 2)))
    ]
    given = g.data(ranks, empty_percent=2) if g.made else None
    shape = given.shape if given else g.shape_for(ops[0], ranks)
    perm = [0, 3, 1, 2] if len(shape) == 4 and g.chance(40) else g.rng.permutation(len(shape))
    x = given or g.input(tuple(shape[axis] for axis in inverse(perm)))

    def with_transposed_operands(call: Call) -> Call:
        for slot, other in enumerate(call.operands):
            if other and other.is_free and other.source and other.rank == x.rank and g.chance(50):
                source = g.leaf(other.value.transpose(inverse(perm)), INPUT, is_free=True)
                call = call.with_operand(slot, transposed(g, source, perm or None))
        return call

    y = transposed(g, x, perm or None)
    for op in ops:
        y = g.drawn(op, y, with_transposed_operands)
    if g.chance(85):
        transposed(g, y, inverse(perm) if y.rank == x.rank > 0 and g.chance(80) else None)


def _idle_arguments(g: Sketch, op: str, x: Tensor) -> dict[str, Any]:
    """With which a node leaves its data as it is."""
    axes = list(range(g.pick(range(1, x.rank + 1)) if x.rank else 0))
    lengths = [g.pick((length, length, 1)) for length in x.shape][g.pick((0, 0, 1)) :]
    table: dict[str, dict[str, Any]] = {
        "Slice": {
            "starts": [0] * len(axes),
            "ends": [g.pick((_END, _END, x.shape[axis])) for axis in axes],
            "axes": g.pick((axes, None)),
            "steps": g.pick(([1] * len(axes), None)) if g.opset >= 10 else None,
        },
        "Expand": {"shape": lengths},
        "Reshape": {"shape": [g.pick((length, 0)) for length in x.shape]},
        "Cast": {"to": onnx_code(x.dtype)},
        "Pad": {"pads": [0] * 2 * x.rank},
        "Tile": {"repeats": [1] * x.rank},
        "Transpose": {"perm": list(range(x.rank)) or None},
        "Concat": {"axis": 0},
        "Dropout": {"outputs": g.pick((1, 1, 2)), "ratio": g.pick((None, 0.0, 0.5))},
    }
    return table.get(op, {})


_IDLE = "Identity Dropout Slice Expand Reshape Cast Pad Tile Transpose Concat Sum Max"


@motif("", f"{_IDLE} Neg Abs Relu", dtypes=MOVED, nodes=1, weight=4, enclosed=75)
def idle_node(g: Sketch) -> None:
    x = g.data(empty_percent=2)
    for _ in range(g.pick((1, 1, 1, 2))):
        op = g.one_of(f"Identity Slice Expand Cast {_IDLE}")
        x = g(op, x, **_idle_arguments(g, op, x))


@motif("", "Gather Slice Concat Add", dtypes=NUMBERS, nodes=4, weight=2)
def parts_of_one_axis(g: Sketch) -> None:
    """Gathers and slices that between them cover an axis, as a Split would."""
    x = g.data(_WITH_AXES, empty_percent=0)
    axis = g.rng.below(x.rank) - x.rank * g.chance(30)
    length, start, parts = x.shape[axis] if x.rank else 0, 0, []
    while start < min(length, 6):
        end = min(start + g.pick((1, 1, 2)), length)
        if g.one_of("Gather Slice") == "Slice":
            parts.append(
                g(
                    "Slice",
                    x,
                    starts=[start],
                    ends=[g.pick((end, _END)) if end == length else end],
                    axes=[axis],
                )
            )
        else:
            index = np.array(start - length * g.chance(20), g.pick((np.int64,) * 3 + (np.int32,)))
            parts.append(g("Gather", x, index.reshape(g.pick(((), (), (1,)))), axis=axis))
            end = start + 1
        start = end
    if len(parts) > 1 and g.chance(60):
        g("Concat", *parts[::-1], axis=0) if g.wants("Concat", 40) else parts[0] + parts[-1]


@motif("Range Gather", dtypes=NUMBERS)
def gather_of_a_range(g: Sketch) -> None:
    x = g.data(_WITH_AXES, empty_percent=0)
    axis = g.rng.below(x.rank)
    length, dtype = x.shape[axis] if x.rank else 1, g.pick((np.int64,) * 3 + (np.int32,))
    ranges = [(0, length, 1), (1, length, 2), (length - 1, -1, -1), (-length, 0, 1), (-1, 1, 1)]
    limits = [g.leaf(np.array(n, dtype), g.pick((INPUT, INITIALIZER))) for n in g.pick(ranges)]
    g("Gather", x, g("Range", *limits), axis=axis)


@motif("Slice Concat", dtypes=NUMBERS, nodes=5, weight=0.6)
def space_to_depth_by_slices(g: Sketch) -> None:
    x = g.input((g.pick((1, 2)), g.pick((1, 2, 3)), g.pick((2, 4)), g.pick((2, 4))))
    corners = [[0, 0], [0, 1], [1, 0], [1, 1]]
    order = g.pick(([0, 1, 2, 3], [0, 2, 1, 3], g.rng.permutation(4)))
    parts = [
        g("Slice", x, starts=corners[i], ends=[_END] * 2, axes=[2, 3], steps=[2, 2]) for i in order
    ]
    g("Concat", *parts, axis=1)


def _length_of(g: Sketch, x: Tensor, axis: int) -> Tensor:
    if not g.wants("Shape", 80):
        return g("Abs", g.leaf(np.array([x.shape[axis]]), INPUT))
    if g.opset >= 15 and g.chance(15):
        return g("Shape", x, start=axis, end=axis + 1)
    if g.wants("Slice", 20):
        return g("Slice", g("Shape", x), starts=[axis], ends=[axis + 1])
    return g("Unsqueeze", g("Gather", g("Shape", x), np.array(axis)), axes=[0])


@motif(
    "Concat Reshape", "Shape Gather Unsqueeze Slice Mul Expand", dtypes=NUMBERS, nodes=7, weight=2.5
)
def computed_shape(g: Sketch) -> None:
    x = g.data({2: 3, 3: 5, 4: 2}, empty_percent=8)
    like = x if g.chance(75) else g.input(x.shape)
    kept = (
        g.rng.sample(range(x.rank), min(x.rank, g.pick((1, 2))))
        if g.chance(30)
        else list(range(min(x.rank, g.pick((1, 2)))))
    )
    parts = [_length_of(g, like, axis) for axis in kept]
    rest = int(np.prod([length for axis, length in enumerate(x.shape) if axis not in kept]))
    if len(parts) == 2 and g.wants("Mul", 15):
        parts = [parts[0] * parts[1]]
    tail = g.pick(([-1], [rest], g.factors(rest or 1, 2), [1, -1]))
    shape = g("Concat", *parts, *([length] for length in tail), axis=0)
    g("Reshape", x, shape, allowzero=1 if g.opset >= 14 and g.chance(20) else None)


@motif("Shape", "Cast Transpose Size ConstantOfShape Expand Gather", dtypes=NUMBERS, nodes=3)
def only_the_shape(g: Sketch) -> None:
    x = g.data(empty_percent=8)
    op = g.one_of("Cast Transpose")
    y = cast(g, x, g.pick(_CAST_TO)) if op == "Cast" else transposed(g, x)
    shape = g.drawn("Shape", y)
    match g.one_of("ConstantOfShape Expand Gather Size Shape"):
        case "ConstantOfShape":
            ones = g(
                "ConstantOfShape",
                shape,
                value=from_array(np.ones(1, g.dtype if is_float(g.dtype) else DTYPES["int64"])),
            )
            ones + g.input(ones.shape, ones.dtype)
        case "Expand":
            g("Expand", g.input(()), shape)
        case op:
            g.drawn(op, shape)
