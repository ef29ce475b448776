"""A small runtime that shares no code with the oracles, and computes as a real one would."""

import math
from dataclasses import dataclass, replace

import numpy as np
from onnx import defs, helper, numpy_helper


@dataclass(frozen=True)
class Call:
    op: str
    version: int
    attributes: dict
    inputs: list
    output_count: int
    constant: tuple  # for each input, whether the model holds it

    def with_attributes(self, **changes):
        merged = {k: v for k, v in (self.attributes | changes).items() if v is not None}
        return replace(self, attributes=merged)

    def with_input(self, slot, value):
        return replace(self, inputs=[*self.inputs[:slot], value, *self.inputs[slot + 1 :]])


def working(*arrays):
    return np.float64 if all(a.dtype == np.float64 for a in arrays) else np.float32


def average_pool(
    call, x, kernel_shape, auto_pad="NOTSET", ceil_mode=0, count_include_pad=0, **given
):
    rank = len(kernel_shape)
    strides, dilations = (given.get(name, [1] * rank) for name in ("strides", "dilations"))
    pads = given.get("pads", [0] * 2 * rank)
    total, count = x.astype(working(x)), np.ones((), working(x))
    for i, (kernel, stride, dilation) in enumerate(
        zip(kernel_shape, strides, dilations, strict=True)
    ):
        size, extent = x.shape[2 + i], (kernel - 1) * dilation + 1
        before, after = pads[i], pads[rank + i]
        if auto_pad.startswith("SAME"):
            length = math.ceil(size / stride)
            padding = max((length - 1) * stride + extent - size, 0)
            before = padding // 2 if auto_pad == "SAME_UPPER" else (padding + 1) // 2
            after = padding - before
        elif ceil_mode and auto_pad == "NOTSET":
            length = math.ceil((size + before + after - extent) / stride) + 1
            while length > 0 and (length - 1) * stride >= size + before:
                length -= 1
        else:
            length = (size + before + after - extent) // stride + 1
        total = np.moveaxis(total, 2 + i, 0)
        sums = np.zeros((max(length, 0), *total.shape[1:]), total.dtype)
        cells = np.zeros(len(sums), total.dtype)
        for tap in range(kernel):
            at = np.arange(len(sums)) * stride - before + tap * dilation
            inside = (at >= 0) & (at < size)
            sums[inside] += total[at[inside]]
            cells += (at < size + after) if count_include_pad else inside
        total, count = np.moveaxis(sums, 0, 2 + i), np.multiply.outer(count, cells)
    return [(total / count).astype(x.dtype)]


def batch_normalization(call, x, *parameters, epsilon=1e-5, momentum=0.9, **given):
    kind, shape = working(x, *parameters), parameters[0].shape
    lined_up = shape + (1,) * (x.ndim - 1 - len(shape))
    scale, bias, mean, var = (p.astype(kind).reshape(lined_up) for p in parameters)
    data, statistics = x.astype(kind), []
    if given.get("training_mode") or (call.version < 14 and call.output_count > 1):
        axes = (0, *range(1 + len(shape), x.ndim))
        count = kind(math.prod(x.shape[axis] for axis in axes))
        new_mean = data.sum(axes).reshape(lined_up) / count
        new_var = np.square(data - new_mean).sum(axes).reshape(lined_up) / count
        statistics = [
            mean * momentum + new_mean * (1 - momentum),
            var * momentum + new_var * (1 - momentum),
            new_mean,
            new_var,
        ]
        mean, var = new_mean, new_var
    y = (data - mean) / np.sqrt(var + kind(epsilon)) * scale + bias
    return [y.astype(x.dtype), *(s.reshape(shape).astype(parameters[2].dtype) for s in statistics)]


def gather_nd(call, data, indices, batch_dims=0):
    batch = np.indices(indices.shape[:-1], sparse=True)[:batch_dims]
    return [np.asarray(data[(*batch, *np.moveaxis(indices, -1, 0))], data.dtype)]


