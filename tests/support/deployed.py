"""Models of the kinds that people deploy, written as their exporters write them."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

FLOAT, INT64 = TensorProto.FLOAT, TensorProto.INT64


class Graph:
    """`graph.Add(x, 1.0)` adds a node and gives its result. A weight's name stands for itself."""

    def __init__(self, weights):
        self.weights, self.nodes, self.inputs, self.outputs = dict(weights), [], [], []

    def __getattr__(self, op):
        def add(*inputs, outputs=1, domain="", **attributes):
            name = f"{op}_{len(self.nodes)}"
            results = [f"{name}:{number}" for number in range(outputs)]
            read = list(map(self._named, inputs))
            self.nodes.append(helper.make_node(op, read, results, name, None, domain, **attributes))
            return results if outputs > 1 else results[0]

        return add

    def _named(self, value):
        if isinstance(value, str):
            return value
        array, name = np.asarray(value), f"constant_{len(self.weights)}"
        self.weights[name] = array.astype(np.float32) if array.dtype.kind == "f" else array
        return name

    def input(self, name, kind, *shape):
        self.inputs.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def output(self, value, name, *shape):
        self.outputs.append(helper.make_tensor_value_info(name, FLOAT, shape))
        for names in (each for node in self.nodes for each in (node.input, node.output)):
            names[:] = [name if own == value else own for own in names]
        return name

    def model(self, opset):
        read = {name for node in self.nodes for name in node.input}
        weights = [numpy_helper.from_array(v, k) for k, v in self.weights.items() if k in read]
        graph = helper.make_graph(self.nodes, "deployed", self.inputs, self.outputs, weights)
        opsets = {node.domain: 1 for node in self.nodes} | {"": opset}
        imports = [helper.make_opsetid(*each) for each in opsets.items()]
        return helper.make_model(graph, opset_imports=imports, ir_version=8)


def encoder(width=32, heads=2, layers=1):
    """A BERT, at the opset of MiniLM's export."""
    rng, g = np.random.default_rng(0), Graph({})

    def normal(*shape):
        return rng.normal(0, shape[0] ** -0.5, shape)

    def dense(x, rows, columns):
        return g.Add(normal(columns), g.MatMul(x, normal(rows, columns)))

    def normalized(x):
        centred = g.Sub(x, g.ReduceMean(x, axes=[-1]))
        spread = g.Sqrt(g.Add(g.ReduceMean(g.Pow(centred, 2.0), axes=[-1]), 1e-12))
        return g.Add(g.Mul(g.Div(centred, spread), 1 + normal(width)), normal(width))

    def split(x, *perm):
        return g.Transpose(g.Reshape(dense(x, width, width), [0, 0, heads, size]), perm=perm)

    ids, mask = (g.input(n, INT64, "batch", "sequence") for n in ("input_ids", "attention_mask"))
    size, x = width // heads, normalized(g.Gather(normal(100, width), ids))
    mask = g.Cast(g.Unsqueeze(g.Unsqueeze(mask, axes=[1]), axes=[2]), to=FLOAT)
    mask = g.Mul(g.Sub(1.0, mask), -10000.0)
    for _ in range(layers):
        scores = g.Div(g.MatMul(split(x, 0, 2, 1, 3), split(x, 0, 2, 3, 1)), size**0.5)
        y = g.MatMul(g.Softmax(g.Add(scores, mask), axis=3), split(x, 0, 2, 1, 3))
        y = g.Reshape(g.Transpose(y, perm=[0, 2, 1, 3]), [0, 0, width])
        x = normalized(g.Add(dense(y, width, width), x))
        y = dense(x, width, 2 * width)
        y = g.Mul(g.Mul(y, g.Add(g.Erf(g.Div(y, 2**0.5)), 1.0)), 0.5)
        x = normalized(g.Add(dense(y, 2 * width, width), x))
    g.output(x, "last_hidden_state", "batch", "sequence", width)
    return g.model(11)


