"""Backends with the faults of tuned kernels: `tuned:NAME`, or `tuned:sound`.

The sound kernel is opdiff's own oracle, so these test the search and the bounds, not the oracles.
"""

import numpy as np
from onnx import ModelProto, helper
from plain_runtime import Runtime
from tuned_faults import TUNED

from opdiff.core.dtypes import PrecisionProfile
from opdiff.core.expectation import example_of
from opdiff.oracles.evaluate import Evaluator


def sound(call):
    values = {f"i{slot}": x for slot, x in enumerate(call.inputs) if x is not None}
    inputs = [f"i{slot}" * (x is not None) for slot, x in enumerate(call.inputs)]
    node = helper.make_node(call.op, inputs, [f"o{slot}" for slot in range(call.output_count)])
    for name, value in call.attributes.items():
        kind = None if value != [] else 7  # an empty list of integers
        node.attribute.append(helper.make_attribute(name, value, attr_type=kind))
    model = ModelProto(opset_import=[helper.make_opsetid("", call.version)])
    made = Evaluator(model, PrecisionProfile(first_look=True)).follow([node], values).values
    results = [example_of(made.get(name)) for name in node.output]
    if results[0] is None:
        raise NotImplementedError("unspecified")
    return results


class Tuned(Runtime):
    def __init__(self, planted=None, model=None):
        self.planted, self.model, self.state = planted, model, {}

    def is_compatible(self, model):
        return True

    def prepare(self, model):
        return Tuned(self.planted, model)

    def kernel(self, call):
        is_mine = self.planted and self.planted.op == call.op and call.inputs[0].size
        with np.errstate(all="ignore"):
            outputs = self.planted.apply(call, sound, self.state) if is_mine else None
        return sound(call) if outputs is None else outputs


def __getattr__(name):
    if name != "sound" and name not in TUNED:
        raise AttributeError(f"no such fault: {name}")
    return Tuned(TUNED.get(name))
