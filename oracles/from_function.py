"""An ONNX function as the oracle of an operator that it defines."""

from typing import Any

from onnx import FunctionProto, ModelProto, NodeProto, parser

from opdiff.core.expectation import Expectation
from opdiff.core.values import Value
from opdiff.operators import Context, OpId, oracle
from opdiff.operators.schemas import make_attribute, schema_of
from opdiff.oracles.evaluate import Evaluator
from opdiff.oracles.functions import function_body
from opdiff.oracles.spread import GLANCE, THOROUGH, Spread


def function_oracle(function: FunctionProto | str, *, newest: int = 1) -> None:
    """Registers a function, or its text, as the oracle of the operator of its domain and name.

    The body is held to the bounds of a graph, so a kernel may fuse it and round elsewhere.
    """
    proto = parser.parse_function(function) if isinstance(function, str) else function

    @oracle(OpId.parse(f"{proto.domain}.{proto.name}".lstrip(".")), newest=newest)
    def body(ctx: Context, *inputs: Value, **attributes: Any) -> tuple[Expectation, ...]:
        kinds = schema_of(ctx.op, ctx.version).attributes
        written = [make_attribute(n, v, kinds[n]) for n, v in attributes.items() if v is not None]
        graph = function_body(proto, NodeProto(attribute=written))
        model = ModelProto(graph=graph, opset_import=proto.opset_import)
        bound = dict.fromkeys(proto.input) | dict(zip(proto.input, inputs, strict=False))
        trace = Evaluator(model, ctx.profile).follow(model.graph.node, bound)
        return tuple(Spread(model, trace).outputs(GLANCE if ctx.profile.first_look else THOROUGH))
