"""Quantized graphs, as quantizers write them."""

import contextlib
from dataclasses import dataclass, replace

import numpy as np

from opdiff.core.dtypes import DTYPES, DType, integer_range, is_float, onnx_code
from opdiff.core.net import INITIALIZER, INPUT
from opdiff.core.values import Array
from opdiff.strategies.graph.builder import Call, Misfit, Tensor
from opdiff.strategies.graph.motifs.layers import IMAGES, MATRICES, cast, pool, transposed
from opdiff.strategies.graph.motifs.registry import ANY, COMMON, MOVES, SINGLE, motif
from opdiff.strategies.graph.sketch import ANY_RANK, Sketch

_PAIR = "QuantizeLinear DequantizeLinear"
# Those that runtimes have integer kernels for, or that need no arithmetic.
_FUSED = (
    "Conv Conv Gemm Gemm MatMul MatMul Add Mul AveragePool GlobalAveragePool MaxPool Sigmoid "
    f"LeakyRelu Softmax Where Concat Resize Relu Clip Abs ReduceMax ReduceMin {MOVES} "
    "DepthToSpace SpaceToDepth"
).split()
_PASSED = "Reshape Transpose MaxPool Squeeze Unsqueeze Slice Flatten Gather Identity"
_MOST_CODE = 63  # for weights, as quantizers advise: two products then fit 16 bits


@dataclass(frozen=True)
class _Code:
    """How real numbers are stored as integers."""

    dtype: DType
    scale: Array
    zero: Array | None
    axis: int | None = None

    def quantize(self, g: Sketch, x: Tensor) -> Tensor:
        named = onnx_code(self.dtype) if self.zero is None and g.opset >= 21 else None
        zero = (
            np.zeros(self.scale.shape, self.dtype)
            if self.zero is None and not named and self.dtype != np.uint8
            else self.zero
        )
        return g("QuantizeLinear", x, self.scale, zero, axis=self.axis, output_dtype=named)

    def dequantize(self, g: Sketch, codes: Tensor) -> Tensor:
        return g("DequantizeLinear", codes, self.scale, self.zero, axis=self.axis)

    def round_trip(self, g: Sketch, x: Tensor) -> Tensor:
        return self.dequantize(g, self.quantize(g, x))

    def codes(self, g: Sketch, shape: tuple[int, ...], source: str, most: int = 127) -> Tensor:
        low, high = integer_range(self.dtype)
        centre = 0 if self.zero is None else int(self.zero.flat[0]) if self.zero.size else 0
        reach = g.pick((4, 4, 20, most))
        values = g.rng.numbers.integers(
            max(low, centre - reach), min(high, centre + reach) + 1, shape
        )
        return g.leaf(np.asarray(values).astype(self.dtype), source)


def _dtype(g: Sketch) -> DType:
    wider = {"uint16": 5, "int16": 5, "int4": 2, "uint4": 1} if g.opset >= 21 else {}
    return DTYPES[g.pick({"uint8": 55, "int8": 40} | wider)]


def _code(g: Sketch, dtype: DType, like: Tensor | None = None) -> _Code:
    """One whose range about fits the values of `like`."""
    if like and not is_float(like.dtype):
        raise Misfit
    low, high = integer_range(dtype)
    largest = float(np.abs(like.value.astype(float)).max(initial=0)) if like else 4
    step = 2.0 ** np.ceil(
        np.log2((largest or 1) / min(high - low, 255) * g.pick((1, 2, 2, 4, 8, 32)))
    )
    scale = step * g.pick((1, 1, 1, 0.8, 1.3))
    middle = (low + high + 1) // 2
    zero = g.pick((None, None, 0, middle, middle, middle + 3, min(low + 10, high), low))
    real = like.dtype if like else g.dtype
    return _Code(
        dtype, np.array(scale, real), None if zero is None else np.array(zero).astype(dtype)
    )


