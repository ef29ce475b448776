"""The layers of deployed networks, as choices for each operator's generator."""

import math
from random import Random
from typing import Any

from opdiff.core.net import INITIALIZER, INPUT
from opdiff.operators import OpId
from opdiff.strategies.layers.drawing import Family, Layer

_WIDTHS = (128, 256, 320, 384, 512, 768, 896, 1024, 1280, 2048, 4096)
_TOKENS = (1, 1, 1, 2, 3, 4, 6, 8, 12, 16, 32, 50, 64, 77, 128, 197, 256, 512)
_VOCABULARIES = (1000, 8192, 21_128, 30_522, 32_000, 50_257, 65_536, 151_936)
_HEAD_SIZES = (32, 40, 64, 64, 80, 96, 128)
# Channels and side, from a network's first stage to its last.
_STAGES = [(16, 112), (24, 56), (32, 56), (64, 56), (64, 28), (96, 28), (128, 28), (128, 14)]
_STAGES += [(144, 14), (256, 14), (256, 7), (320, 7), (512, 7), (960, 7), (32, 16), (48, 20)]
# The oracles take about this many times as long over an element of data as over a weight.
_DATA = 8
_MS = "com.microsoft"


def _beside(rng: Random, length: int) -> int:
    """Mostly the length itself. One beside it leaves a tail after the last whole block."""
    return max(length + rng.choice((0, 0, 0, 0, 0, 0, 1, 1, -1, 2, 3, -3, 4, 7, 8, -8)), 1)


def _near(rng: Random, lengths: tuple[int, ...]) -> int:
    return _beside(rng, rng.choice(lengths))


def _shape(*lengths: int, name: str = "{x}") -> dict[str, Any]:
    return {name: len(lengths)} | {f"{name}[{axis}].size": n for axis, n in enumerate(lengths)}


def _of_shape(*lengths: int, dearer: int = 1, **choices: Any) -> Layer:
    return Layer(_shape(*lengths) | choices, dearer * _DATA * math.prod(lengths))


def _batch(rng: Random) -> int:
    return rng.choice((1, 1, 1, 1, 2, 3, 4))


def _image(rng: Random) -> tuple[int, int, int, int]:
    channels, side = rng.choice(_STAGES)
    if rng.random() < 0.3:  # a strip of a map that would be too dear as a whole
        sides = rng.sample((_near(rng, (40, 56, 64, 112, 128, 224)), rng.randint(2, 9)), 2)
        return 1, _beside(rng, channels), sides[0], sides[1]
    height = _beside(rng, side)
    return _batch(rng), _beside(rng, channels), height, rng.choice((height, _beside(rng, side)))


def _matrices(rng: Random) -> tuple[int, int, int]:
    """M, K and N of a projection, either half of a feed-forward block, an adapter or a head."""
    width, narrow = rng.choice(_WIDTHS), rng.choice((1, 2, 10, 16, 32, 64, 128))
    sides = [(width, n * width) for n in (1, 1, 3, 4)] + [(4 * width, width)]
    sides += [(width, narrow), (4 * width, narrow), (narrow, width)]
    terms, columns = rng.choice([*sides, (width, rng.choice(_VOCABULARIES))])
    return _near(rng, _TOKENS), _beside(rng, terms), _beside(rng, columns)


