"""Models as users have them, for `opdiff check`."""

from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper, parser

# What goes in the middle of a long model. Each takes and gives a tensor of shape [batch,4,?].
POOL = """secret_bad = AveragePool<auto_pad="SAME_UPPER", dilations=[2], kernel_shape=[2]>({x})
    secret_mean = ReduceMean(secret_bad, secret_last) {y} = Add({x}, secret_mean)"""
TRANSPOSED = """secret_t = Transpose<perm=[0,2,1]>({x}) secret_bad = MatMul(secret_t, secret_vector)
    secret_u = Unsqueeze(secret_bad, secret_last) {y} = Add({x}, secret_u)"""


def parsed(graph, opset=19, **domains):
    imports = "".join(f', "{domain}" : {version}' for domain, version in domains.items())
    return parser.parse_model(f'<ir_version: 9, opset_import: ["" : {opset}{imports}]> g {graph}')


def save(model, path="model.onnx", **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path, **options)
    return Path(path)


def long_model(*middles):
    """120 nodes, all of whose names say "secret"."""
    rng, lines, x = np.random.default_rng(0), [], "secret_input"
    weights = {"secret_vector": rng.standard_normal(4)}
    room, places = (
        120 - sum(m.count(" = ") for m in middles),
        dict(zip((50, 90), middles, strict=False)),
    )
    for number in range(room):
        op, y = ("MatMul", "Add", "Tanh", "Mul", "Softsign")[number % 5], f"secret_{number}"
        if op in ("MatMul", "Add", "Mul"):
            weights[f"{y}_w"] = 1 + rng.standard_normal((4, 4)) * 0.5 - (op != "Mul")
        lines.append(f"{y} = {op}({x}{f', {y}_w' * (f'{y}_w' in weights)})")
        x = y
        if number in places:
            x = f"{y}_after"
            lines.append(places[number].format(x=y, y=x))
    model = parsed(
        f"(float[batch,4,4] secret_input) => (float[batch,4,4] {x}) <int64[1] secret_last = {{-1}}>"
        f" {{ {' '.join(lines)} }}"
    )
    tensors = (numpy_helper.from_array(w.astype(np.float32), name) for name, w in weights.items())
    model.graph.initializer.extend(tensors)
    return model
