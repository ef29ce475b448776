"""Where the data in each of a model's values was computed, and what numbers its codes stand for."""

from collections import Counter
from collections.abc import Collection, Container, Mapping, Sequence

import numpy as np
from onnx import NodeProto

from opdiff.core.dtypes import is_float
from opdiff.core.values import Array, Value
from opdiff.oracles.conversions import HANDS_ON, plain_name, scale_of


class Flow:
    """A model's data, seen through its casts and quantizations."""

    def __init__(
        self,
        nodes: Sequence[NodeProto],
        values: Mapping[str, Value],
        inputs: Collection[str],
        folded: Container[str],
    ) -> None:
        self.values = {n: v for n, v in values.items() if isinstance(v, np.ndarray)}
        # Where the data in each value was computed. Constants, scales and shapes have no origin.
        self.origins = {name: name for name in inputs if name in self.values}
        self.steps: list[tuple[NodeProto, str]] = []  # that compute, each with a result
        self.real: dict[str, str] = {}  # the values that hold real numbers, with their origins
        self.scaled = set[str]()
        self._scales: dict[str, tuple[float, float]] = {}  # of codes, with their zero points
        unscaled = set[str]()  # an integer product as floats, before its scales are applied
        for node in nodes:
            data = [name for name in node.input if name in self.origins]
            is_scaling = node.op_type == "Mul" and len(data) == 1 and data[0] in unscaled
            hands_on = is_scaling or plain_name(node) in HANDS_ON or node.output[0] in folded
            if is_scaling or node.op_type == "DequantizeLinear" or plain_name(node) != node.op_type:
                self.scaled.update(node.output)
            for name in node.output[: 1 if hands_on else None] if data else ():
                if name not in self.values:
                    continue
                self.origins[name] = self.origins[data[0]] if hands_on else name
                self.steps += [] if hands_on else [(node, name)]
                if node.op_type == "Cast" and self.values[data[0]].dtype == np.int32:
                    unscaled.add(name)
                elif is_float(self.values[name].dtype):
                    self.real[name] = self.origins[name]
                elif scale := self._scale(node, name, data[0]):
                    self.real[name], self._scales[name] = self.origins[name], scale
                    self.scaled.add(name)
        self.real |= {n: n for n in inputs if n in self.values}

    def _scale(self, node: NodeProto, name: str, source: str) -> tuple[float, float] | None:
        """A node that only moves or picks codes leaves them their scale."""
        is_kept = self.values[name].dtype == self.values[source].dtype and "Q" not in node.op_type
        return self._scales.get(source) if is_kept else scale_of(node, self.values)

    def numbers(self, name: str) -> Array:
        if name not in self._scales:
            return self.values[name]
        scale, zero = self._scales[name]
        return (self.values[name].astype(np.float32) - zero) * scale

    def sources(self, node: NodeProto) -> list[str]:
        """Wide integers are left out, since exporters compute shapes in many ways."""
        data = (name for name in node.input if name in self.origins)
        return [self.origins[n] for n in data if self.values[n].dtype not in (np.int64, np.bool_)]


def lone_clips(nodes: Sequence[NodeProto]) -> set[str]:
    """The results of each Relu and Clip that is the only reader of its input."""
    readers = Counter(name for node in nodes for name in node.input)
    clips = (node for node in nodes if node.op_type in ("Relu", "Clip"))
    return {node.output[0] for node in clips if readers[node.input[0]] == 1}


def stem(name: str) -> str:
    """onnxruntime's quantizer names codes after the value that they stand for."""
    return name.removesuffix("_quantized")