def _product_cost(rows: int, terms: int, columns: int) -> int:
    return terms * columns + rows * (terms + _DATA * columns + terms * columns // 64)


def projection(rng: Random) -> Layer:
    rows, terms, columns = _matrices(rng)
    batch = rng.choice(((), (1,), (_batch(rng),)))
    choices = _shape(*batch, rows, terms) | {"N.size": columns}
    return Layer(choices, _product_cost(math.prod(batch) * rows, terms, columns))


def product(rng: Random) -> Layer:
    """A projection, or the scores or the context of each head."""
    if rng.random() < 0.88:
        return projection(rng)
    heads, queries, keys = rng.choice((2, 6, 12)), _near(rng, _TOKENS), _near(rng, _TOKENS)
    terms, columns = rng.sample((_near(rng, _HEAD_SIZES), keys), 2)
    choices = _shape(1, heads, queries, terms) | {"N.size": columns, "batch on the right": True}
    choices |= {"B source": INPUT, "right extra": 0, "{x}[0].longer in right": False}
    return Layer(choices, heads * _product_cost(queries, terms, columns))


def dense(rng: Random) -> Layer:
    rows, terms, columns = _matrices(rng)
    flipped = int(rng.random() < 0.15)
    choices = _shape(*(rows, terms)[:: -1 if flipped else 1]) | {"N.size": columns}
    choices |= {"transA": flipped, "transB": rng.choice((0, 1))}
    return Layer(choices, _product_cost(rows, terms, columns))


def _windows(axes: int, kernel: int, stride: int, pad: int, dilation: int = 1) -> dict[str, Any]:
    own = {"kernel": kernel, "stride": stride, "dilation": dilation, "before": pad, "after": pad}
    return {f"x[{axis}].{name}": n for axis in range(2, 2 + axes) for name, n in own.items()}


def convolution(rng: Random) -> Layer:
    batch, channels, *sides = _image(rng)
    kernel, stride, dilation, group = 3, rng.choice((1, 1, 2)), 1, 1
    filters = _beside(rng, channels * rng.choice((1, 1, 2)))
    match rng.choice(("stem", "1x1", "1x1", "3x3", "3x3", "depthwise", "grouped", "other")):
        case "stem":
            channels, sides = 3, [_near(rng, (32, 64, 96, 224))] * 2
            kernel, stride = rng.choice(((3, 2), (7, 2), (4, 4), (16, 16)))
            filters = _near(rng, (16, 32, 64, 96))
        case "1x1":
            kernel, filters = 1, _beside(rng, channels * rng.choice((1, 2, 8, 16)) // 4)
        case "depthwise":
            kernel, group, filters = rng.choice((3, 3, 5, 7)), channels, rng.choice((1, 1, 1, 2))
        case "grouped":
            group = math.gcd(channels, rng.choice((2, 4, 32)))
            filters = max(filters // group, 1)
        case "other":  # dilated, of sound, or of video
            dilation = rng.choice((1, 2, 3))
            sides = rng.choice((sides, [_near(rng, (100, 256, 1500))], [4, *sides]))
    pad = dilation * (kernel // 2) if kernel % 2 else 0
    choices = _shape(batch, channels, *sides) | {"group": group, "filters.size": filters}
    choices |= _windows(len(sides), kernel, stride, pad * (rng.random() < 0.85), dilation)
    cells, windows = (
        channels * kernel ** len(sides),
        batch * math.prod(sides) // stride ** len(sides),
    )
    return Layer(choices, cells * filters + windows * (2 * cells + _DATA * filters * group))


def upconvolution(rng: Random) -> Layer:
    shape = _image(rng)
    kernel, pad = rng.choice(((2, 0), (4, 1), (3, 1)))
    filters = rng.choice((3, *(_beside(rng, shape[1] // n) for n in (1, 2, 4))))
    choices = _shape(*shape) | _windows(2, kernel, 2, pad) | {"group": 1, "filters.size": filters}
    return Layer(choices, 4 * math.prod(shape) * (kernel**2 + _DATA * filters // shape[1]))


def pooling(rng: Random) -> Layer:
    kernel, stride, pad = rng.choice(((2, 2, 0), (3, 2, 1), (3, 2, 0), (3, 1, 1), (5, 1, 2)))
    layer = _of_shape(*_image(rng), dearer=1 + (kernel // stride) ** 2 // 4)
    return layer._replace(choices=layer.choices | _windows(2, kernel, stride, pad))


def resizing(rng: Random) -> Layer:
    batch, channels, *sides = _image(rng)
    if rng.random() < 0.3:  # a photograph, before a network
        channels, sides = 3, [_near(rng, (96, 120, 224)), _near(rng, (128, 160, 224))]
    factor, mode = rng.choice((2, 2, 2, 4, 0.5, 1.5, 0.6)), rng.choice(("nearest", "linear"))
    mode = "cubic" if rng.random() < 0.15 else mode
    choices = {f"x[{axis}].factor": factor if axis > 1 else 1 for axis in range(4)}
    dearer = math.ceil(max(factor, 1) ** 2) * (1 if mode == "nearest" else 3)
    return _of_shape(batch, channels, *sides, dearer=dearer, mode=mode, **choices)


def image(rng: Random) -> Layer:
    return _of_shape(*_image(rng))


def inference(rng: Random) -> Layer:
    return _of_shape(*_image(rng), training=rng.random() < 0.1)


def tokens(rng: Random) -> Layer:
    return _of_shape(_batch(rng), _near(rng, _TOKENS), _near(rng, _WIDTHS))


def rows(rng: Random) -> Layer:
    """Tokens, mostly worked on along the default axis."""
    layer = tokens(rng)
    return layer._replace(choices=layer.choices | ({"axis": 0} if rng.random() < 0.85 else {}))


def activations(rng: Random) -> Layer:
    return rng.choice((tokens, image))(rng)


def logits(rng: Random) -> Layer:
    return _of_shape(rng.choice((1, 1, 2, 4, 9)), _near(rng, _VOCABULARIES))


def scores(rng: Random) -> Layer:
    """Over a vocabulary, or the keys of each head."""
    keys = _near(rng, (*_TOKENS[8:], 1024, 1500, 4096))
    heads = _of_shape(1, rng.choice((2, 8, 12)), rng.choice((1, 4, min(keys, 128))), keys)
    layer = rng.choice((heads, logits(rng)))
    return layer._replace(choices=layer.choices | ({"axis": 0} if rng.random() < 0.85 else {}))


def heads(rng: Random) -> Layer:
    shape = _batch(rng), rng.choice((2, 4, 8, 12)), _near(rng, _TOKENS), rng.choice(_HEAD_SIZES)
    return _of_shape(*shape[:3], shape[3] // 2, dearer=3, **{"positions.size": 2048})


def attention(rng: Random) -> Layer:
    """Over a prompt, across to an encoder, or for one more token after a cache."""
    batch, count, size = (
        rng.choice((1, 1, 2)),
        rng.choice((2, 4, 6, 8, 12)),
        rng.choice(_HEAD_SIZES),
    )
    queries, keys = _near(rng, _TOKENS), _near(rng, (*_TOKENS[8:], 1024))
    kind = rng.choice(("prompt", "cross", "cached"))
    queries = rng.choice((1, 1, 4)) if kind == "cached" else queries
    choices = _shape(batch, count, queries, size) | {"self attention": kind != "cross"}
    choices |= {"keys.size": keys, "past.size": keys, "own v_head_size": False}
    choices |= {"cache": "past" if kind == "cached" else "none"}
    choices |= {f"{name} source": INPUT for name in ("k", "v", "mask", "past_key", "past_value")}
    keys = queries if kind == "prompt" else keys
    return Layer(choices, 3 * _DATA * batch * count * (queries * keys + (queries + keys) * size))


def encoder(rng: Random) -> Layer:
    """Self attention, with the projections that come before it."""
    count, size, length = rng.choice((2, 4, 6, 12)), rng.choice(_HEAD_SIZES), _near(rng, _TOKENS)
    choices = _shape(1, count, length, size) | {"input width.size": count * size}
    choices |= {"past.size": _near(rng, _TOKENS), "mask source": INPUT, "past source": INPUT}
    cost = _product_cost(length, count * size, 3 * count * size)
    return Layer(choices, cost + 3 * _DATA * count * length**2)


def delta_net(rng: Random) -> Layer:
    """Each token leaves a state of its own to judge, so a prompt is short."""
    count, length, size = rng.choice((2, 4, 8)), _near(rng, _TOKENS[:10]), rng.choice((64, 128))
    choices = _shape(1, count, length, size) | {"v_head_size.size": rng.choice((size, 128))}
    choices |= {f"{name} source": INPUT for name in ("k", "v", "decay", "beta", "initial_state")}
    return Layer(choices, _DATA * count * length * size * 128)


def embedding(rng: Random) -> Layer:
    words = _near(rng, (512, 2048, *_VOCABULARIES, 100_000, 250_002))
    table = words, _near(rng, tuple(n for n in (8, 16, 32, 64, *_WIDTHS) if n * words <= 2**24))
    listed = _batch(rng), _near(rng, _TOKENS)
    choices = _shape(*table) | _shape(*listed, name="tuples") | {"axis": 0, "index length": 1}
    choices |= {"data source": INITIALIZER, "indices source": INPUT, "batch_dims": 0}
    return Layer(choices, math.prod(table) + math.prod(listed) * table[1])


def accumulation(rng: Random) -> Layer:
    """Rows written into a cache, or many summed into a few, as in graph networks."""
    slots, width = _near(rng, (4, 16, 100, 1024, 4096)), _near(rng, (16, 64, 128))
    count = _near(rng, (64, 512, 2048, 4096, 30_000))
    choices = _shape(slots, width) | _shape(count, name="tuples") | {"index length": 1}
    choices |= {"axis": 0, "indices.size": count, "updates source": INPUT, "duplicates": True}
    choices |= {"reduction": rng.choice(("none", "add", "add", "max", "min", "mul"))}
    return Layer(choices, _DATA * (slots + count) * width)


def mixture(rng: Random) -> Layer:
    """Fewer and narrower experts than a real model's, whose weights would not fit."""
    width, inner = rng.choice(_WIDTHS[:7]), rng.choice((64, 128, 192, 256, 512))
    count, experts = _near(rng, _TOKENS[:14]), rng.choice((2, 4, 8, 8, 16, 32))
    chosen = min(rng.choice((1, 2, 2, 4, 8)), experts)
    choices = _shape(1, count, width) | {"experts.size": experts, "inner.size": inner, "k": chosen}
    choices |= {"router_probs source": INPUT, "router_weights source": INPUT}
    return Layer(choices, 3 * width * inner * (experts + count * chosen // 16))


def _causal(*shape: int) -> Layer:
    sources = {f"{name} source": INPUT for name in ("past", "initial", "offsets")}
    return _of_shape(*shape, dearer=2, kernel=4, **sources)


def causal(rng: Random) -> Layer:
    """The short convolution before a state-space layer, over a prompt or for one more token."""
    return _causal(_batch(rng), _near(rng, _WIDTHS), _near(rng, _TOKENS))


def packed_causal(rng: Random) -> Layer:
    return _causal(_near(rng, _TOKENS), _near(rng, _WIDTHS))


def neighbours(rng: Random) -> Layer:
    """Samples, against those that a model of nearest neighbours has kept."""
    samples, features = _near(rng, (8, 16, 32, 64)), _near(rng, (128, 256, 384))
    kept = _near(rng, (16, 64, 150, 500))
    return Layer(
        _shape(samples, features) | {"rows of B.size": kept}, 4 * samples * features * kept
    )


def prompts(rng: Random) -> Layer:
    """Of token ids."""
    return _of_shape(rng.choice((4, 8, 16)), _near(rng, (1024, 2048, 4096)), dearer=2)


def alignment(rng: Random) -> Layer:
    """Of the tokens of a phrase with frames of sound."""
    return _of_shape(_near(rng, (16, 24, 32)), _near(rng, (128, 256, 500)), dearer=16)


def _each(family: Family, ops: str, domain: str = "") -> dict[str, Family]:
    return {OpId(domain, op): family for op in ops.split()}


FAMILIES = {
    **_each(convolution, "Conv ConvInteger QLinearConv"),
    **_each(upconvolution, "ConvTranspose"),
    **_each(product, "MatMul"),
    **_each(dense, "Gemm"),
    **_each(projection, "MatMulInteger QLinearMatMul"),
    **_each(attention, "Attention"),
    **_each(heads, "RotaryEmbedding"),
    **_each(scores, "Softmax LogSoftmax"),
    **_each(logits, "ArgMax ArgMin TopK"),
    **_each(embedding, "Gather GatherND"),
    **_each(accumulation, "ScatterND ScatterElements"),
    **_each(rows, "LayerNormalization RMSNormalization LpNormalization"),
    **_each(inference, "BatchNormalization"),
    **_each(image, "InstanceNormalization GroupNormalization GlobalAveragePool GlobalMaxPool"),
    **_each(pooling, "MaxPool AveragePool"),
    **_each(resizing, "Resize"),
    **_each(activations, "Add Sub Mul Div Relu LeakyRelu Clip Sigmoid Tanh Gelu Erf Exp HardSwish"),
    **_each(activations, "ReduceSum ReduceMean ReduceMax ReduceMin ReduceL2 CumSum Cast Where"),
    **_each(activations, "Transpose Concat Split Slice Pad"),
    **_each(activations, "QuantizeLinear DequantizeLinear DynamicQuantizeLinear"),
    **_each(rows, "SimplifiedLayerNormalization"),
    **_each(tokens, "BiasGelu FastGelu QuickGelu GatedRMSNorm", _MS),
    **_each(tokens, "SkipLayerNormalization SkipSimplifiedLayerNormalization", _MS),
    **_each(convolution, "FusedConv", _MS),
    **_each(product, "FusedMatMul", _MS),
    **_each(dense, "FusedGemm QGemm", _MS),
    **_each(projection, "MatMulNBits MatMulIntegerToFloat DynamicQuantizeMatMul", _MS),
    **_each(attention, "MultiHeadAttention GroupQueryAttention", _MS),
    **_each(heads, "RotaryEmbedding", _MS),
    **_each(activations, "QLinearAdd QLinearMul QLinearSigmoid", _MS),
    **_each(scores, "QLinearSoftmax", _MS),
    **_each(image, "QLinearGlobalAveragePool", _MS),
    **_each(mixture, "MoE QMoE", _MS),
    **_each(convolution, "QLinearConv", _MS),
    **_each(pooling, "NhwcMaxPool QLinearAveragePool", _MS),
    **_each(causal, "CausalConvWithState", _MS),
    **_each(packed_causal, "VarlenCausalConvWithState", _MS),
    **_each(tokens, "GatedAdd ScaledSiLU", _MS),
    **_each(activations, "QuantizeLinear DequantizeLinear", _MS),
    **_each(encoder, "QAttention", _MS),
    **_each(attention, "DecoderMaskedMultiHeadAttention", _MS),
    **_each(tokens, "QEmbedLayerNormalization", _MS),
    **_each(heads, "MRotaryEmbedding", _MS),
    **_each(delta_net, "GatedDeltaNet", _MS),
    **_each(projection, "MatMulBnb4", _MS),
    **_each(embedding, "GatherPacked", _MS),
    **_each(image, "ImageScaler Crop"),
    **_each(image, "CropAndResize", _MS),
    **_each(neighbours, "CDist", _MS),
    **_each(prompts, "NGramHashMapping VarlenNGramHashMapping", _MS),
    **_each(logits, "NGramRepeatBlock", _MS),
    **_each(alignment, "DynamicTimeWarping", _MS),
}
# These have the most kernels to choose from, and so get more of the time.
HEAVY = frozenset({"Conv", "MatMul", "Gemm", "Attention", "QLinearConv", "MatMulInteger"})
HEAVY |= {OpId(_MS, "MatMulNBits"), OpId(_MS, "GroupQueryAttention")}
