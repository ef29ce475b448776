"""The activation functions that a recurrent layer may name."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from opdiff.operators import require
from opdiff.oracles.bounds import Approx
from opdiff.oracles.elementary import elementary, maximum, minimum, sigmoid, softplus, tanh

# The default alpha and beta of those that take them. No operator is left to give the NaN ones.
PARAMETERS: dict[str, tuple[float, ...]] = {
    "Sigmoid": (),
    "Tanh": (),
    "Relu": (),
    "Softsign": (),
    "Softplus": (),
    "LeakyRelu": (0.01,),
    "ThresholdedRelu": (1.0,),
    "Elu": (1.0,),
    "HardSigmoid": (0.2, 0.5),
    "Affine": (math.nan, math.nan),
    "ScaledTanh": (math.nan, math.nan),
}
DEFAULTS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}


class Activation(NamedTuple):
    name: str
    alpha: float = 0
    beta: float = 0

    def __call__(self, x: Approx, clip: float | None) -> Approx:
        x = x if clip is None else _clamped(x, -clip, clip)
        alpha, beta = (Approx.attribute(number, x.precision) for number in self[1:])
        match self.name:
            case "Sigmoid":
                return sigmoid(x)
            case "Tanh":
                return tanh(x)
            case "Relu":
                return _clamped(x, 0, math.inf)
            case "Softsign":
                return elementary(x, lambda t: t / (1 + abs(t))).unknown_where(np.isinf(x.value))
            case "Softplus":
                result = softplus(x)  # whose formula takes e^x first
                limit = math.log(x.precision.largest)
                result.overflow = result.overflow | (x.value + x.error > limit)
                return result
            case "LeakyRelu":
                return _switched(x, 0, alpha * x)
            case "ThresholdedRelu":
                return _switched(x, self.alpha, x.constant(0)).unknown_where(np.isnan(x.value))
            case "Elu":
                below = elementary(minimum(x, x.constant(0)), np.expm1, absolute=True)
                return _switched(x, 0, alpha * below)
            case "HardSigmoid":
                return _clamped(alpha * x + beta, 0, 1)
            case "Affine":
                return alpha * x + beta
            case _:
                return alpha * tanh(beta * x)


def _clamped(x: Approx, low: float, high: float) -> Approx:
    """Ruling clamped-nan: the text does not say what min and max make of NaN."""
    return minimum(maximum(x, x.constant(low)), x.constant(high)).unknown_where(np.isnan(x.value))


def _switched(x: Approx, step: float, below: Approx) -> Approx:
    """x from the step on. One that rounding may put on either side may be as far off as that."""
    chosen = x.where(x.value >= step, below)
    either = np.abs(x.value - below.value) + x.error + below.error
    error = np.where(np.abs(x.value - step) <= x.error, either, chosen.error)
    return Approx(chosen.value, error, x.precision, chosen.overflow | x.overflow)


def activation_readings(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> list[list[Activation]]:
    """The functions with their parameters, which each one that has any takes in turn."""
    require(set(names) <= set(PARAMETERS), f"activations must be among {list(PARAMETERS)}")
    lists = alphas, betas

    def reading(*, by_place: bool) -> list[Activation]:
        queues, functions = [iter(values) for values in lists], []
        for place, name in enumerate(names):
            parameters = (
                values[place] if by_place and len(values) == len(names) else next(queue, default)
                for default, values, queue in zip(PARAMETERS[name], lists, queues, strict=False)
            )
            functions.append(Activation(name, *parameters))
        return functions

    # Ruling alpha-order: a list with a value for every function may also be read by place.
    in_turn, by_place = reading(by_place=False), reading(by_place=True)
    return [in_turn] if in_turn == by_place else [in_turn, by_place]