def _per_axis(g: Sketch, code: _Code, shape: tuple[int, ...], axis: int) -> _Code:
    if g.opset < 13 or not shape:
        return code
    factors = 2.0 ** g.rng.numbers.integers(-1, 2, shape[axis])
    zero = None if code.zero is None else np.full(shape[axis], code.zero)
    if zero is not None and g.chance(35):
        zero[1::2] = zero[1::2].astype(np.int64) ^ 1
    return _Code(code.dtype, (code.scale * factors).astype(code.scale.dtype), zero, axis)


def _dequantized_data(
    g: Sketch, ranks: dict[int, int], axis_percent: float = 6, op: str = ""
) -> tuple[Tensor, _Code]:
    """For a node of `op`, if that is given."""
    dtype = _dtype(g)
    shape = g.shape_for(op, ranks) if op else g.shape(g.pick(ranks), 1)
    if g.chance(50):
        x = g.data(ranks, empty_percent=1) if g.made else g.input(shape)
        code = _code(g, dtype, x)
        return code.round_trip(g, x), code
    code = _code(g, dtype)
    if g.chance(axis_percent):
        code = _per_axis(g, code, shape, g.rng.below(len(shape) or 1) - len(shape) * g.chance(30))
    return code.dequantize(g, code.codes(g, shape, g.pick((INPUT,) * 5 + (INITIALIZER,)))), code


def _ranks_for(op: str) -> dict[int, int]:
    if "Conv" in op or "Pool" in op or op in ("Resize", "DepthToSpace", "SpaceToDepth"):
        return IMAGES
    return {"Gemm": {2: 1}, "MatMul": MATRICES}.get(op, ANY_RANK)


def _with_quantized_operands(g: Sketch, call: Call, x: Tensor, code: _Code) -> Call:
    has_weights, weights = call.op in ("Conv", "ConvTranspose", "Gemm", "MatMul"), code
    for slot, y in enumerate(call.operands):
        if not y or y is x or not y.is_constant or y.dtype != x.dtype or g.chance(6):
            continue
        if has_weights and slot == 2:  # a bias is stored in the units of the products
            scale = np.asarray(
                next(code.scale.flat, 1) * weights.scale * g.pick((1,) * 7 + (2,)), x.dtype
            )
            zero = np.zeros(scale.shape, np.int32) if g.chance(60) else None
            weights = _Code(DTYPES["int32"], scale, zero, y.rank - 1 if scale.ndim else None)
        elif has_weights:
            weights = _code(g, DTYPES[g.pick(("int8", "int8", code.dtype.name))])
            if g.chance(60):
                weights = replace(weights, zero=np.zeros((), weights.dtype))
            if g.chance(25):
                is_first = call.op == "Conv" or call.attributes.get("transB")
                weights = _per_axis(g, weights, y.shape, 0 if is_first else min(y.rank - 1, 1))
        elif call.op in ("Add", "Mul", "Sub", "Div", "Concat", "Where", "PRelu", "Max", "Min"):
            weights = code if code.axis is None and g.chance(35) else _code(g, code.dtype)
        else:
            continue
        source = INITIALIZER if g.chance(85 if has_weights else 40) else INPUT
        codes = weights.codes(g, y.shape, source, _MOST_CODE if g.chance(95) else 127)
        call = call.with_operand(slot, weights.dequantize(g, codes))
    return call


def _quantized_node(g: Sketch, op: str, x: Tensor, code: _Code) -> tuple[Tensor, _Code]:
    if op.endswith("Pool"):
        y = pool(g, op, x)
    else:
        y = g.drawn(op, x, lambda call: _with_quantized_operands(g, call, x, code))
    if g.wants(clip := g.one_of("Relu Clip"), 10) and op != clip:
        y = g("Relu", y) if clip == "Relu" else g("Clip", y, min=0, max=6)
    if op in ("Softmax", "Sigmoid") and g.chance(50):  # quantizers know that these lie in [0, 1]
        low, high = integer_range(code.dtype)
        return y, _Code(
            code.dtype, np.array(1 / (high - low + 1), y.dtype), np.array(low, code.dtype)
        )
    keeps_code = code.axis is None and g.chance(15 if op in _FUSED[:14] else 75)
    return y, code if keeps_code else _code(g, code.dtype if g.chance(92) else _dtype(g), y)


