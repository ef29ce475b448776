"""Whole blocks of deployed networks at their real sizes, for the fusions that they bring on."""

import math
from collections.abc import Callable, Iterator
from random import Random
from typing import Any

import numpy as np
from onnx import NodeProto, helper

from opdiff.core.case import Case
from opdiff.core.dtypes import PrecisionProfile
from opdiff.core.net import INITIALIZER, OUTPUT_SHAPES, Leaf, Net
from opdiff.oracles.trace import traced
from opdiff.strategies.graph.scope import GraphScope

_OPSETS = (17, 18, 19, 20, 21)


class _Block:
    def __init__(self, rng: Random) -> None:
        self.rng, self.nodes, self.leaves = rng, list[NodeProto](), dict[str, Leaf]()

    def node(self, op: str, *inputs: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(op, inputs, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def constant(self, value: Any, dtype: Any = np.float32) -> str:
        name = f"c{len(self.leaves)}"
        self.leaves[name] = Leaf((np.asarray(value, dtype),), INITIALIZER)
        return name

    def normal(self, *shape: int) -> Any:
        return np.random.default_rng(self.rng.getrandbits(32)).standard_normal(shape, np.float32)

    def input(self, *shape: int) -> str:
        self.leaves["x"] = Leaf((self.normal(*shape),))
        return "x"

    def weights(self, *shape: int, terms: int = 1) -> str:
        return self.constant(self.normal(*shape) / math.sqrt(terms))

    def linear(self, x: str, terms: int, columns: int) -> str:
        product = self.node("MatMul", x, self.weights(terms, columns, terms=terms))
        return self.node("Add", product, self.weights(columns))

    def skip_and_norm(self, y: str, x: str, width: int) -> str:
        added = self.node("Add", y, x)
        return self.node("LayerNormalization", added, self.weights(width), self.weights(width))


def _feed_forward(b: _Block) -> None:
    width = b.rng.choice((128, 256, 264, 384))
    x = b.input(1, b.rng.choice((1, 7, 16, 33)), width)
    up = b.linear(x, width, 4 * width)
    match b.rng.choice(("Relu", "Erf", "Sigmoid")):
        case "Erf":
            gate = b.node("Erf", b.node("Div", up, b.constant(math.sqrt(2))))
            up = b.node("Mul", up, b.node("Add", gate, b.constant(1)))
            up = b.node("Mul", up, b.constant(0.5))
        case "Sigmoid":
            up = b.node("Mul", up, b.node("Sigmoid", up))
        case _:
            up = b.node("Relu", up)
    b.skip_and_norm(b.linear(up, 4 * width, width), x, width)


def _self_attention(b: _Block) -> None:
    heads, size, length = b.rng.choice((2, 4, 6)), b.rng.choice((32, 64)), b.rng.choice((8, 17, 64))
    width = heads * size
    x = b.input(1, length, width)

    def split(*perm: int) -> str:
        shape = b.constant([0, 0, heads, size], np.int64)
        return b.node("Transpose", b.node("Reshape", b.linear(x, width, width), shape), perm=perm)

    scores = b.node("MatMul", split(0, 2, 1, 3), split(0, 2, 3, 1))
    weights = b.node("Softmax", b.node("Div", scores, b.constant(math.sqrt(size))), axis=-1)
    context = b.node("Transpose", b.node("MatMul", weights, split(0, 2, 1, 3)), perm=[0, 2, 1, 3])
    merged = b.node("Reshape", context, b.constant([0, 0, width], np.int64))
    b.skip_and_norm(b.linear(merged, width, width), x, width)


def _residual(b: _Block) -> None:
    channels, side = b.rng.choice(((16, 28), (24, 14), (32, 14), (64, 14), (72, 7), (128, 7)))
    x = y = b.input(1, channels, side, side)
    for place, kernel in enumerate(b.rng.choice(((3, 3), (1, 3, 1)))):
        if place:
            limits = (b.constant(0), b.constant(6)) if b.rng.random() < 0.4 else ()
            y = b.node("Clip" if limits else "Relu", y, *limits)
        group = channels if place == 1 and b.rng.random() < 0.5 else 1
        shape = channels, channels // group, kernel, kernel
        w = b.weights(*shape, terms=math.prod(shape[1:]))
        y = b.node("Conv", y, w, group=group, pads=[kernel // 2] * 4)
        statistics = [b.weights(channels) for _ in range(3)]
        y = b.node("BatchNormalization", y, *statistics, b.constant(0.5 + b.normal(channels) ** 2))
    y = b.node("Relu", b.node("Add", y, x))
    b.node("MaxPool", y, kernel_shape=[2, 2], strides=[2, 2])


_BLOCKS: tuple[Callable[[_Block], None], ...] = (_feed_forward, _self_attention, _residual)


def has_blocks(scope: GraphScope) -> bool:
    is_barred = scope.constraints.without & {"large", "initializers"}
    is_within = "float32" in (scope.dtypes or {"float32"}) and _opsets(scope)
    return bool(is_within and not is_barred and next(_fitting(scope, Random(0)), None))


def block_case(scope: GraphScope, profile: PrecisionProfile, name: str) -> Case:
    rng, block = Random(name), None
    while not block:
        block = next(_fitting(scope, rng), None)
    threads = 1 if "threads" in scope.constraints.without else rng.choice((1, 4))
    opsets, outputs = {"": rng.choice(_opsets(scope))}, tuple(block.nodes[-1].output)
    net = Net(opsets, tuple(block.nodes), block.leaves, outputs, {}, (), OUTPUT_SHAPES, threads)
    return traced(net, profile)


def _opsets(scope: GraphScope) -> list[int]:
    return [opset for opset in _OPSETS if not scope.opsets or opset in scope.opsets]


def _fitting(scope: GraphScope, rng: Random) -> Iterator[_Block]:
    """Those that have every operator which was asked for."""
    for build in rng.sample(_BLOCKS, len(_BLOCKS)):
        build(block := _Block(rng))
        if scope.ops <= {node.op_type for node in block.nodes}:
            yield block