def scatter_nd(call, data, indices, updates, reduction="none"):
    if reduction != "none" and data.dtype == object:
        raise NotImplementedError("reductions of strings")
    combine = {"mul": np.multiply, "max": np.maximum, "min": np.minimum}.get(reduction, np.add)
    exact = reduction == "mean" and data.dtype.kind in "iu"
    result = data.astype(object if exact else working(data) if reduction == "mean" else data.dtype)
    counts = np.ones(data.shape, np.int64)
    for place in np.ndindex(indices.shape[:-1]):
        at, new = (*indices[place], ...), updates[(*place, ...)].astype(result.dtype)
        result[at] = new if reduction == "none" else combine(result[at], new)
        counts[at] += 1
    if reduction == "mean":
        mean = result // counts.astype(object) if exact else result / counts.astype(result.dtype)
        result = np.where(counts > 1, mean.astype(data.dtype), data)
    return [result]


def reshape(call, data, shape, allowzero=0, consumed_inputs=None):
    dims = [data.shape[i] if n == 0 and not allowzero else int(n) for i, n in enumerate(shape)]
    return [data.reshape(dims)]


KERNELS = {
    "AveragePool": average_pool,
    "BatchNormalization": batch_normalization,
    "GatherND": gather_nd,
    "Reshape": reshape,
    "ScatterND": scatter_nd,
}


def compute(call):
    with np.errstate(all="ignore"):
        return KERNELS[call.op](call, *call.inputs, **call.attributes)


class Runtime:
    """An `onnx.backend`-style backend. `kernel` computes one Call."""

    __version__ = "1.0"

    def __init__(self, kernel=compute, model=None):
        self.kernel, self.model = kernel, model

    def is_compatible(self, model):
        return model.graph.name in ("test", *KERNELS)

    def prepare(self, model):
        return Runtime(self.kernel, model)

    def run(self, inputs):
        graph = self.model.graph
        self.constants = {t.name for t in graph.initializer}
        self.constants |= {n.output[0] for n in graph.node if n.op_type == "Constant"}
        names = [info.name for info in graph.input if info.name not in self.constants]
        return self.run_graph(graph, dict(zip(names, inputs, strict=True)))

    def run_graph(self, graph, outer):
        values = outer | {t.name: numpy_helper.to_array(t) for t in graph.initializer}
        self.run_nodes(graph.node, values)
        return [values[info.name] for info in graph.output]

    def run_nodes(self, nodes, values):
        for node in nodes:
            values.update(zip(node.output, self.run_node(node, values), strict=False))

    def run_node(self, node, values):
        inputs = [values[name] if name else None for name in node.input]
        given = {a.name: helper.get_attribute_value(a) for a in node.attribute}
        given = {k: v.decode() if isinstance(v, bytes) else v for k, v in given.items()}
        match node.op_type:
            case "Constant":
                return [numpy_helper.to_array(given["value"])]
            case "Identity":
                return inputs
            case "If":
                return self.run_graph(given["then_branch" if inputs[0] else "else_branch"], values)
            case "Loop":
                state, names = inputs[2:], [info.name for info in given["body"].input]
                scanned = [[] for _ in node.output[len(state) :]]
                for trip in range(inputs[0]):
                    bound = zip(names, [np.array(trip), np.array(True), *state], strict=True)
                    made = self.run_graph(given["body"], values | dict(bound))[1:]
                    state, pieces = made[: len(state)], made[len(state) :]
                    scanned = [[*own, piece] for own, piece in zip(scanned, pieces, strict=True)]
                if not all(scanned):
                    raise NotImplementedError("no scan outputs of no trips")
                return [*state, *map(np.stack, scanned)]
            case _ if node.domain:
                (function,) = self.model.functions
                inner = dict(zip(function.input, inputs, strict=True))
                self.run_nodes(function.node, inner)
                return [inner[name] for name in function.output]
        version = defs.get_schema(node.op_type, self.model.opset_import[0].version).since_version
        constant = tuple(name in self.constants for name in node.input)
        return self.kernel(Call(node.op_type, version, given, inputs, len(node.output), constant))