def _some_operator(g: Sketch) -> str:
    others = sorted(g.wanted - set(_PAIR.split()))
    return g.one_of(others if others and g.chance(85) else _FUSED if g.chance(85) else COMMON)


@motif(_PAIR, ANY, dtypes=SINGLE, nodes=6, weight=7)
def quantized_around(g: Sketch) -> None:
    op = _some_operator(g)
    x, code = _dequantized_data(g, _ranks_for(op), op=op)
    if g.chance(25 if g.wanted else 12):  # where two quantized parts of a model meet
        code = _requantized(g, code, x)
        x = code.round_trip(g, x)
    for more in (g.chance(25), False):
        y, code = _quantized_node(g, op, x, code)
        if g.chance(8):
            return
        codes = code.quantize(g, y)
        x, op = code.dequantize(g, codes) if more or g.chance(45) else codes, _some_operator(g)
        if not more:
            return


def _requantized(g: Sketch, code: _Code, x: Tensor) -> _Code:
    other = _code(g, code.dtype if g.chance(85) else _dtype(g), x)
    return replace(other, scale=code.scale) if code.axis is None and g.chance(60) else other


@motif(_PAIR, dtypes=SINGLE, nodes=4, enclosed=50)
def quantized_twice(g: Sketch) -> None:
    x, code = _dequantized_data(g, ANY_RANK)
    _requantized(g, code, x).round_trip(g, x)


@motif("QuantizeLinear", "Relu Clip DequantizeLinear", dtypes=SINGLE, weight=1.5, enclosed=70)
def clipped_then_quantized(g: Sketch) -> None:
    x = g.data()
    code = _code(g, _dtype(g), x)
    # Of any magnitude, since it is ranges that are compared.
    code = replace(code, scale=code.scale * np.array(g.pick((1, 1, 1, 2**-14, 2**-30)), x.dtype))
    zero = 0 if code.zero is None else int(code.zero)
    ends = (
        end - zero + g.pick((0, 0, 1, -1, 5)) * side
        for end, side in zip(integer_range(code.dtype), (1, -1), strict=True)
    )
    low, high = (end * float(code.scale) for end in ends)
    x = g("Relu", x) if g.one_of("Relu Clip Clip") == "Relu" else g("Clip", x, min=low, max=high)
    codes = code.quantize(g, x)
    if g.wants("DequantizeLinear", 30):
        code.dequantize(g, codes)


def _moved(g: Sketch, x: Tensor) -> Tensor:
    for _ in range(g.pick((1, 1, 2))):
        with contextlib.suppress(Misfit):
            x = g.drawn(g.one_of(_PASSED), x)
    return x


@motif("DequantizeLinear", _PASSED, dtypes=SINGLE, nodes=3, weight=1.5)
def moved_after_dequantizing(g: Sketch) -> None:
    _moved(g, _dequantized_data(g, ANY_RANK)[0])


@motif("QuantizeLinear", _PASSED, dtypes=SINGLE, nodes=3)
def moved_before_quantizing(g: Sketch) -> None:
    y = _moved(g, g.data())
    _code(g, _dtype(g), y).quantize(g, y)