def llama_weights(width=64, kept=32, inner=96):
    """Random ones of one layer, under the names that a checkpoint has."""
    shapes = {"self_attn.q": (width, width), "self_attn.o": (width, width)}
    shapes |= {"self_attn.k": (kept, width), "self_attn.v": (kept, width)}
    shapes |= {"mlp.gate": (inner, width), "mlp.up": (inner, width), "mlp.down": (width, inner)}
    shapes = {f"layers.0.{name}_proj": shape for name, shape in shapes.items()}
    rng, norms = np.random.default_rng(0), ("input_layernorm", "post_attention_layernorm")
    shapes["embed_tokens"] = (96, width)
    weights = {name: rng.normal(0, shape[1] ** -0.5, shape) for name, shape in shapes.items()}
    weights |= {n: rng.normal(1, 0.1, width) for n in ("norm", *(f"layers.0.{n}" for n in norms))}
    return {f"model.{name}.weight": w.astype(np.float32) for name, w in weights.items()}


def decoder(weights, head=16, theta=1e4, fused=False):
    """A Llama with a key-value cache. Fused, it has onnxruntime's operators for that."""
    g, table = Graph(weights), "model.embed_tokens.weight"
    words, width = weights[table].shape
    kept = len(weights["model.layers.0.self_attn.k_proj.weight"])
    heads, groups = width // head, kept // head
    angles = np.outer(np.arange(256), theta ** (-np.arange(0, head, 2) / head))
    ids = g.input("input_ids", INT64, "batch_size", "sequence_length")
    mask = g.input("attention_mask", INT64, "batch_size", "total_sequence_length")
    total = g.Gather(g.Shape(mask), 1)
    if fused:
        lengths = g.Sub(g.ReduceSum(mask, [1], keepdims=0), 1)
        counts = [g.Cast(each, to=TensorProto.INT32) for each in (lengths, total)]
        tables = [g._named(wave(angles)) for wave in (np.cos, np.sin)]
    else:
        places = g.Range(g.Sub(total, g.Gather(g.Shape(ids), 1)), total, 1)
        cos, sin = (g.Gather(np.tile(wave(angles), 2), places) for wave in (np.cos, np.sin))
        is_earlier = g.LessOrEqual(g.Range(0, total, 1), g.Unsqueeze(places, [1]))
        is_seen = g.And(is_earlier, g.Cast(g.Unsqueeze(mask, [1, 2]), to=TensorProto.BOOL))
        bias = g.Where(is_seen, 0.0, np.finfo(np.float32).min)

    def dense(x, name):
        return g.MatMul(x, weights[f"{name}.weight"].T)

    def normalized(x, name):
        if fused:
            return g.SimplifiedLayerNormalization(x, f"{name}.weight", axis=-1, epsilon=1e-5)
        spread = g.Sqrt(g.Add(g.ReduceMean(g.Pow(x, 2.0), axes=[-1]), 1e-5))
        return g.Mul(f"{name}.weight", g.Mul(x, g.Div(1.0, spread)))

    def rotated(x):
        first, second = g.Split(x, axis=-1, outputs=2)
        return g.Add(g.Mul(x, cos), g.Mul(g.Concat(g.Neg(second), first, axis=-1), sin))

    def repeated(x):
        wide = g.Expand(g.Unsqueeze(x, [2]), [1, 1, heads // groups, 1, 1])
        return g.Reshape(wide, [0, heads, -1, head])

    def attention(projected, past):
        if fused:
            sizes = {"num_heads": heads, "kv_num_heads": groups, "scale": head**-0.5}
            given = (*projected, *past, *counts, *tables)
            return g.GroupQueryAttention(
                *given, domain="com.microsoft", outputs=3, do_rotary=1, **sizes
            )
        q, k, v = (
            g.Transpose(g.Reshape(x, [0, 0, -1, head]), perm=[0, 2, 1, 3]) for x in projected
        )
        k, v = g.Concat(past[0], rotated(k), axis=2), g.Concat(past[1], v, axis=2)
        scores = g.MatMul(rotated(q), g.Transpose(repeated(k), perm=[0, 1, 3, 2]))
        y = g.MatMul(g.Softmax(g.Add(g.Mul(scores, head**-0.5), bias)), repeated(v))
        return g.Reshape(g.Transpose(y, perm=[0, 2, 1, 3]), [0, 0, width]), k, v

    x = g.Gather(table, ids)
    for number in range(sum(name.endswith("q_proj.weight") for name in weights)):
        layer, parts = f"model.layers.{number}", (f"{number}.key", f"{number}.value")
        shape = ("batch_size", groups, "past_sequence_length", head)
        past = [g.input(f"past_key_values.{part}", FLOAT, *shape) for part in parts]
        y = normalized(x, f"{layer}.input_layernorm")
        y, *present = attention([dense(y, f"{layer}.self_attn.{n}_proj") for n in "qkv"], past)
        for value, part in zip(present, parts, strict=True):
            g.output(value, f"present.{part}", "batch_size", groups, "total_sequence_length", head)
        x = g.Add(x, dense(y, f"{layer}.self_attn.o_proj"))
        y = normalized(x, f"{layer}.post_attention_layernorm")
        gate = dense(y, f"{layer}.mlp.gate_proj")
        y = g.Mul(g.Mul(gate, g.Sigmoid(gate)), dense(y, f"{layer}.mlp.up_proj"))
        x = g.Add(x, dense(y, f"{layer}.mlp.down_proj"))
    logits = dense(normalized(x, "model.norm"), "model.embed_tokens")
    g.output(logits, "logits", "batch_size", "sequence_length", words)
    g.outputs.insert(0, g.outputs.pop())
    return g.model(17)


def vision(channels=8):
    """A residual block and a classifier, with their normalizations folded."""
    rng, g = np.random.default_rng(0), Graph({})

    def conv(x, before, stride=1):
        w = rng.normal(0, (4.5 * before) ** -0.5, (channels, before, 3, 3))
        return g.Conv(x, w, rng.normal(0, 0.1, channels), pads=[1] * 4, strides=[stride] * 2)

    x = g.Relu(conv(g.input("image", FLOAT, "batch", 3, 16, 16), 3, 2))
    x = g.Relu(g.Add(conv(g.Relu(conv(x, channels)), channels), x))
    x = g.Gemm(g.Flatten(g.GlobalAveragePool(x)), rng.normal(0, 1, (channels, 10)), np.zeros(10))
    g.output(x, "logits", "batch", 10)
    return g.model(17)


def classical(kind):
    """A fitted scikit-learn model as skl2onnx converts it, and some rows for it."""
    from skl2onnx import convert_sklearn
    from skl2onnx.common.data_types import FloatTensorType, StringTensorType
    from sklearn import compose, ensemble, linear_model, pipeline, preprocessing

    rng = np.random.default_rng(0)
    x = rng.normal(3, 2, (200, 4)).astype(np.float32)
    y, rows = np.digitize(x[:, 0] * x[:, 1] + x[:, 2], [7, 15]), {"x": x[:20]}
    inputs = [("x", FloatTensorType([None, 4]))]
    fitted = {
        "forest": ensemble.RandomForestClassifier(10, max_depth=5, random_state=0),
        "boosted": ensemble.GradientBoostingClassifier(n_estimators=10, random_state=0),
        "regression-forest": ensemble.RandomForestRegressor(10, max_depth=5, random_state=0),
    }.get(kind, linear_model.LogisticRegression(max_iter=500))
    if kind == "pipeline":
        colours = np.array(["red", "grün", "青"])[(y + rng.integers(2, size=200)) % 3]
        x = np.column_stack([x.astype(object), colours])
        steps = [
            (preprocessing.StandardScaler(), [0, 1, 2, 3]),
            (preprocessing.OneHotEncoder(handle_unknown="ignore"), [4]),
        ]
        fitted = pipeline.make_pipeline(compose.make_column_transformer(*steps), fitted)
        inputs.append(("colour", StringTensorType([None, 1])))
        rows["colour"] = colours[:20, None]
    return convert_sklearn(fitted.fit(x, y), kind, inputs, target_opset=18), rows
