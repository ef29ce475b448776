"""What is right: NumPy oracles written from the specification, and what a plug-in's are made of."""

from opdiff.core.expectation import OneOf, Satisfies, Unspecified, Within
from opdiff.oracles.bounds import Approx, working_precision
from opdiff.oracles.elementary import erf, exp, log, maximum, minimum, sigmoid, softplus, tanh
from opdiff.oracles.from_function import function_oracle

__all__ = [
    "Approx",
    "OneOf",
    "Satisfies",
    "Unspecified",
    "Within",
    "erf",
    "exp",
    "function_oracle",
    "log",
    "maximum",
    "minimum",
    "sigmoid",
    "softplus",
    "tanh",
    "working_precision",
]