@motif(f"{_PAIR} Transpose", ANY, dtypes=SINGLE, nodes=5, weight=1.5)
def transposed_among_quantizers(g: Sketch) -> None:
    x, code = _dequantized_data(g, {2: 4, 3: 4, 4: 2}, axis_percent=30)
    y = transposed(g, x)
    others = sorted(g.wanted - {*_PAIR.split(), "Transpose"})
    y = (
        g.drawn(g.one_of(others or "Abs Add Mul Relu Sigmoid Softmax Transpose"), y)
        if g.chance(80)
        else y
    )
    code = _code(g, code.dtype if g.chance(70) else _dtype(g), y)
    code = _per_axis(g, code, y.shape, g.rng.below(y.rank or 1)) if g.chance(20) else code
    codes = code.quantize(g, y)
    if g.chance(30):
        transposed(g, code.dequantize(g, codes))


@motif("MatMulInteger Cast Mul", "DynamicQuantizeLinear Add", dtypes={"float32": 1}, nodes=5)
def integer_product_to_float(g: Sketch) -> None:
    if g.wants("DynamicQuantizeLinear", 65):
        a, a_scale, a_zero = g.add(g.call("DynamicQuantizeLinear", g.data(MATRICES, 0), outputs=3))
    else:
        code = _code(g, DTYPES["uint8"])
        a = code.codes(g, g.rng.shape(g.pick(MATRICES)), INPUT)
        a_scale, a_zero = g.leaf(code.scale, INPUT), g.leaf(np.array(3, np.uint8), INPUT)
    shape, weights = (*a.shape[-1:], g.rng.length()), _code(g, DTYPES[g.pick(("int8", "uint8"))])
    weights = _per_axis(g, weights, shape, -1) if g.chance(30) else weights
    total = g(
        "MatMulInteger", a, weights.codes(g, shape, INITIALIZER, _MOST_CODE), a_zero, weights.zero
    )
    y = cast(g, total, "float32") * (a_scale * weights.scale)
    if g.wants("Add", 50):
        y + g.weight(*shape[-1:])


@motif("DequantizeLinear MatMul", "Add", dtypes=SINGLE, weight=0.8, opsets=range(21, 25))
def product_with_quantized_weights(g: Sketch) -> None:
    block, blocks, columns = g.pick((16, 16, 32)), g.pick((1, 2)), g.rng.length()
    terms = block * blocks - g.pick((0, 0, 3))
    code = _code(g, DTYPES[g.pick(("int4", "uint4", "int8", "uint8")) if g.opset >= 21 else "int8"])
    codes = code.codes(g, (terms, columns), INITIALIZER)
    if g.opset >= 21 and g.chance(75):
        scales = g.weight(blocks, columns, positive=True)
        zero = None if code.zero is None else np.full((blocks, columns), code.zero)
        weights = g("DequantizeLinear", codes, scales, zero, axis=0, block_size=block)
    else:
        weights = (_per_axis(g, code, codes.shape, 1) if g.chance(50) else code).dequantize(
            g, codes
        )
    y = g.input((*g.rng.shape(g.pick((1, 2))), terms)) @ weights
    if g.wants("Add", 45):
        g.symbolic_percent = 60  # or the product and its bias become a Gemm
        y + g.weight(columns)


@motif(f"{_PAIR} Where", dtypes=SINGLE, weight=0.4)
def quantized_or_a_number(g: Sketch) -> None:
    """As a mask is applied, where quantizers leave the number as it is."""
    x, code = _dequantized_data(g, ANY_RANK, axis_percent=0)
    y = g("Where", g.input(x.shape, np.dtype(bool)), x, g.leaf(np.array(g.pick((0, -3)), x.dtype)))
    (code if g.chance(60) else _code(g, code.dtype, y)).quantize(g, y)


@motif(_PAIR, "Conv Gemm", dtypes=SINGLE, nodes=4, weight=0.6)
def float_weights_between_quantizers(g: Sketch) -> None:
    op = g.one_of("Conv Gemm")
    x, code = _dequantized_data(g, _ranks_for(op), axis_percent=0)
    y = g.drawn(op, x)
    _code(g, code.dtype, y).quantize(g, y)
