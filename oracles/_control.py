"""The plumbing that a node under test may be wrapped in: Constant, Identity, If and Loop."""

from typing import Any

import numpy as np
from onnx import GraphProto

from opdiff.core._errors import NoOracle
from opdiff.core._expectation import Expectation
from opdiff.oracles._registry import Context, oracle, require

_MOST_TRIPS = 10_000
_LITERAL_TYPES = {"float": np.float32, "int": np.int64, "string": object}


@oracle("Constant", newest=25, first_opset=1, plumbing=True)
def constant(ctx: Context, **attributes: Any) -> Expectation:
    require(len(attributes) == 1, "needs exactly one attribute")
    ((name, value),) = attributes.items()
    if name == "sparse_value":
        raise NoOracle("no oracle for a sparse Constant")
    return np.asarray(value, _LITERAL_TYPES.get(name.removeprefix("value_").removesuffix("s")))


@oracle("Identity", newest=25, first_opset=1, plumbing=True)
def identity(ctx: Context, value: Expectation) -> Expectation:
    return value


@oracle("If", newest=25, first_opset=1, plumbing=True)
def if_(
    ctx: Context, condition: Expectation, *, then_branch: GraphProto, else_branch: GraphProto
) -> tuple[Expectation, ...]:
    return tuple(ctx.run_graph(then_branch if _scalar(condition) else else_branch, []))


@oracle("Loop", newest=25, first_opset=1, plumbing=True)
def loop(
    ctx: Context,
    trips: Expectation,
    condition: Expectation,
    *carried: Expectation,
    body: GraphProto,
) -> tuple[Expectation, ...]:
    if len(body.output) > 1 + len(carried):
        raise NoOracle("no oracle for a Loop with scan outputs")
    state, trip = list(carried), 0
    keep_going: Expectation = np.array(True) if condition is None else condition
    while (trips is None or trip < _scalar(trips)) and (condition is None or _scalar(keep_going)):
        if trip == _MOST_TRIPS:
            raise NoOracle(f"no oracle for a Loop of more than {_MOST_TRIPS} trips")
        keep_going, *state = ctx.run_graph(body, [np.array(trip, np.int64), keep_going, *state])
        trip += 1
    return tuple(state)


def _scalar(value: Expectation) -> Any:
    if not isinstance(value, np.ndarray):
        raise NoOracle("control flow depends on another node's inexact result")
    require(value.size == 1, "needs a single value to decide on")
    return value.item()
